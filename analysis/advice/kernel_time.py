"""What a job would save if some of its kernels, or on CPUs its operators, took less time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from rankscope._analysis.advice.case import Case
from rankscope._analysis.advice.savings import Range, Saving, between, bound
from rankscope._analysis.replay.changes import Change, scaled, without
from rankscope._analysis.replay.graph import Graph
from rankscope._analysis.replay.simulation import Scenario
from rankscope._analysis.tables.families import families
from rankscope._base.wording import percent

NO_GPU_WORK = "The job uses a GPU, but the trace has none of its work."
_FEWEST_KERNELS = 50
_NOTICEABLY_MORE = 1.25


def too_little_work(case: Case) -> str | None:
    """Say why the run's kernels cannot be judged, if they cannot."""
    if case.on_gpu and not case.run.has_device_work:
        return NO_GPU_WORK
    if (calls := int(families(case.run)["calls"].sum())) < _FEWEST_KERNELS:
        return f"The trace has too few kernels or operators to judge by ({calls})."
    return None


def computing(case: Case) -> pd.DataFrame:
    """Return the run's rows of `families` that compute, each with its `share` of those."""
    rows = families(case.run)
    rows = rows[~rows["family"].isin(["communication", "copy"])]
    return rows.assign(share=rows["total_us"] / max(rows["total_us"].sum(), 1e-9))


def faster(case: Case, factors: Mapping[str, float]) -> Saving:
    """Predict the saving if named kernels or outermost operators took `factors` times as long."""
    return _replayed(case, _shortened(factors)) or _by_own_time(case, factors)


def faster_within(case: Case, left: Mapping[str, Range]) -> Saving:
    """Predict the saving from the share of each kernel's time left at worst, likely and best."""
    worst, likely, best = ({name: each[at] for name, each in left.items()} for at in range(3))
    low = (case.replayed(_shortened(worst)) or _by_own_time(case, worst)).share
    expected = faster(case, likely)
    return replace(between(low, expected.share, faster(case, best).share), remark=expected.remark)


def faster_once_fed(case: Case, factors: Mapping[str, float]) -> float:
    """Predict the share that faster kernels would save of a step that waited for no input."""
    assert case.replay
    fed = without("input")
    return 1 - case.replay.step_us(fed, _shortened(factors)) / case.replay.step_us(fed)


def _shortened(factors: Mapping[str, float]) -> Change:
    def apply(graph: Graph, scenario: Scenario) -> Scenario:
        each = graph.nodes["name"].astype(object).map(factors).fillna(1).to_numpy(float)
        each = np.where(graph.where("activity", "compute", "copy"), each, 1)
        return Scenario(scenario.own_ns * each, scenario.alone, scenario.least_ns)

    return Change("faster", apply)


def _by_own_time(case: Case, factors: Mapping[str, float]) -> Saving:
    rows = families(case.run)
    saved_us = (rows["total_us"] * (1 - rows["name"].map(factors).fillna(1))).sum()
    return bound(case.compute_share * saved_us / max(computing(case)["total_us"].sum(), 1e-9))


def less_compute(case: Case, share: float) -> Saving:
    """Predict the saving if that share of the compute time went, evenly over the step."""
    change = scaled("less_compute", lambda graph: graph.where("activity", "compute"), 1 - share)
    return _replayed(case, change) or bound(share * case.compute_share)


def _replayed(case: Case, change: Change) -> Saving | None:
    """Replay a change to kernels, whose gain a host that the profiler slowed would hide."""
    # If no step was timed without it, the bound supposes the most slowing that is plausible.
    saving, replay = case.replayed(change), case.replay
    if not saving or not replay or replay.unprofiled_us or not case.run.has_device_work:
        return saving
    unprofiled = replay.without_profiler()
    saved_us = replay.step_us(unprofiled) - replay.step_us(unprofiled, change)
    most = bound(max(saving.share, saved_us / replay.step_us()))
    if most.share <= _NOTICEABLY_MORE * saving.share:
        return most
    remark = (
        "The saving supposes a host that no profiler slows. Replayed as it was recorded, the "
        f"step gains {percent(saving.share)}, and then the host sets the pace."
    )
    return replace(most, remark=remark)
