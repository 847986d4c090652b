"""FLOPs from real traces of real operators, against torch.utils.flop_counter."""

import random

import pytest
import torch
from torch import nn
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.nn import functional
from torch.profiler import profile, record_function
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils import flop_counter
from torch.utils.checkpoint import checkpoint

import rankscope
from rankscope.workflows import resnet, training, transformer, vgg

MATRIX = ["gemm", "convolution", "attention"]
aten = torch.ops.aten
# The counter knows only the GPU's attention operators. These lend its formulas to the CPU's.
CPU_ATTENTION = {
    aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda q, k, v, *_, **__: flop_counter.sdpa_flop_count(q, k, v)
    ),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda g, q, k, v, *_, **__: flop_counter.sdpa_backward_flop_count(g, q, k, v)
    ),
}


def counted(step, mapping=CPU_ATTENTION):
    with flop_counter.FlopCounterMode(display=False, custom_mapping=mapping) as counter:
        step()
    return counter.get_total_flops()


def traced(step, folder, steps=1):
    with profile(record_shapes=True) as profiler:
        for number in range(steps):
            with record_function(f"ProfilerStep#{number}"):
                step()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return rankscope.open(folder / "trace.json", workers=1)


def flops(source, families=MATRIX):
    table = source.table("roofline")
    return (table["flops"] * table["calls"])[table["family"].isin(families)].sum()


@pytest.mark.parametrize("workflow", [resnet, vgg, transformer])
def test_a_workflows_flops_are_within_one_percent_of_torchs(workflow, tmp_path, monkeypatch):
    built = []
    monkeypatch.setattr(training, "train", lambda *arguments: built.extend(arguments))
    monkeypatch.setattr("sys.argv", ["train", "--size=small"])
    workflow.main()
    model, dataset, options = built
    inputs, targets = next(iter(torch.utils.data.DataLoader(dataset, options.batch_size)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step():
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten()).backward()
        optimizer.step()

    expected, source = counted(step), traced(step, tmp_path, steps=2)
    use = source.table("utilisation").iloc[0]
    assert use["flops_per_step"] == pytest.approx(expected, rel=0.01)
    assert flops(source) == 2 * expected
    assert flops(source, ["gemm", "convolution"]) == 2 * counted(step, {})
    assert use["family_share"] > 0.9
    phases = source.table("families").groupby("phase")["calls"].sum()
    assert {"forward", "backward", "optimizer"} <= set(phases.index)


def test_convolutions_of_every_kind(tmp_path):
    choose, calls = random.Random(0), []
    for _ in range(40):
        dimensions, groups = choose.randint(1, 3), choose.randint(1, 3)
        kind = choose.choice(["Conv", "ConvTranspose"])
        settings = {
            name: [choose.randint(least, least + 1) for _ in range(dimensions)]
            for name, least in (("kernel_size", 2), ("stride", 1), ("padding", 0), ("dilation", 1))
        }
        layer = getattr(nn, f"{kind}{dimensions}d")(
            2 * groups, 3 * groups, groups=groups, **settings
        )
        source = torch.ones(2, 2 * groups, *[7] * dimensions, requires_grad=choose.random() < 0.7)
        layer.weight.requires_grad = choose.random() < 0.7
        calls.append((layer, source))

    def forward():
        return [layer(source) for layer, source in calls]

    # torch's counter forgets the groups in a weight's gradient, so that is taken from the forward
    # pass: each gradient costs as much.
    expected = sum(
        counted(lambda: layer(source)) * (1 + source.requires_grad + layer.weight.requires_grad)  # noqa: B023
        for layer, source in calls
    )
    assert (
        flops(traced(lambda: sum(out.sum() for out in forward()).backward(), tmp_path)) == expected
    )


def test_products_count_once_however_they_are_called(tmp_path):
    a, b = torch.ones(3, 5, 7, requires_grad=True), torch.ones(3, 7, 11, requires_grad=True)

    def step():
        results = [
            a @ b,
            a @ b[0],
            torch.einsum("bij,bjk->bik", a, b),
            torch.baddbmm(torch.ones(3, 5, 11), a, b),
            functional.linear(a, b[0].T, torch.ones(11)),
        ]
        with torch.autocast("cpu", torch.bfloat16):
            results.append(functional.linear(a, b[0].T))
        sum(result.sum() for result in results).backward()

    source = traced(step, tmp_path)
    assert flops(source) == counted(step) == 6 * 3 * 2 * 3 * 5 * 7 * 11
    table = source.table("roofline")
    assert set(table["precision"][table["family"] == "gemm"]) == {"fp32", "bf16"}


def test_an_operator_that_dispatches_to_itself_counts_once(tmp_path):
    def step():
        counted(lambda: torch.ones(4, 8) @ torch.ones(8, 2))

    assert flops(traced(step, tmp_path)) == 2 * 4 * 8 * 2


def test_a_sharded_product_counts_this_ranks_part(tmp_path):
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    try:
        mesh = init_device_mesh("cpu", (4,))
        left = distribute_tensor(torch.ones(64, 32), mesh, [Replicate()])
        right = distribute_tensor(torch.ones(32, 128), mesh, [Shard(1)])
        source = traced(lambda: left @ right, tmp_path)
    finally:
        torch.distributed.destroy_process_group()
    assert flops(source) == 2 * 64 * 32 * 32


def test_attention_with_shared_heads_and_a_causal_mask(tmp_path):
    query = torch.ones(2, 4, 6, 8, requires_grad=True)
    key = torch.ones(2, 2, 10, 8, requires_grad=True)

    def step():
        options = {"is_causal": True, "enable_gqa": True}
        functional.scaled_dot_product_attention(query, key, key, **options).sum().backward()

    table = traced(step, tmp_path).table("roofline").query("family == 'attention'")
    assert table["flops"].sum() == counted(step)
    kept = torch.ones(6, 10).tril().mean().item()
    assert (table["least_flops"] / table["flops"]).tolist() == pytest.approx([kept] * 2)


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_is_not_the_models_work(tmp_path, reentrant):
    layer, weight = nn.Linear(8, 16), torch.ones(16, 4, requires_grad=True)
    inputs = torch.ones(5, 8, requires_grad=True)

    def model(inputs):
        return (layer(inputs).tanh() @ weight).tanh()

    source = traced(
        lambda: checkpoint(model, inputs, use_reentrant=reentrant).sum().backward(), tmp_path
    )
    use = source.table("utilisation").iloc[0]
    assert use["flops_per_step"] == counted(lambda: model(inputs).sum().backward())
    assert use["recomputed_share"] == 0.25


class OwnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, weight):
        context.save_for_backward(inputs, weight)
        return functional.linear(inputs, weight)

    @staticmethod
    def backward(context, gradient):
        inputs, weight = context.saved_tensors
        return functional.linear(gradient, weight.T), gradient.T @ inputs


@pytest.mark.parametrize("layer", [functional.linear, OwnLinear.apply])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_backward_pass_is_no_recomputation(tmp_path, layer, create_graph):
    inputs = [torch.ones(5, 8, requires_grad=True), torch.ones(4, 8, requires_grad=True)]

    def step():
        torch.autograd.grad(layer(*inputs).sum(), inputs, create_graph=create_graph)

    use = traced(step, tmp_path).table("utilisation").iloc[0]
    assert (use["flops_per_step"], use["recomputed_share"]) == (3 * 2 * 5 * 8 * 4, 0)


def test_a_fused_lstm_costs_as_much_as_its_products(tmp_path):
    model, inputs = nn.LSTM(16, 32, 2, bidirectional=True), torch.ones(5, 3, 16, requires_grad=True)
    states = [torch.ones(4, 3, 32, requires_grad=True)] * 2

    def step():
        model(inputs, states)[0].sum().backward()

    source = traced(step, tmp_path)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert flops(source) == counted(step) > 0


def size(*tensors):
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


X, HALF = torch.ones(2, 3, 9, 9), torch.ones(9, dtype=torch.bfloat16)
ROWS, TABLE = torch.tensor([1, 2]), torch.ones(50, 4)


@pytest.mark.parametrize(
    ("op", "call", "read"),
    [
        ("mul", lambda: X * HALF, [X, HALF]),
        ("mul", lambda: HALF * 2, [HALF]),
        ("add", lambda: X + HALF.expand(X.shape), [X, HALF]),
        ("add", lambda: torch.add(X, X, out=torch.empty_like(X)), [X, X]),
        ("relu_", lambda: X.relu_(), [X]),
        ("gt", lambda: X > 0, [X]),
        ("copy_", lambda: X.half(), [X]),
        ("fill_", lambda: X.fill_(1), []),
        ("cat", lambda: torch.cat([HALF.neg(), HALF]), [HALF, HALF]),
        ("mean", lambda: X.mean((0, -1)), [X]),
        ("sum", lambda: X.sum(), [X]),
        ("_softmax", lambda: X.softmax(1), [X]),
        ("_softmax", lambda: aten._softmax(X, 1, False, out=torch.empty_like(X)), [X]),
        ("native_layer_norm", lambda: functional.layer_norm(X, [9]), [X]),
        ("avg_pool2d", lambda: functional.avg_pool2d(X, 2, padding=1, ceil_mode=True), [X]),
        ("max_pool2d_with_indices", lambda: aten.max_pool2d_with_indices(X, [3], [2], [1]), [X]),
        ("embedding", lambda: functional.embedding(ROWS, TABLE), [ROWS, TABLE[:2]]),
        ("addmm", lambda: torch.addmm(TABLE[0], TABLE, TABLE[:4]), [TABLE[0], TABLE, TABLE[:4]]),
    ],
)
def test_bytes_are_those_of_the_real_inputs_and_results(tmp_path, op, call, read):
    results = call()
    table = traced(call, tmp_path).table("roofline").set_index("op")
    written = results if isinstance(results, tuple) else [results]
    assert table.loc[f"aten::{op}", "bytes"] == size(*read, *written)


@pytest.mark.parametrize(
    ("option", "op", "passes"), [("fused", "_fused_adam_", 7), ("foreach", "_foreach_addcdiv_", 4)]
)
def test_optimizers_over_lists(tmp_path, option, op, passes):
    parameters = [torch.ones(10, 20, requires_grad=True), torch.ones(30, requires_grad=True)]
    optimizer = torch.optim.Adam(parameters, **{option: True})

    def step():
        sum(parameter.sum() for parameter in parameters).backward()
        optimizer.step()

    table = traced(step, tmp_path).table("roofline").set_index("op")
    assert table.loc[f"aten::{op}", ["bytes", "phase"]].tolist() == [passes * 230 * 4, "optimizer"]
