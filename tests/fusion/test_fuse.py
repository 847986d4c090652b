import json
import subprocess
import sys
import time
from itertools import cycle
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from rankscope._cli.main import app
from rankscope._pipeline.trials.fusion import stopwatch
from rankscope._pipeline.trials.fusion.stopwatch import compare
from rankscope.errors import RankscopeError
from tests.traces import DAMAGED, Trace

torch = pytest.importorskip("torch")
from rankscope._pipeline.trials.fusion import agreement, kernel  # noqa: E402

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("eager_us", "verdict"),
    [
        ([30, 31, 29, 30], "gain"),
        ([10, 10.1, 9.9, 10], "no gain"),
        ([10.2, 10.2, 10.21, 10.2], "no gain"),
        ([5, 5, 6, 5], "no gain"),
        ([5, 40, 8, 30], "inconclusive"),
    ],
)
def test_a_gain_must_be_clear_and_worth_having(eager_us, verdict):
    assert compare(eager_us, [10] * 4).verdict == verdict


def test_the_interval_is_students_on_the_ratios_of_pairs():
    found = compare([20, 400, 8], [10, 100, 1]).speedup
    # The ratios 2, 4 and 8 are one doubling apart, and t(0.975, 2) = 4.303.
    factor = 2 ** (4.303 / 3**0.5)
    assert (found.low, found.value, found.high) == pytest.approx((4 / factor, 4, 4 * factor), 1e-3)


def test_one_wrong_element_fails_the_check_but_better_rounding_passes():
    exact = torch.linspace(1, 2, 100_000, dtype=torch.float64)
    eager, wrong = exact.float(), exact.float()
    wrong[777] *= 1.5
    assert agreement.agree([eager], [eager * (1 + 1e-6)], 1e-4, lambda: [exact])
    assert not agreement.agree([eager], [wrong], 1e-4, lambda: [exact])
    assert not agreement.agree([eager], [eager * torch.nan], 1e-4, lambda: [exact])
    assert not agreement.agree([eager], [exact], 1e-4, lambda: [exact])
    assert agreement.agree([eager * 1.01], [eager], 1e-4, lambda: [exact])


def test_the_rounding_of_many_elements_does_not_hide_a_few_wrong_ones():
    exact = torch.linspace(1, 2, 100_000, dtype=torch.float64)
    wrong = exact.bfloat16()
    wrong[-8:] = 0
    assert not agreement.agree([exact.bfloat16()], [wrong], 4e-2, lambda: [exact])


def test_a_round_is_not_spoilt_by_one_interruption(monkeypatch):
    clock, delays = [0.0], cycle([0.002, 0.002, 0.030])
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def run():
        clock[0] += next(delays)

    eager_us, fused_us = stopwatch.interleave([run, run], lambda: None)
    assert [min(eager_us + fused_us), max(eager_us + fused_us)] == pytest.approx([2000, 2000])


@pytest.fixture(scope="module")
def long_chain(tmp_path_factory):
    x = torch.randn(256, 256)
    with torch.profiler.profile(record_shapes=True) as profile:
        y = x
        for _ in range(4):
            y = (y * 1.5 - 0.25).abs().sqrt()
    path = tmp_path_factory.mktemp("chain") / "trace.json"
    profile.export_chrome_trace(str(path))
    return path


def test_a_long_chain_becomes_one_correct_kernel(cli, long_chain, tmp_path):
    done = cli("fuse", long_chain, "--device", "cpu", "--format", "json", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    (row,) = json.loads(done.stdout)
    assert row["correct"] is True
    assert row["ops"].count("aten::") == 16
    assert row["predicted_speedup"] > 1
    assert row["speedup_low"] < row["measured_speedup"] < row["speedup_high"]
    assert (tmp_path / "row1.txt").read_text().count("= async_compile.cpp") == 1


@pytest.fixture
def tried(tmp_path, monkeypatch):
    """Runs the command on a GPU's chain, with `compiled` in the place of the generated kernel."""
    trace = Trace()
    for at, name in ((10, "aten::exp"), (30, "aten::neg")):
        trace.operator(name, at, at + 5, **{"Input Dims": [[8]], "Input type": ["float"]})
        trace.kernel("k", at + 6, at + 9, launch=at + 1)

    def run(compiled):
        monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
        monkeypatch.setattr(
            kernel, "run_and_get_code", lambda f, *x: (f(*x), ["async_compile.cpp"])
        )
        done = CliRunner().invoke(app, ["fuse", str(trace.write(tmp_path)), "--device", "cpu"])
        return done.exit_code, " ".join(done.stdout.split())

    return run


def test_a_kernel_that_gains_nothing_is_reported_with_where_it_was_timed(tried):
    def much_slower(x):
        time.sleep(0.001)
        return (-x.exp(),)

    code, printed = tried(much_slower)
    assert code == 0
    assert "chain 1: no gain" in printed
    assert "recorded on a GPU but timed on a CPU" in printed
    assert "data flow unproven" in printed


def test_a_wrong_kernel_is_not_timed_and_fails_the_command(tried):
    code, printed = tried(lambda x: (-x.abs().exp(),))
    assert code == 1
    assert "chain 1: wrong" in printed
    assert "measured" not in printed


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "absent++")
    with pytest.raises(RankscopeError, match=r"absent\+\+ was not found"):
        kernel.choose_device("cpu")


def test_missing_torch_is_named(long_chain):
    program = (
        "import sys; sys.modules['torch'] = None; from rankscope._cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "fuse", str(long_chain)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs PyTorch" in done.stderr


def test_a_trace_without_chains_gives_no_rows(cli):
    done = cli("fuse", DAMAGED / "clean.json", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)) == (0, [])
    assert "No chain" in done.stderr


@pytest.mark.parametrize(
    ("category", "reason"), [("cpu_op", "No elementwise"), ("kernel", "no PyTorch operators")]
)
def test_the_reason_for_no_chain_is_the_true_one(tmp_path, category, reason):
    path = Trace().add(category, "aten::sort", 1, 2).write(tmp_path)
    assert reason in CliRunner().invoke(app, ["fuse", str(path)]).stderr
