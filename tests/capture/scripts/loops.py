"""Training loops of many shapes, four iterations each. Prints the steps that capture finds.

They share one process, because importing torch takes longer than all of them.
"""

import json
import threading
import warnings

import torch
import torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from rankscope._pipeline.capture.spans import Spans
from rankscope._pipeline.capture.steps import StepFinder
from rankscope._pipeline.capture.torch_hooks import TorchHooks

LOOPS = []
ITERATIONS = range(4)


def loop(function):
    LOOPS.append(function)


def sgd(*modules):
    return torch.optim.SGD([p for module in modules for p in module.parameters()], lr=0.01)


def fit(model, forward, optimizer=None):
    optimizer = optimizer or sgd(model)
    for _ in ITERATIONS:
        forward().sum().backward()
        optimizer.step()


@loop
def accumulation():
    model = nn.Linear(8, 2)
    optimizer, same_batch = sgd(model), torch.randn(5, 8)
    for _ in ITERATIONS:
        for _ in range(3):
            model(same_batch).sum().backward()
        optimizer.step()


@loop
def short_last_batch():
    model = nn.Linear(8, 2)
    batches = iter(DataLoader(torch.randn(17, 8), batch_size=5))
    fit(model, lambda: model(next(batches)))


@loop
def two_optimizers():
    body, head = nn.Linear(8, 8), nn.Linear(8, 2)
    optimizers = [sgd(body), sgd(head)]
    for _ in ITERATIONS:
        head(body(torch.randn(5, 8))).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


@loop
def one_call_per_sub_group():
    model = nn.Linear(8, 2)
    optimizer = sgd(model)
    for _ in ITERATIONS:
        model(torch.randn(5, 8)).sum().backward()
        for _ in range(3):
            optimizer.step()


@loop
def subclass_calls_super():
    class Clipped(torch.optim.SGD):
        def step(self):
            return super().step()

    model = nn.Linear(8, 2)
    sgd(model)
    fit(model, lambda: model(torch.randn(5, 8)), Clipped(model.parameters(), lr=0.1))


@loop
def step_before_any_work():
    model = nn.Linear(8, 2)
    optimizer = sgd(model)
    optimizer.step()
    fit(model, lambda: model(torch.randn(5, 8)), optimizer)


@loop
def overflow():
    model = nn.Linear(8, 2)
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    for factor in (1, 1, torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(5, 8)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()


@loop
def closure():
    model = nn.Linear(8, 2)
    optimizer, batch = torch.optim.LBFGS(model.parameters(), 0.01, 3), torch.randn(5, 8)

    def evaluate():
        optimizer.zero_grad()
        loss = model(batch).square().sum()
        loss.backward()
        return loss

    for _ in ITERATIONS:
        optimizer.step(evaluate)


@loop
def optimizer_in_backward():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 2))
    optimizers = {p: torch.optim.SGD([p], lr=0.01) for p in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
    for _ in ITERATIONS:
        model(torch.randn(5, 8)).sum().backward()


def gan(real_batches):
    generator, critic = nn.Linear(3, 8), nn.Linear(8, 1)
    generator_optimizer, critic_optimizer = sgd(generator), sgd(critic)
    for real in real_batches:
        fake = generator(torch.randn(5, 3))
        (critic(fake.detach()) - critic(real)).sum().backward()
        critic_optimizer.step()
        critic(fake).sum().backward()
        generator_optimizer.step()


@loop
def gan_with_loader():
    gan(DataLoader(torch.randn(20, 8), batch_size=5))


@loop
def gan_without_loader():
    gan(torch.randn(4, 5, 8))


@loop
def recomputation():
    first, second = nn.Linear(8, 8), nn.Linear(8, 2)

    def forward():
        return checkpoint(second, first(torch.randn(5, 8)), use_reentrant=True)

    fit(first, forward, sgd(first, second))


@loop
def validation_transforms_and_loss():
    model, transform, loss = nn.Linear(8, 2), nn.Tanh(), nn.MSELoss()

    def forward():
        with torch.no_grad():
            model(torch.randn(11, 8))
        batch = torch.stack([transform(torch.randn(8)) for _ in range(5)])
        return loss(model(batch), torch.zeros(5, 2))

    fit(model, forward)


@loop
def model_on_another_thread():
    model, teacher = nn.Linear(8, 2), nn.Linear(8, 2)

    def forward():
        thread = threading.Thread(target=teacher, args=[torch.randn(9, 8)])
        thread.start()
        thread.join()
        return model(torch.randn(5, 8))

    fit(model, forward)


@loop
def nested_keywords():
    class Keyed(nn.Linear):
        def forward(self, *, batch, scale):
            return super().forward(batch["features"]) * scale

    model = Keyed(8, 2)
    batch = {"names": ["a", "b"], "features": torch.randn(5, 8), "labels": torch.zeros(5)}
    fit(model, lambda: model(batch=batch, scale=torch.tensor(2.0)))


@loop
def time_major_without_loader():
    model = nn.LSTM(8, 2)
    fit(model, lambda: model(torch.randn(35, 5, 8))[0])


@loop
def time_major_with_loader():
    model = nn.LSTM(8, 2)
    batches = iter(DataLoader(torch.randn(20, 35, 8), batch_size=5))
    fit(model, lambda: model(next(batches).transpose(0, 1))[0])


@loop
def time_major_by_hand():
    model = nn.Linear(8, 2)
    fit(model, lambda: model(torch.randn(5, 35, 8).transpose(0, 1)))


@loop
def frames_without_loader():
    model = nn.Linear(8, 2)
    fit(model, lambda: model(torch.randn(5, 3, 8).flatten(0, 1)))


@loop
def flattened_images():
    model = nn.Linear(25, 2)
    fit(model, lambda: model(torch.randn(5, 1, 5, 5).view(-1, 25)))


@loop
def views_with_loader():
    model = nn.Linear(8, 2)
    batches = iter(DataLoader(torch.randn(20, 8), batch_size=5))
    fit(model, lambda: model(torch.cat([next(batches)] * 2)))


@loop
def frames_folded_by_the_loader():
    model = nn.Linear(8, 2)
    batches = iter(DataLoader(torch.randn(20, 3, 8), batch_size=5, collate_fn=torch.cat))
    fit(model, lambda: model(next(batches)))


@loop
def loader_of_single_clips():
    model = nn.Linear(8, 2)
    batches = iter(DataLoader(torch.randn(4, 3, 8), batch_size=1))
    fit(model, lambda: model(next(batches)[0]))


@loop
def two_passes_over_a_batch():
    model = nn.Linear(8, 2)
    optimizer = sgd(model)
    for batch in DataLoader(torch.randn(20, 8), batch_size=5):
        for _ in range(2):
            model(batch).sum().backward()
        optimizer.step()


@loop
def accumulation_with_a_batch_loaded_ahead():
    model = nn.Linear(8, 2)
    optimizer, batches = sgd(model), iter(DataLoader(torch.randn(60, 8), batch_size=5))
    ahead = next(batches)
    for _ in ITERATIONS:
        for _ in range(3):
            batch, ahead = ahead, next(batches, None)
            model(batch).sum().backward()
        optimizer.step()


@loop
def all_forward_then_all_backward():
    model = nn.Linear(8, 2)
    optimizer = sgd(model)
    for _ in ITERATIONS:
        for output in [model(torch.randn(5, 8)) for _ in range(3)]:
            output.sum().backward()
        optimizer.step()


@loop
def siamese():
    model = nn.Linear(8, 2)
    fit(model, lambda: model(torch.randn(5, 8)) - model(torch.randn(5, 8)))


@loop
def lazy_model():
    model = nn.LazyLinear(2)
    fit(model, lambda: model(torch.randn(5, 8)))


@loop
def unbatched():
    model = nn.Linear(8, 2)
    fit(model, lambda: model(torch.randn(8)))


@loop
def no_modules():
    weights = torch.ones(8, requires_grad=True)
    fit(None, lambda: torch.randn(5, 8) @ weights, torch.optim.SGD([weights], lr=0.1))


@loop
def torchscript():
    model = torch.jit.trace(nn.Linear(8, 2), torch.randn(3, 8))
    fit(model, lambda: model(torch.randn(5, 8)))


GRAPHS = []


def backend(graph, inputs):
    GRAPHS.append(graph)
    return graph.forward


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))

    def forward(self, features):
        return features + self.layers(features)


@loop
def compiled_model():
    model = torch.compile(Block(), backend=backend, fullgraph=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit(model, lambda: model(torch.randn(5, 8)))
    assert len(GRAPHS) == 1


@loop
def compiled_in_place():
    model = Block()
    model.compile(backend=backend, fullgraph=True)
    fit(model, lambda: model(torch.randn(5, 8)))
    assert len(GRAPHS) == 1


@loop
def compiled_optimizer():
    model = Block()
    optimizer = torch.optim.Adam(model.parameters())
    update = torch.compile(lambda: optimizer.step(), backend=backend)
    for _ in ITERATIONS:
        model(torch.randn(5, 8)).sum().backward()
        update()
    assert len(GRAPHS) == 1


@loop
def compiled_step():
    model = Block()
    optimizer = sgd(model)

    @torch.compile(backend=backend)
    def step(batch):
        model(batch).sum().backward()
        optimizer.step()

    for _ in ITERATIONS:
        step(torch.randn(5, 8))
    assert GRAPHS


def main():
    hooks = TorchHooks(
        torch, lambda: finder, lambda call, *given: call(*given), Spans(), lambda *_: None
    )
    hooks.install()
    hooks.hide_from(torch._dynamo)
    found = {}
    for function in LOOPS:
        steps = []
        finder = StepFinder("optimizer", steps.append)
        torch._dynamo.reset()
        GRAPHS.clear()
        try:
            function()
            found[function.__name__] = [step.samples for step in steps]
        except Exception as error:
            found[function.__name__] = repr(error)
    print(json.dumps(found))


main()
