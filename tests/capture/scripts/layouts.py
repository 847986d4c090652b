"""Ways to share a training among four ranks, with batches of 8. Prints what capture saw of each.

They share their processes, because importing torch takes longer than all of them.
"""

import json
import sys

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from rankscope._pipeline.capture.spans import Spans
from rankscope._pipeline.capture.steps import StepFinder
from rankscope._pipeline.capture.torch_hooks import TorchHooks

spans = Spans()
hooks = TorchHooks(torch, lambda: finder, lambda call, *given: call(*given), spans, lambda *_: None)
hooks.install()
hooks.hide_from(torch._dynamo)

from torch.distributed import _functional_collectives as functional  # noqa: E402
from torch.distributed import fsdp, pipelining, tensor  # noqa: E402
from torch.distributed.tensor import experimental, parallel  # noqa: E402

dist.init_process_group("gloo")
RANK = dist.get_rank()
ALL = dist.init_device_mesh("cpu", (4,))
GRID = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("across", "within"))
ACROSS, WITHIN = GRID.get_group("across"), GRID.get_group("within")
LAYOUTS = []


def layout(function):
    LAYOUTS.append(function)


def batch(*shape):
    """The same on every rank."""
    return torch.ones(*shape or (8, 16))


def mlp(*between):
    return nn.Sequential(nn.Linear(16, 8), *between, nn.Linear(8, 16))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, features):
        return self.function(features)


class Sum(torch.autograd.Function):
    """Megatron's reduction after a layer that is split by rows."""

    @staticmethod
    def forward(context, features, group):
        dist.all_reduce(total := features.clone(), group=group)
        return total

    @staticmethod
    def backward(context, gradient):
        return gradient, None


def fit(model, work=None, then=lambda: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    for _ in range(4):
        (work or (lambda: model(batch()).sum().backward()))()
        then()
        optimizer.step()


def averaging(model, group=None):
    return lambda: [dist.all_reduce(weights.grad, group=group) for weights in model.parameters()]


def split(model, mesh, **first):
    plan = {"0": parallel.ColwiseParallel(**first), "1": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, mesh, plan)


@layout
def ddp_with_buffers_and_metrics():
    model = DistributedDataParallel(mlp(nn.BatchNorm1d(8)))

    def work():
        output = model(batch())
        dist.all_gather([batch() for _ in range(4)], output.detach())
        dist.all_reduce(output.sum())
        output.sum().backward()

    fit(model, work)


@layout
def ddp_compiled():
    fit(torch.compile(DistributedDataParallel(mlp(nn.BatchNorm1d(8))), backend="eager"))


@layout
def ddp_with_contrastive_loss():
    model = DistributedDataParallel(mlp())
    fit(model, lambda: torch.cat(differentiable.all_gather(model(batch()))).sum().backward())


@layout
def sharded():
    model = mlp()
    for part in (*model, model):
        fsdp.fully_shard(part, mesh=GRID)
    fit(model)


@layout
def gradients_reduced_by_hand():
    model = mlp()
    fit(model, lambda: model(batch()).backward(batch()), averaging(model))


@layout
def gradients_reduced_in_hooks():
    model = mlp()
    for weights in model.parameters():
        weights.register_post_accumulate_grad_hook(lambda own: dist.all_reduce(own.grad))
    fit(model)


@layout
def gradients_passed_round_a_ring():
    model = mlp()

    def pass_on():
        sending = dist.isend(model[0].weight.grad, (RANK + 1) % 4)
        dist.recv(batch(), (RANK - 1) % 4)
        sending.wait()

    fit(model, then=pass_on)


@layout
def dtensor():
    fit(split(mlp(), ALL))


@layout
def dtensor_compiled():
    fit(torch.compile(split(mlp(), ALL), backend="aot_eager", fullgraph=True))


@layout
def dtensor_sharded():
    fit(fsdp.fully_shard(split(mlp(), GRID["within"]), mesh=GRID["across"]))


@layout
def dtensor_as_input():
    model = tensor.distribute_module(mlp(), ALL)
    fit(model, lambda: model(tensor.distribute_tensor(batch(), ALL)).sum().backward())


@layout
def dtensor_with_split_input():
    fit(split(mlp(), ALL, input_layouts=tensor.Shard(0)))


@layout
def megatron():
    fit(nn.Sequential(mlp(), Apply(lambda features: Sum.apply(features, None))))


@layout
def megatron_with_ddp():
    model = nn.Sequential(mlp(), Apply(lambda features: Sum.apply(features, WITHIN)))
    fit(DistributedDataParallel(model, process_group=ACROSS))


@layout
def megatron_outside_the_model():
    model = mlp()
    reduce = averaging(model, ACROSS)
    fit(model, lambda: Sum.apply(model(batch()), WITHIN).sum().backward(), reduce)


@layout
def megatron_by_columns():
    gather = Apply(lambda features: torch.cat(differentiable.all_gather(features), 1))
    fit(nn.Sequential(mlp(), gather))


@layout
def megatron_by_columns_with_a_shared_layer():
    gather = Apply(lambda features: torch.cat(differentiable.all_gather(features), 1))
    model = nn.Sequential(mlp(), gather, nn.Linear(64, 2))
    fit(model, then=averaging(model[2]))


@layout
def megatron_in_the_backward_pass_only():
    def reduce_gradient(features):
        features.register_hook(lambda gradient: dist.all_reduce(gradient))
        return features

    fit(mlp(Apply(reduce_gradient)))


def functional_sum():
    return nn.Sequential(mlp(), Apply(lambda x: x + functional.all_reduce(x.detach(), "sum", ALL)))


@layout
def megatron_functional():
    fit(functional_sum())


@layout
def megatron_compiled():
    fit(torch.compile(functional_sum(), backend="aot_eager"))


def staged(schedule, group=None):
    place, size = dist.get_rank(group), dist.get_world_size(group)
    model = mlp() if group is None else DistributedDataParallel(mlp(), process_group=ACROSS)
    stage = pipelining.PipelineStage(model, place, size, torch.device("cpu"), group=group)
    plan = schedule(stage, 4, loss_fn=nn.MSELoss())
    fit(model, lambda: plan.step(*[batch()][: place == 0], target=batch()))


@layout
def gpipe():
    staged(pipelining.ScheduleGPipe)


@layout
def one_forward_one_backward_with_ddp():
    staged(pipelining.Schedule1F1B, WITHIN)


@layout
def interleaved():
    model = nn.ModuleList([mlp(), mlp()])
    stages = [
        pipelining.PipelineStage(part, RANK + 4 * at, 8, torch.device("cpu"))
        for at, part in enumerate(model)
    ]
    plan = pipelining.ScheduleInterleaved1F1B(stages, 4, loss_fn=nn.MSELoss())
    fit(model, lambda: plan.step(*[batch()][: RANK == 0], target=batch()))


@layout
def pipeline_by_hand():
    model = mlp()

    def work():
        features, gradient = batch(), batch()
        if RANK % 2:
            dist.recv(features, RANK - 1)
            model(features.requires_grad_()).sum().backward()
            dist.send(features.grad, RANK - 1)
        else:
            dist.send((output := model(features)).detach(), RANK + 1)
            dist.recv(gradient, RANK + 1)
            output.backward(gradient)

    fit(model, work, averaging(model, ACROSS))


@layout
def pipeline_by_another_library():
    model = mlp()
    fit(model, lambda: model(batch()).backward(batch()))


@layout
def context_parallel_with_ddp():
    model = DistributedDataParallel(mlp())

    def work():
        tokens = batch(8, 12, 16)
        with experimental.context_parallel(GRID["within"], buffers=[tokens], buffer_seq_dims=[1]):
            model(tokens.clone()).sum().backward()

    fit(model, work)


def over_sequences(exchange):
    model = DistributedDataParallel(mlp(Apply(exchange)))
    fit(model, lambda: model(batch(8, 3, 16)).sum().backward())


@layout
def ring_attention_with_ddp():
    def swap(keys):
        sending = dist.isend(keys.detach(), RANK ^ 1)
        dist.recv(others := torch.empty_like(keys), RANK ^ 1)
        sending.wait()
        return keys + others

    over_sequences(swap)


@layout
def gathered_sequences_with_ddp():
    over_sequences(lambda keys: torch.cat(differentiable.all_gather(keys), 1))


@layout
def experts_with_ddp():
    over_sequences(lambda tokens: differentiable.all_to_all_single(batch(8, 3, 8), tokens))


@layout
def experts_on_a_named_dimension():
    group = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "ep")).get_group("ep")
    over_sequences(lambda x: differentiable.all_to_all_single(batch(8, 3, 8), x, group=group))
    for made in list(dist.distributed_c10d._world.pg_map)[-2:]:
        dist.destroy_process_group(made)


def words():
    return torch.ones(8, 5, dtype=torch.long)


def language_model():
    return nn.Sequential(nn.Embedding(50, 16), mlp(), nn.Linear(16, 50))


@layout
def language_model_with_accumulation():
    model = DistributedDataParallel(language_model())
    fit(model, lambda: [model(half).sum().backward() for half in words().chunk(2)])


@layout
def language_model_split_and_sharded():
    model = language_model()
    split(model[1], GRID["within"])
    fsdp.fully_shard(model, mesh=GRID["across"])
    fit(model, lambda: model(words()).sum().backward())


@layout
def language_model_over_split_sequences():
    model = DistributedDataParallel(language_model())

    def work():
        ids = torch.ones(8, 12, dtype=torch.long)
        with experimental.context_parallel(GRID["within"], buffers=[ids], buffer_seq_dims=[1]):
            model(ids.clone()).sum().backward()

    fit(model, work)


@layout
def language_model_without_bubbles():
    place, device = dist.get_rank(WITHIN), torch.device("cpu")
    parts = mlp() if place else language_model()[:2], mlp()
    model = nn.ModuleList(part.append(nn.ReLU()) for part in parts)  # An output may be no view.
    stages = [
        pipelining.PipelineStage(part, place + 2 * at, 4, device, group=WITHIN)
        for at, part in enumerate(model)
    ]
    plan = pipelining.ScheduleInterleavedZeroBubble(stages, 4, loss_fn=nn.MSELoss())

    def work():
        plan.step(*[words()][: place == 0], target=batch(8, 5, 16))

    fit(model, work, averaging(model, ACROSS))


@layout
def recommender():
    model = DistributedDataParallel(nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 1)))
    fit(model, lambda: model(words()).sum().backward())


found = {}
for function in LAYOUTS:
    steps = []
    finder = StepFinder("optimizer", steps.append)
    spans.choices.exchanges.__init__()
    hooks._models.clear()
    function()
    last = steps[-1]
    context = {**spans.choices.describe(), "backward_passes": finder.backwards}
    found[function.__name__] = {"samples": last.samples, "tokens": last.tokens, "context": context}
with open(f"{sys.argv[1]}/{RANK}.json", "w") as file:  # noqa: PTH123
    json.dump(found, file)
dist.barrier()
dist.destroy_process_group()
