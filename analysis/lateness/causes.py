"""What a late rank was doing, compared with the middle rank in the same step."""

from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from rankscope.analysis.replay.balance import CELL
from rankscope.analysis.replay.program import UNRECORDED
from rankscope.pipeline.store.reader import Rank, Run
from rankscope.wording import duration, rounded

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
    """`cells` are the rows of `middle_ranks` in which ranks were late."""
    middles = cells[[*CELL[:2], "middle"]].rename(columns={"middle": "rank"})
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
    shown = name if name is None or len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    where = "" if shown is None else f", mostly in {shown}"
    evidence = (
        f"{duration(own_us)} {_PHRASES[activity]} against {duration(usual_us)} on a punctual rank"
    )
    return Cause(activity, name, evidence + (where if activity in ("compute", "host") else ""))


def _largest(excess: "pd.Series[float]") -> str | None:
    """The name with more than half of the excess, if there is one."""
    by_name = excess.groupby("name", observed=True).sum()
    if by_name.max() <= excess.sum() / 2:
        return None
    if (name := str(by_name.idxmax())) != UNRECORDED:
        return name
    sites = excess[excess.index.get_level_values("name") == name].groupby("site", observed=True)
    return f"{name} {sites.sum().idxmax()}"


class _Samples(msgspec.Struct):
    time_ns: list[float] = []
    cpu_user_s: list[float] = []
    cpu_system_s: list[float] = []
    involuntary_switches: list[float] = []


class _Context(msgspec.Struct):
    samples: _Samples = msgspec.field(default_factory=_Samples)


def descheduled(
    run: Run, late: int, peers: list[int], excess_us: float, least_cpu_us: float
) -> Cause | None:
    """Its extra time was not CPU time, and the system took its core far more often than others'.

    `least_cpu_us` is what a step of the others must use, for there to be work to interrupt.
    """
    ranks, marks = {rank.number: rank for rank in run.ranks()}, pd.DataFrame(run.table("steps"))
    own, *others = (
        _usage(ranks[number], marks[marks["rank"] == number])
        for number in (late, *peers[:_MOST_PEERS])
    )
    known = [usage for usage in others if usage]
    if not own or not known:
        return None
    (cpu_us, switches), (usual_cpu_us, usual_switches) = own, np.median(known, axis=0)
    if (
        cpu_us - usual_cpu_us > excess_us / 2
        or usual_cpu_us < least_cpu_us
        or switches < _TIMES_THE_SWITCHES * (usual_switches + 1)
        or (switches - usual_switches) * _LONGEST_ABSENCE_US < excess_us
    ):
        return None
    evidence = (
        f"that time off its core, which it loses {rounded(switches)} times a step against "
        f"{rounded(usual_switches)} on other ranks"
    )
    return Cause("descheduled", None, evidence)


def _usage(rank: Rank, marks: pd.DataFrame) -> tuple[float, float] | None:
    """CPU time and involuntary switches for each profiled step, from capture's counters."""
    capture = next(filter(None, (part.header.capture for part in rank.infos())), None)
    if capture is None or not len(marks):
        return None
    edges = [marks["start_ns"].min(), marks["end_ns"].max()]
    try:
        samples = msgspec.json.decode(capture.context, type=_Context).samples
        counters = (samples.cpu_user_s, samples.cpu_system_s, samples.involuntary_switches)
        user, system, switches = (
            float(np.diff(np.interp(edges, samples.time_ns, counter))[0]) for counter in counters
        )
    except (msgspec.DecodeError, ValueError):
        return None
    return 1e6 * (user + system) / len(marks), switches / len(marks)
