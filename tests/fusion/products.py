"""Small products and convolutions with awkward sizes, as a trace gives them to the search."""

import torch
from torch.nn import functional as f

from rankscope._app import search
from rankscope._cli import terminal
from rankscope._pipeline.trials.fusion.graph import Limits
from rankscope._pipeline.trials.fusion.search.problem import pose

r = torch.randn
NUMBER = 0.375


def last(*shape):
    return r(*shape).contiguous(memory_format=torch.channels_last)


def half(*shape):
    return r(*shape).half()


# A function of the inputs in the order in which its operators read them, and those inputs.
CASES = {
    "linear": (lambda b, x, w: f.gelu(torch.addmm(b, x, w)), r(70), r(38, 50), r(70, 50).t()),
    "slices": (
        lambda q, k, number, mask: (torch.bmm(q, k) * number).masked_fill_(mask, -1e4),
        *(r(3, 21, 72)[..., :24], r(3, 21, 72)[..., 24:48].mT, NUMBER, r(1, 21, 21) > 0),
    ),
    "batch_norm": (
        lambda x, w, a, b, mean, var: f.batch_norm(
            f.conv2d(x, w, padding=1), mean, var, a, b
        ).relu_(),
        *(last(2, 5, 7, 9), last(20, 5, 3, 3), r(20), r(20), r(20), r(20).abs() + 0.1),
    ),
    "strided_groups": (
        lambda x, w, b, y: f.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2).add_(y).relu_(),
        *(r(3, 6, 9, 8), r(8, 3, 3, 2), r(8), r(3, 8, 5, 10)),
    ),
    "gated": (
        lambda x, w, up: f.silu(x @ w).view(2, 9, 48) * up,
        half(18, 32),
        half(32, 48) / 6,
        half(2, 9, 48),
    ),
    "bfloat16": (
        lambda b, x, w, y: (torch.addmm(b, x, w).relu() + y).float(),
        *(each.bfloat16() for each in (r(20), r(19, 24), r(24, 20) / 5, r(19, 20))),
    ),
    "weight_gradient": (torch.mm, r(40, 33).t(), r(40, 18)),
    "scaled": (
        lambda c, a, b: torch.baddbmm(c, a, b, beta=0.5, alpha=0.2).tanh(),
        r(3, 1, 20),
        r(3, 17, 9),
        r(3, 9, 20),
    ),
    "reshaped": (lambda x, w, c: (x @ w).view(20, 9) + c, r(12, 32), r(32, 15), r(9)),
    "many_bands": (lambda x, w: (x @ w).clamp(-1, 1) ** 3, r(150, 3), r(3, 40)),
    "gate": (lambda x, w, number: ((x @ w) > 0) * number, r(9, 20), r(20, 33), NUMBER),
    "near_zero": (
        lambda x, w, down, up: ((x @ w) * down).tanh().expm1().log1p() * up,
        *(torch.rand(8, 1) + 1, torch.ones(1, 8), torch.logspace(-7, 0, 8), 1e7),
    ),
    "line": (
        lambda x, w, b: f.leaky_relu(f.conv1d(x, w, b, 2, 1), 0.1),
        r(2, 4, 21),
        r(6, 4, 3),
        r(6),
    ),
    "volume": (lambda x, w: f.conv3d(x, w, padding=(0, 1, 1)), r(1, 3, 4, 1, 5), r(6, 3, 2, 3, 3)),
}


def record(path, function, *inputs):
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        function(*inputs)
    profile.export_chrome_trace(str(path))
    return path


def problem_of(folder, function, *inputs, most_bytes=1e9):
    trace = record(folder / "trace.json", function, *inputs)
    (found,) = search.find_products([trace], 1, terminal)
    return pose(found.best.chain, "cpu", Limits(most_bytes, 1e9))


def check(module, function, *inputs):
    """Compare a module with the function that was recorded, on inputs that it has not seen."""
    assert module.why_not(*inputs) is None
    found, expected = module.kernel(*inputs), function(*inputs)
    within = {torch.float16: 1e-2, torch.bfloat16: 4e-2}.get(inputs[0].dtype, 1e-4)
    torch.testing.assert_close(found, expected, rtol=within, atol=within, check_stride=True)
