"""Chains that PyTorch recorded, rebuilt and compared with the code that they came from."""

import json

import pytest

import rankscope
from rankscope._analysis.tables import fusion
from rankscope._analysis.tables.fusion import candidates
from rankscope._base.aten.operators import OPERATORS, Role
from tests.traces import Trace

torch = pytest.importorskip("torch")
from rankscope._pipeline.trials.fusion import graph  # noqa: E402

F = torch.nn.functional
LIMITS = graph.Limits(1e8, 1e9)


def chains_in(path):
    return [c.best.chain for c in candidates(rankscope.open(path, workers=1)._campaign)]


def recorded(tmp_path, function, *inputs):
    with torch.profiler.profile(record_shapes=True) as profile:
        function(*inputs)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    return chains_in(tmp_path / "trace.json")


def rms(x, weight):
    wide = x.float()
    # Constants are not recorded, so these tests use the stand-in.
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 0.75)).to(x.dtype)


X, ROW = (4, 6), (6,)
CASES = {
    "rms": (rms, [X, ROW], torch.bfloat16),
    "in place": (lambda x, y: x.exp().add_(y, alpha=3).clamp_(max=2.5).relu_(), [X, ROW]),
    "branch": (lambda x, y: (x.sin() * (y.exp() + 0.75)).logit(0.1), [X, ROW]),
    "softmax": (lambda x: F.softmax(F.leaky_relu(x, 0.3), 0).log(), [X]),
    "integers": (lambda x: ((x * 2) % 7 // 2) ^ 5, [X], torch.int64),
    "mask": (lambda x, y, z: torch.where(x > 0.1, y, z).sum(1), [X, ROW, (4, 1)]),
    "linear": (lambda b, x, w: F.gelu(F.linear(x.view(2, 2, 6), w.t(), b)), [(3,), X, (6, 3)]),
    "layer norm": (lambda x, w, b: F.layer_norm(F.silu(x), ROW, w, b, 0.1), [X, ROW, ROW]),
    "statistics": (lambda x: x.mean(1, True) + x.var(1, False, True), [X]),
    "spread": (lambda x: x.exp().std(0, correction=2), [X]),
    "convolution": (
        lambda x, w, mean, var: F.batch_norm(F.conv2d(x, w, None, 2, 1), mean, var).relu(),
        [(2, 3, 9, 8), (5, 3, 3, 3), (5,), (5,)],
    ),
    "transposed": (
        lambda x, w: F.conv_transpose1d(x, w, None, 2, 1, 1).tanh(),
        [(2, 3, 9), (3, 5, 3)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_rebuilt_chain_computes_what_the_original_did(tmp_path, case):
    function, shapes, *dtype = CASES[case]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(*dtype or [torch.float32]) for shape in shapes]
    inputs[-1] = inputs[-1].abs() if case == "convolution" else inputs[-1]
    (chain,) = recorded(tmp_path, function, *inputs)
    (result,) = graph.rebuild(chain, LIMITS).function(*inputs)
    torch.testing.assert_close(result, function(*inputs))


def test_each_operator_is_rebuilt_as_it_was_called(tmp_path, monkeypatch):
    monkeypatch.setattr(fusion, "MOST_CHAINS", 1000)
    x = torch.rand(4, 6, generator=torch.Generator().manual_seed(0)) - 0.25
    plain = [
        getattr(torch.ops.aten, op.name)
        for op in sorted(set(OPERATORS.values()), key=lambda op: op.name)
        if (op.role, op.positional) == (Role.POINTWISE, 1) and "bitwise" not in op.name
    ]
    functions = [
        *plain,
        *(F.celu, F.elu, F.softplus, F.hardshrink, F.softshrink, F.hardtanh, torch.nan_to_num),
        *(torch.logit, torch.mean, torch.var, torch.amax, torch.isinf),
        lambda y: y.sum(None, True),
        lambda y: y.clamp_min_(0.1).sqrt_(),
        lambda y: F.threshold(y, 0.1, 2.0),
        lambda y: F.group_norm(y, 2),
        lambda y: 2**y,
        lambda y: 0.75 - y,
    ]
    with torch.profiler.profile(record_shapes=True) as profile:
        expected = [function(x.sort().values.neg()) for function in functions]
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    given = x.sort().values
    chains = chains_in(tmp_path / "trace.json")
    results = [graph.rebuild(chain, LIMITS).function(given)[0] for chain in chains]
    for function, wanted in zip(functions, expected, strict=True):
        assert any(
            found.shape == wanted.shape
            and found.dtype == wanted.dtype
            and torch.allclose(found, wanted, equal_nan=True)
            for found in results
        ), functions.index(function)


def test_the_catalogue_agrees_with_the_schemas_of_aten():
    for op in set(OPERATORS.values()):
        if op.can_rebuild and op.role != Role.COPY:
            packet = getattr(torch.ops.aten, op.name)
            forms = [getattr(packet, name)._schema.arguments for name in packet.overloads()]
            assert any(
                sum(not argument.kwarg_only for argument in form) == op.positional
                and [a.name for a in form if a.kwarg_only][: len(op.keywords)] == [*op.keywords]
                for form in forms
            ), op.name


def test_the_eager_side_calls_what_a_script_would(tmp_path):
    (chain,) = recorded(tmp_path, lambda x: (x.exp() * 2).add_(x).clamp(max=1), torch.ones(4))
    assert "torch.ops" not in graph.rebuild(chain, LIMITS).function.code


def test_inputs_keep_their_recorded_layout(tmp_path):
    image = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    spread = torch.ones(3, 1, 1).expand(2, 3, 4, 5)
    (chain,) = recorded(tmp_path, lambda x, y: x.exp() * y, image, spread)
    made = graph.random_inputs(graph.rebuild(chain, LIMITS), "cpu", positive=False)
    assert [tensor.stride() for tensor in made] == [image.stride(), spread.stride()]


@pytest.mark.parametrize(
    ("shape", "dtype", "exponent", "reason"),
    [
        ([10**6, 10**6], "float", "2", "over the limit of 100 MB"),
        ([4], "c10::complex<float>", "2", "not supported"),
        ([4], "float", "print('text')", "not a number"),
        ([4], "float", "", "values of scalars were not recorded"),
        ([4], "float", "[1, 2]", "PyTorch refuses"),
    ],
)
def test_unusable_records_are_refused_with_the_reason(tmp_path, shape, dtype, exponent, reason):
    trace = Trace().operator("aten::neg", 1, 2, **{"Input Dims": [shape], "Input type": [dtype]})
    power = {"Input Dims": [shape, []], "Input type": [dtype, "Scalar"]}
    trace.operator("aten::pow", 3, 4, **power, **{"Concrete Inputs": ["", exponent]})
    (chain,) = chains_in(trace.write(tmp_path))
    with pytest.raises(graph.CannotRebuild, match=reason):
        graph.rebuild(chain, LIMITS)


def test_operators_outside_the_catalogue_are_in_no_chain(tmp_path):
    recorded(tmp_path, lambda x: x.exp().cos().sin(), torch.ones(4))
    content = json.loads((tmp_path / "trace.json").read_text().replace("aten::cos", "aten::save"))
    (tmp_path / "other.json").write_text(json.dumps(content))
    assert chains_in(tmp_path / "other.json") == []


def test_a_factor_that_an_old_trace_lacks_has_a_stand_in(tmp_path):
    inputs = {"Input Dims": [[4], [4], []], "Input type": ["float", "float", "Scalar"]}
    trace = Trace().operator("aten::add", 1, 2, **inputs).operator("aten::sub", 3, 4, **inputs)
    rebuilt = graph.rebuild(*chains_in(trace.write(tmp_path)), LIMITS)
    assert rebuilt.function(*(torch.full([4], n) for n in (5.0, 3.0, 1.0)))[0].tolist() == [7] * 4
    assert "stand-in" in rebuilt.notes[0]
