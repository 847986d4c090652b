import json

import numpy as np
import pytest
from scipy import stats

from rankscope._analysis.scaling.comparison.changes import compare
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine
from rankscope._base.statistics import difference_margin
from rankscope.errors import RankscopeError
from tests.analysis.jobs import campaign, job
from tests.traces import Trace, values, write_campaign


def compared(before, after, threshold=0.05):
    engine = LocalEngine(1)
    return compare(
        open_campaign([before], engine), open_campaign([after], engine), engine, threshold
    )


def changes_ms(result):
    rows = result.table.assign(change_ms=(result.table["change_us"] / 1000).round(1))
    return values(rows, "scope", "name", "change_ms", "verdict")


def timed(folder, steps_ms, **record):
    return campaign(folder, {"steps_ms": [steps_ms]} | record)


def test_a_change_is_traced_to_its_part_collective_and_kernel(tmp_path):
    before = campaign(tmp_path / "a", job(2, transfer_ms=40))
    after = campaign(tmp_path / "b", job(2, transfer_ms=60, compute_ms=97))
    assert changes_ms(compared(before, after)) == [
        ("step", "step", 17, "slower"),
        ("part", "transfer", 20, "slower"),
        ("part", "compute", -3, "minor"),
        ("collective", "all_reduce, 1 MB", 20, "slower"),
        ("kernel", "aten::mm", -3, "minor"),
    ]


def test_the_exit_status_tells_a_regression_past_the_threshold(tmp_path, cli):
    before, after = timed(tmp_path / "a", [100] * 4), timed(tmp_path / "b", [108] * 4)
    slower = cli("compare", before, after, "--format=json")
    assert (slower.returncode, json.loads(slower.stdout)[0]["change_share"]) == (3, 0.08)
    assert cli("compare", before, after, "--threshold=10%").returncode == 0
    faster = cli("compare", after, before)
    assert faster.returncode == 0
    assert "faster, from 108 ms to 100 ms a step" in faster.stdout


def test_a_difference_within_the_noise_is_no_regression(tmp_path):
    result = compared(timed(tmp_path / "a", [80, 120] * 2), timed(tmp_path / "b", [90, 130] * 2))
    assert (changes_ms(result), result.regressed) == ([("step", "step", 10, "inconclusive")], False)


def test_a_larger_batch_is_compared_by_the_sample(tmp_path):
    before = timed(tmp_path / "a", [100] * 4, samples=32)
    result = compared(before, timed(tmp_path / "b", [160] * 4, samples=64))
    assert changes_ms(result) == [("step", "step", -20, "faster")]
    assert "2 times the samples" in result.warnings[0]


def test_sizes_are_paired_and_one_that_now_fails_is_not_passed_over(tmp_path):
    before = campaign(tmp_path / "a", job(1), job(2, transfer_ms=9))
    result = compared(
        before, campaign(tmp_path / "b", job(1, config="x=1"), job(2, state="failed", config="x=1"))
    )
    assert (values(result.table, "run", "verdict"), result.lost_runs) == (
        [("r1-0", "unchanged")],
        ["r2-1"],
    )
    with pytest.raises(RankscopeError, match="nothing in common"):
        compared(before, campaign(tmp_path / "c", job(4, transfer_ms=9)))


@pytest.mark.parametrize("has_launches", [True, False])
def test_a_gpus_kernels_count_in_the_step_that_launched_them(tmp_path, has_launches):
    for name, length in (("before", 1000), ("after", 1500)):
        trace = Trace()
        for step in range(3):
            trace.step(step, 100 * step, 100 * step + 100)
            trace.kernel("gemm", length * step, length * (step + 0.5), launch=100 * step + 1)
            # As from a library whose launches are not recorded: only its id places it.
            launch = 100 * step + 2 if has_launches else None
            trace.kernel("gemm", length * (step + 0.5), length * (step + 1), launch=launch)
        trace.write(tmp_path / name)
    assert changes_ms(compared(tmp_path / "before", tmp_path / "after")) == [
        ("step", "profiled step", 0.5, "slower"),
        ("part", "compute", 0.5, "slower"),
        ("kernel", "gemm", 0.5, "slower"),
    ]


def test_the_noise_is_welchs_interval():
    first, second = np.random.default_rng(2).normal(100, [[3], [9]], (2, 8))
    low, high = stats.ttest_ind(first, second[:5], equal_var=False).confidence_interval()
    assert difference_margin([first], [second[:5]]) == pytest.approx((high - low) / 2)


def test_hidden_values_are_paired_by_what_they_stand_for(tmp_path, cli):
    def sweep(name, **step_ms):
        runs = [
            {"steps_ms": [[ms] * 20], "config": f"net=value{at}", "parameters": {"net": net}}
            for at, (net, ms) in enumerate(step_ms.items(), 1)
        ]
        return campaign(tmp_path / name, *runs)

    before, after = sweep("a", kestrel=10, osprey=50), sweep("b", osprey=40, heron=9, kestrel=10)
    shown = cli("compare", before, after, "--format=json").stdout
    pairs = [(row["before_us"], row["after_us"]) for row in json.loads(shown)]
    assert sorted(pairs) == [(10_000, 10_000), (50_000, 40_000)]
    assert "osprey" not in shown
    with pytest.raises(RankscopeError, match="give the campaigns' folders"):
        compared(before / "store.h5", after / "store.h5")


def test_kernels_that_change_their_names_are_compared_by_family(tmp_path):
    kernels = {
        "before": {"fmha_cutlassF_f32": 3000, "fmha_cutlassB_f32": 6000, "sgemm": 1000},
        "after": {"flash_fwd_kernel": 1000, "flash_bwd_kernel": 2000, "sgemm": 1000},
    }
    for side, lengths in kernels.items():
        trace, at = Trace(), 0
        for step in range(3):
            trace.step(step, at, at + sum(lengths.values()))
            for name, length in lengths.items():
                trace.kernel(name, at, at + length, launch=at)
                at += length
        trace.write(tmp_path / side)
    result = compared(tmp_path / "before", tmp_path / "after")
    assert [row for row in changes_ms(result) if row[0] == "family"] == [
        ("family", "attention", -6, "faster")
    ]
    assert result.conclusions == [
        "after: faster, from 10 ms to 4 ms a step (2.5 times as fast). "
        "Compute went from 10 ms to 4 ms, mostly in attention."
    ]


def test_parts_beside_a_timed_step_are_said_to_be_profiled(tmp_path):
    for side, us in (("before", 40_000), ("after", 80_000)):
        trace = Trace()
        for step in range(3):
            trace.step(step, step * us, (step + 1) * us)
            trace.operator("aten::mm", step * us, (step + 1) * us)
        run = {"steps_ms": [[us / 1000] * 3 + [us / 2000] * 5], "samples": 8, "traces": [trace]}
        run["phases"] = ["profiled"] * 3 + ["timed"] * 5
        write_campaign(tmp_path / side, {"r1": run})
    (said,) = compared(tmp_path / "before", tmp_path / "after").conclusions
    assert "from 20 ms to 40 ms a step" in said
    assert "Under the profiler, compute went from 40 ms to 80 ms" in said
