"""What a late rank was doing, compared with the middle rank in the same step."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.model.counters import captured
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.threads import holding, main_threads
from rankscope._analysis.replay.balance import AMONG, CELL
from rankscope._analysis.replay.program import UNRECORDED
from rankscope._base.wording import duration, rounded, shortened

_PHRASES = {
    "input": "fetching input",
    "compute": "computing",
    "copy": "copying memory",
    "garbage_collection": "collecting garbage",
    "checkpoint": "writing a checkpoint",
    "host": "on the host (Python and launches)",
}
_LONGEST_NAME = 100
_MOST_PEERS = 4
# A thread that loses its core is away for some time slices, not for longer.
_LONGEST_ABSENCE_US = 50_000
_TIMES_THE_SWITCHES = 3


@dataclass(frozen=True)
class Cause:
    activity: str
    name: str | None
    evidence: str


def cause_of(work: pd.DataFrame, cells: pd.DataFrame) -> Cause:
    """Name what the late ranks did in `cells`, which are rows of `middle_ranks`."""
    middles = cells[[*AMONG, "middle"]].rename(columns={"middle": "rank"})
    own, usual = (
        work.merge(some[CELL]).groupby(["activity", "name", "site"], observed=True)["own_ns"].sum()
        / (1000 * len(cells))
        for some in (cells, middles)
    )
    excess = own.sub(usual, fill_value=0)
    activity = str(excess.groupby("activity", observed=True).sum().idxmax())
    own_us, usual_us = (
        some[some.index.get_level_values("activity") == activity].sum() for some in (own, usual)
    )
    name = _largest(excess[excess.index.get_level_values("activity") == activity])
    where = "" if name is None else f", mostly in {shortened(name, _LONGEST_NAME)}"
    evidence = contrast(activity, own_us, usual_us)
    return Cause(activity, name, evidence + (where if activity in ("compute", "host") else ""))


def contrast(activity: str, own_us: float, usual_us: float) -> str:
    """Give only the difference: the parts of a step count just what nothing else overlaps."""
    return f"{duration(own_us - usual_us)} more than a punctual rank {_PHRASES[activity]}"


def _largest(excess: "pd.Series[float]") -> str | None:
    """Return the name with more than half of the excess, if there is one."""
    by_name = excess.groupby("name", observed=True).sum()
    if by_name.max() <= excess.sum() / 2:
        return None
    if (name := str(by_name.idxmax())) != UNRECORDED:
        return name
    sites = excess[excess.index.get_level_values("name") == name].groupby("site", observed=True)
    return place_name(name, str(sites.sum().idxmax()))


def place_name(name: str, site: str) -> str:
    """Name the work of a node of the graph as a culprit does."""
    return f"{name} {site}" if name == UNRECORDED else name


def descheduled(
    run: Run,
    seen: Cause,
    late: int,
    peers: list[int],
    excess_us: float,
    usual_us: float,
) -> Cause | None:
    """Blame the scheduler, if a rank's extra time was not CPU time and cannot be a sleep.

    `seen` is where the time went, and `usual_us` the own work of a punctual rank in a step.
    """
    if late in (mains := main_threads(run)).index and run.rank(late).has_steps:
        steps = {rank: max(len(run.rank(rank).marks["step"]), 1) for rank in mains.index}
        waiting_us = mains["waiting_us"] / pd.Series(steps)
        usual_waiting_us = np.median(waiting_us.filter(peers).tolist() or 0)
        if waiting_us[late] - usual_waiting_us >= excess_us / 2:
            evidence = (
                f"{duration(waiting_us[late])} of a step waiting for a core"
                f"{holding(mains[mains.index == late].iloc[0])}"
            )
            return Cause("descheduled", None, evidence)
        if not mains["hides_waits"][late]:
            return None
    own, *others = (_usage(run.rank(number)) for number in (late, *peers[:_MOST_PEERS]))
    known = [usage for usage in others if usage]
    if not own or not known:
        return None
    (cpu_us, switches), (usual_cpu_us, usual_switches) = own, np.median(known, axis=0)
    # On a busy node, a rank with more to do is also off its core for longer.
    does_more = cpu_us - usual_cpu_us > min(excess_us, usual_cpu_us) / 2
    if does_more or switches * _LONGEST_ABSENCE_US < excess_us:
        return None
    # PyTorch's own operators never sleep. Elsewhere only the count of switches can tell, and it is
    # weak evidence: gloo's threads alone cause dozens in a step.
    may_sleep = seen.activity != "compute" or not (seen.name or "aten::").startswith("aten::")
    is_interrupted = switches >= _TIMES_THE_SWITCHES * (usual_switches + 1)
    if may_sleep and not (is_interrupted and usual_cpu_us >= usual_us / 2):
        return None
    # Ranks that wait by spinning, as under MPI, use as much CPU time as the one that works.
    if not _stood_in_line(captured(run).pauses, late, excess_us):
        return None
    evidence = (
        f"that time off its core: it gets {duration(cpu_us)} of CPU time a step against "
        f"{duration(usual_cpu_us)} on other ranks, and loses the core {rounded(switches)} times"
    )
    return Cause("descheduled", None, evidence)


def _stood_in_line(steps: pd.DataFrame, late: int, excess_us: float) -> bool:
    """Tell whether its counted wait for a core allows it. Not every kernel keeps that count."""
    own = steps[(steps["rank"] == late) & (steps["phase"] == "profiled")]
    return not (steps["queued_us"].any() and own["queued_us"].mean() < excess_us / 2)


def _usage(rank: Rank) -> tuple[float, float] | None:
    """Return the CPU time and involuntary switches of a profiled step, as capture counted."""
    samples, marks = rank.context.samples, rank.marks
    if not samples.time_ns or not rank.has_steps:
        return None
    edges = [marks["start_ns"].min(), marks["end_ns"].max()]
    counters = (samples.cpu_user_s, samples.cpu_system_s, samples.involuntary_switches)
    try:
        user, system, switches = (
            float(np.diff(np.interp(edges, samples.time_ns, counter))[0]) for counter in counters
        )
    except ValueError:
        return None
    return 1e6 * (user + system) / len(marks["step"]), switches / len(marks["step"])
