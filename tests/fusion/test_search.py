"""`fuse --search` on the CPU: the command, the module that it hands over, and the race."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from typer.testing import CliRunner

from rankscope._app import fuse, search
from rankscope._base.aten.tiles import Bound, CpuTile, GpuTile
from rankscope._cli import terminal
from rankscope._cli.main import app
from rankscope._pipeline.trials.fusion.stopwatch import compare
from tests.traces import DAMAGED, Trace

torch = pytest.importorskip("torch")
from rankscope._pipeline.trials.fusion import agreement  # noqa: E402
from rankscope._pipeline.trials.fusion.graph import CannotRebuild, Limits  # noqa: E402
from rankscope._pipeline.trials.fusion.search import cpu_code, handover, outcome, race  # noqa: E402
from rankscope._pipeline.trials.fusion.search.problem import pose  # noqa: E402
from tests.fusion.products import CASES, check, last, problem_of, r, record  # noqa: E402

pytestmark = pytest.mark.slow

USE = """
import importlib, sys, torch
sys.modules["rankscope"] = None
layer, x = torch.nn.Linear(300, 70), torch.randn(60, 300)
module = importlib.import_module(sys.argv[1])
with torch.no_grad():
    assert module.why_not(layer.bias, x, layer.weight.t(), 3.0) is None
    found = module.kernel(layer.bias, x, layer.weight.t(), 3.0)
    torch.testing.assert_close(found, layer(x).relu() * 3.0)
"""


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Two would spin while they wait for busy cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder, layer = tmp_path_factory.mktemp("search"), torch.nn.Linear(300, 70)
    trace = record(folder / "trace.json", lambda x: layer(x).relu() * 0.5, r(60, 300))
    options = ["--search", "--device=cpu", "--format=json", f"--out={folder / 'found'}"]
    done = CliRunner().invoke(app, ["fuse", str(trace), *options])
    assert done.exit_code == 0, done.output
    (row,) = json.loads(done.stdout)
    return row


@pytest.fixture
def module(searched, tmp_path):
    return handover.load(Path(searched["file"]).read_text(), tmp_path / "kernel.py")


def test_at_most_a_quarter_is_timed_and_the_winner_is_set_against_both_rivals(searched):
    assert searched["ops"] == "aten::addmm > aten::relu > aten::mul"
    assert 4 <= searched["timed"] <= searched["listed"] / 4
    assert searched["note"] is None
    for rival in ("eager", "compiled"):
        speedup = searched[f"{rival}_us"] / searched["kernel_us"]
        assert searched[f"{rival}_speedup"] == pytest.approx(speedup, 1e-2)
    printed = " ".join(fuse.as_sentences(pd.DataFrame([searched]), search.lines).split())
    assert f"kernel(bias, left, right, number_3) in {searched['file']}" in printed
    assert searched["advice"] in printed
    assert "data flow unproven" in printed
    assert searched["advice"] in " ".join(Path(searched["file"]).read_text().split())


def test_the_kernel_works_in_a_fresh_process_with_another_constant(searched):
    path, env = Path(searched["file"]), os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", USE, f"found.{path.stem}"]
    done = subprocess.run(command, cwd=path.parents[1], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"left": r(61, 300)}, "left does not have the type, shape and strides"),
        ({"right": r(300, 70)}, "right does not have the type, shape and strides"),
        ({"number_3": r(60, 70)}, "number_3 is not a Python number"),
        ({"left": r(60, 300).to_sparse()}, "left is not a plain tensor"),
    ],
)
def test_other_inputs_fall_back_with_a_warning(module, change, reason):
    given = {"bias": r(70), "left": r(60, 300), "right": r(70, 300).t(), "number_3": 2} | change
    with pytest.warns(UserWarning, match=reason):
        found = module.kernel(**given)
    expected = (given["left"].to_dense() @ given["right"] + given["bias"]).relu() * given[
        "number_3"
    ]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("finish", "operand", "later", "shape"),
    [
        (lambda y, scale: (y * scale).relu().half(), (4,), (4,), (35, 4)),
        (lambda y, skipped: y.relu() + skipped, (2, 3, 4), (5, 7, 4), (5, 7, 4)),
        (lambda y, positions: y + positions, (1, 3, 4), (1, 3, 4), (5, 3, 4)),
    ],
)
def test_the_fallback_serves_another_batch(tmp_path, finish, operand, later, shape):
    def layer(x, weight, other):
        return finish(x @ weight, other)

    problem = problem_of(tmp_path, layer, r(2, 3, 6), r(6, 4), r(operand))
    text = handover.module_text(problem, "prepare = max", None, (1, 1), "")
    x, weight, other = r(*shape[:-1], 6), r(6, 4), r(later)
    with pytest.warns(UserWarning, match="left does not have"):
        found = handover.load(text, tmp_path / "kernel.py").kernel(x.view(-1, 6), weight, other)
    torch.testing.assert_close(found, layer(x, weight, other))


def test_gradients_are_eager_pytorchs(module):
    layer, x = torch.nn.Linear(300, 70), r(60, 300)
    (expected,) = torch.autograd.grad((layer(x).relu() * 2).sum(), layer.weight)
    with pytest.warns(UserWarning, match="bias needs a gradient"):
        module.kernel(layer.bias, x, layer.weight.t(), 2).sum().backward()
    torch.testing.assert_close(layer.weight.grad, expected)


def test_other_settings_fall_back(module, monkeypatch):
    inputs = (r(70), r(60, 300), r(70, 300).t(), 2)
    assert module.why_not(*inputs) is None
    with torch.autocast("cpu"):
        assert "autocast" in module.why_not(*inputs)
    with torch.autograd.forward_ad.dual_level():
        assert "forward-mode" in module.why_not(*inputs)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert "number of threads" in module.why_not(*inputs)


def test_on_another_machine_the_module_imports_and_falls_back(searched, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "VSX")
    names = {"__name__": "kernel"}
    exec(Path(searched["file"]).read_text(), names)
    with pytest.warns(UserWarning, match="search again here"):
        found = names["kernel"](torch.ones(1), torch.ones(1, 3), torch.ones(3, 1), 2)
    assert found.item() == 8


@pytest.mark.parametrize("name", ["slices", "batch_norm", "strided_groups", "gated"])
def test_every_blocking_of_one_compilation_is_right_on_two_threads(name, tmp_path, request):
    torch.set_num_threads(2)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    with torch.no_grad():
        problem = problem_of(tmp_path, *CASES[name])
        held = race.Race(problem, cpu_code, cpu_code.product_of(problem), tmp_path)
        for sizes in ((2, 1, 2, 16, 7), (1, 2, 8, 32, 1000)):
            text = held.module_text(CpuTile(2, 16, *sizes))
            check(handover.load(text, tmp_path / f"{sizes[0]}.py"), *CASES[name])


@pytest.fixture
def staged(tmp_path, monkeypatch):
    """A race in which a tile's `warps` say how its kernel behaves, and its `depth` is its time."""
    code = """
def prepare(rows, columns, depth, warps, stages):
    def launch(left, right):
        if warps == 0:
            raise RuntimeError("out of resource: shared memory")
        return (left @ right * warps,)
    launch.took_us = depth
    return launch
"""
    generator = SimpleNamespace(
        family=lambda _: (), sizes=lambda tile, _: tuple(tile), source=lambda *_: code
    )
    monkeypatch.setattr(
        race, "interleave", lambda calls, *_: [[call.func.took_us] for call in calls]
    )
    return race.Race(problem_of(tmp_path, *CASES["weight_gradient"]), generator, None, tmp_path)


def bounded(least_us, took_us, behaviour=1, shape=16):
    return Bound(GpuTile(shape, 16, took_us, behaviour, least_us), {"arithmetic": least_us})


def test_broken_and_wrong_tiles_are_dropped_and_hopeless_ones_never_run(staged):
    broken, wrong, first, best = bounded(1, 1, 0), bounded(2, 2, 2), bounded(3, 40), bounded(30, 31)
    hopeless = [bounded(least_us, least_us) for least_us in range(51, 80)]
    shortlist, cannot_win = staged.shortlist([*hopeless, best, first, wrong, broken])
    assert (shortlist, cannot_win) == ([first.tile, best.tile], 29)
    assert staged.fastest(shortlist) == best.tile
    assert staged.dropped == {broken.tile: "out of resource: shared memory", wrong.tile: race.WRONG}


def test_one_shape_of_tile_does_not_take_all_places(staged):
    shapes = [
        bounded(10 * shape + at, 999, shape=shape) for shape in (1, 2, 3, 4) for at in range(6)
    ]
    shortlist, _ = staged.shortlist(shapes)
    assert [tile.stages for tile in shortlist] == [10, 11, 20, 21, 30, 31]


def test_a_search_without_a_right_kernel_says_so(staged):
    with pytest.raises(race.NoKernel, match=race.WRONG):
        staged.shortlist([bounded(1, 1, behaviour=2)])


@pytest.mark.parametrize(
    ("eager_us", "compiled_us", "is_disturbed", "verdict", "advice"),
    [
        (20, 15, False, "gain", "use the kernel where"),
        (20, 8, False, "no gain", "do not use the kernel: torch.compile is faster"),
        (8, 20, False, "no gain", "do not use the kernel: eager PyTorch is faster"),
        (20, 10.2, False, "no gain", "do not use the kernel: torch.compile is about as fast"),
        (20, 15, True, "inconclusive", "search again on idle cores"),
    ],
)
def test_a_kernel_is_advised_only_if_it_beats_both(
    eager_us, compiled_us, is_disturbed, verdict, advice
):
    rivals = (compare([time_us] * 3, [10, 10.01, 9.99]) for time_us in (eager_us, compiled_us))
    standing = race.Standing(*rivals, is_disturbed)
    assert standing.verdict == verdict
    assert standing.advice.startswith(advice)


@pytest.mark.parametrize(("waited_ns", "is_disturbed"), [(100, False), (500, True)])
def test_a_timing_is_disturbed_if_a_thread_waits_for_a_core(monkeypatch, waited_ns, is_disturbed):
    clock = [7]
    monkeypatch.setattr(race, "time", SimpleNamespace(monotonic_ns=lambda: 1000 * clock[0]))
    monkeypatch.setattr(race, "queued_ns", lambda _: waited_ns * clock[0])
    monkeypatch.setattr(race, "interleave", lambda *_: clock.insert(0, 8))
    assert race._watched([], "cpu")[1] == is_disturbed


def test_a_relus_zeros_neither_fail_a_right_kernel_nor_pass_a_wrong_one():
    exact = torch.linspace(-1, 0.5, 100_000, dtype=torch.float64)
    eager, rounded, wrong = (each.float().relu() for each in (exact, exact + 1e-6, exact + 1e-3))
    assert agreement.agree([eager], [rounded], 1e-4, lambda: [exact.relu()])
    assert not agreement.agree([eager], [wrong], 1e-4, lambda: [exact.relu()])


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ((torch.mm, r(4, 4).double(), r(4, 4).double()), "do not multiply double"),
        ((torch.conv_transpose1d, r(1, 2, 4), r(2, 2, 2)), "transposed convolution"),
        ((torch.mm, r(4, 100_000)[:, :4], r(4, 4)), "raise --max-gb"),
        ((torch.conv1d, r(1, 2, 2000), r(1, 2, 99)), "raise --max-gb"),
    ],
)
def test_what_cannot_be_searched_is_named(tmp_path, case, reason):
    with pytest.raises(CannotRebuild, match=reason):
        cpu_code.product_of(problem_of(tmp_path, *case, most_bytes=1e6))


@pytest.mark.parametrize(
    ("function", "inputs", "operators"),
    [
        (lambda x, w: (x @ w).view(2, 3, 6).exp(), (r(6, 4), r(4, 6)), "mm exp"),
        (lambda x, w: (x @ w).t().exp(), (r(6, 4), r(4, 6)), "mm"),
        (lambda x, w: (x @ w).relu().view(3, 2, 6).mT.exp(), (r(6, 4), r(4, 6)), "mm relu"),
        (lambda x, w: torch.conv1d(x, w).exp(), (r(2, 6, 4).mT, r(3, 4, 2)), "convolution exp"),
        (
            lambda x, w: torch.conv2d(x, w).exp(),
            (last(2, 4, 5, 5), r(4, 4, 2, 2)),
            "convolution exp",
        ),
        (
            lambda x, w: torch.conv2d(x, w).movedim(1, 3).exp(),
            (last(2, 4, 5, 5), r(4, 4, 2, 2)),
            "convolution",
        ),
        (
            lambda x, w: torch.conv2d(x, w).flatten(2).mT.exp(),
            (last(2, 4, 5, 5), r(3, 4, 2, 2)),
            "convolution",
        ),
    ],
)
def test_an_epilogue_ends_where_the_result_is_transposed(tmp_path, function, inputs, operators):
    problem = problem_of(tmp_path, function, *inputs)
    assert [link.op.name for link in problem.chain.links] == operators.split()


@pytest.mark.parametrize(
    ("field", "at", "reason"),
    [("Concrete Inputs", 3, "not a number"), ("Input type", 0, "not supported")],
)
def test_text_in_a_trace_never_becomes_code(tmp_path, field, at, reason):
    path = record(tmp_path / "trace.json", torch.addmm, r(4), r(4, 4), r(4, 4))
    trace = json.loads(path.read_text())
    (event,) = (event for event in trace["traceEvents"] if event["name"] == "aten::addmm")
    event["args"][field][at] = "print(1)"
    path.write_text(json.dumps(trace))
    (found,) = search.find_products([path], 1, terminal)
    with pytest.raises(CannotRebuild, match=reason):
        pose(found.best.chain, "cpu", Limits(1e9, 1e9))


def test_a_convolution_whose_strides_an_old_trace_lacks_is_listed(tmp_path):
    trace = Trace()
    shapes = [[1, 2, 8, 8], [2, 2, 3, 3], *[[]] * 7]
    given = {"Input Dims": shapes, "Input type": ["float", "float", *[""] * 7]}
    trace.operator("aten::convolution", 0, 10, **given)
    options = ["--search", "--device=cpu", f"--out={tmp_path / 'found'}"]
    done = CliRunner().invoke(app, ["fuse", str(trace.write(tmp_path)), *options])
    assert "product 1: not tried" in done.stdout
    assert "takes PyTorch 2.1" in done.stdout


def test_a_trace_without_shapes_or_an_unfit_torch_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, ["fuse", str(DAMAGED / "clean.json"), "--search"])
    assert (done.exit_code, "record_shapes" in done.stderr, list(tmp_path.iterdir())) == (
        0,
        True,
        [],
    )
    monkeypatch.setattr(torch, "__version__", "2.1.0")
    with pytest.raises(Exception, match=r"PyTorch 2\.13, and this is 2\.1\.0"):
        outcome.check_versions("cpu")
