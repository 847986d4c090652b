"""What each profiler cost on the user's own job, and what it saw for that."""

import math
from dataclasses import dataclass

import numpy as np

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.steps import of_slowest_rank
from rankscope._analysis.tables.definition import campaign_table
from rankscope._analysis.tables.hotspots import hotspots
from rankscope._base.statistics import mean_interval
from rankscope._pipeline.store.schema import DEVICE_WORK, RUNTIME_CALLS, SYSTEM, Array, Kind

SCHEMA = {
    "config": TEXT,
    **dict.fromkeys(("ranks", "nodes"), "Int64"),
    "profiler": TEXT,
    **dict.fromkeys(("slowdown", "slowdown_low", "slowdown_high", "overhead_share"), "float64"),
    **dict.fromkeys(("time_us", "baseline_us"), "float64"),
    "basis": TEXT,
    "output_bytes": "Int64",
    **dict.fromkeys(("profiled_ranks", "repeats"), "int64"),
    **dict.fromkeys(("layers", "reason"), TEXT),
}

BASELINE = "none"
_LAYERS = {
    "python": (Kind.PYTHON, Kind.MODULE),
    "operator": (Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD),
    "runtime": RUNTIME_CALLS,
    "device": DEVICE_WORK,
    "communication": (Kind.COMM_KERNEL, Kind.COMM_CALL, Kind.COMM_SPAN, Kind.HOROVOD_PHASE),
    "os": SYSTEM,
    "memory": (Kind.ALLOCATION,),
    "native": (),
}


@dataclass(frozen=True)
class _Pace:
    """The steps of the slowest rank in each repeat."""

    repeats_us: list[Array]
    step_source: str | None

    @property
    def mean_us(self) -> float:
        return float(np.mean([steps.mean() for steps in self.repeats_us]))

    @property
    def margins(self) -> tuple[float, float] | None:
        """The distances from the mean to the ends of its 95% interval, as shares of the mean."""
        low, high = mean_interval(self.repeats_us)
        if low is None or high is None:
            return None
        return 1 - low / self.mean_us, high / self.mean_us - 1


@per_run(hotspots)
def _layers_of_hotspots(run: Run) -> set[str]:
    # cProfile names the native functions that Python calls, but cannot see into them.
    is_python = hotspots(run)["file"].astype(str).str.endswith(".py") | run.traits.samples_python
    return set(np.where(is_python, "python", "native"))


@campaign_table(SCHEMA, _layers_of_hotspots)
def profilers(campaign: Campaign) -> Rows:
    sizes = grouped(campaign.runs, lambda run: (run.info.config, run.info.ranks, run.info.nodes))
    for runs in sizes.values():
        yield from _of_size(grouped(runs, lambda run: run.info.profiler))


def _of_size(by_profiler: dict[str, list[Run]]) -> Rows:
    unprofiled = by_profiler.get(BASELINE, [])
    baseline = _pace(unprofiled, "timed")
    for profiler, all_runs in sorted(by_profiler.items(), key=lambda item: item[0] != BASELINE):
        runs = _completed(all_runs) or all_runs
        info, ranks = runs[0].info, runs[0].rank_table
        pace = baseline if profiler == BASELINE else _pace(runs, "profiled")
        kinds = {kind for run in runs for kind in run.info.kinds}
        seen = {layer for run in runs for layer in _layers_of_hotspots(run)}
        layers = [name for name, own in _LAYERS.items() if name in seen or kinds & set(own)]
        reason = _why_no_overhead(runs, pace, unprofiled, baseline)
        yield {
            **{"run": info.name, "config": info.config, "ranks": info.ranks, "nodes": info.nodes},
            "profiler": profiler,
            "time_us": pace and pace.mean_us,
            "basis": pace and ("program" if pace.step_source == "whole" else "step"),
            "output_bytes": round(np.mean([run.info.output_bytes or 0 for run in runs])),
            "profiled_ranks": np.count_nonzero(ranks["events"] + ranks["has_hotspots"]),
            "repeats": len(runs),
            "layers": ", ".join(layers) or None,
            "reason": reason,
            **(_overhead(runs, pace, baseline) if pace and baseline and not reason else {}),
        }


def _completed(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.info.state == "completed"]


def _pace(runs: list[Run], phase: str) -> _Pace | None:
    repeats, source = [], None
    for run in _completed(runs):
        timings = run.steps.timings
        if len(chosen := timings[(timings["phase"] == phase) & (timings["duration_ns"] > 0)]):
            slowest = of_slowest_rank(chosen)
            repeats.append(slowest["duration_ns"].to_numpy() / 1000)
            source = run.of_ranks("step_source", slowest["rank"].to_numpy())[0]
    return _Pace(repeats, source) if repeats else None


def _why_no_overhead(
    runs: list[Run], pace: _Pace | None, unprofiled: list[Run], baseline: _Pace | None
) -> str | None:
    if not _completed(runs):
        return f"the run did not complete ({runs[0].info.cause or runs[0].info.state})"
    if pace is None and runs[0].info.campaign is None:
        return "the files hold no step times: profile with `rankscope run`"
    if pace is None:
        return "no step was timed in this run"
    if not unprofiled:
        return "no run without a profiler: add `none` to --profiler"
    if baseline is None:
        return "the run without a profiler timed no step, or did not complete"
    if len({pace.step_source, baseline.step_source} - {None}) > 1:
        return "steps were found in another way than in the run without a profiler"
    return None


def _overhead(runs: list[Run], pace: _Pace, baseline: _Pace) -> dict[str, float]:
    slowdown = pace.mean_us / baseline.mean_us
    row = {
        "slowdown": slowdown,
        "overhead_share": max(0.0, 1 - 1 / slowdown),
        "baseline_us": baseline.mean_us,
    }
    if pace is not baseline and (own := pace.margins) and (base := baseline.margins):
        # The two runs are independent, so their relative errors add in squares.
        ends = [
            slowdown * max(0.0, 1 - math.hypot(own[0], base[1])),
            slowdown * (1 + math.hypot(own[1], base[0])),
        ]
        # A run's own steps before the profiler starts show how far runs differ for other reasons.
        before = [t for run in runs if (t := run.steps.times_of_window) and t.basis == "unprofiled"]
        if before_us := sum(times.steps_us.mean() for times in before):
            ends.append(pace.mean_us * len(before) / before_us)
        row["slowdown_low"], row["slowdown_high"] = min(ends), max(ends)
    return row
