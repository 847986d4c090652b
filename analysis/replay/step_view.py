"""One step across ranks, on one clock: what each rank did when, and the critical path."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.intervals import Intervals
from rankscope._analysis.replay.build import assemble
from rankscope._analysis.replay.model import Model, sound_model
from rankscope._analysis.replay.one_rank import Job, rank_graph
from rankscope._analysis.replay.program import UNRECORDED
from rankscope._analysis.tables.arrivals import arrivals, on_common_clock
from rankscope._analysis.tables.steps import RankSteps, split, steps_of_ranks
from rankscope._pipeline.store.reader import Run, Store
from rankscope._pipeline.store.schema import NONE, RUNTIME_CALLS, Array, Kind

MOST_RANKS = 12
_COLLECTIVES = ((Kind.COMM_KERNEL, Kind.COMM_SPAN),)
_NAMED_AFTER = {
    "compute_us": ((Kind.KERNEL,), (Kind.OPERATOR,)),
    "wait_us": _COLLECTIVES,
    "transfer_us": _COLLECTIVES,
    "copy_us": ((Kind.COPY, Kind.MEMSET),),
    "input_us": ((Kind.INPUT,),),
    "host_us": (
        (Kind.GARBAGE_COLLECTION, Kind.CHECKPOINT),
        (Kind.OPERATOR, Kind.COMM_CALL, *RUNTIME_CALLS),
    ),
}
"""A stretch is named after the outermost event of the first of these groups that is under way."""
_KINDS = {kind for groups in _NAMED_AFTER.values() for group in groups for kind in group}


@dataclass(frozen=True)
class StepView:
    """Its tables have `rank`, `start_ns`, `end_ns`, `part` and `name`. 0 is the first start."""

    step: int
    stretches: pd.DataFrame
    """They cover each rank's step without a gap, in order."""
    path: pd.DataFrame
    """The critical path through these ranks. Empty where replay cannot be trusted."""
    on_one_clock: bool
    """Otherwise each clock's first start is put at 0."""


def busy_us(steps: pd.DataFrame) -> "pd.Series[float]":
    """Steps without wait and transfer, which make them equally long on all ranks."""
    return steps["step_us"] - steps["wait_us"] - steps["transfer_us"]


def typical_and_worst(steps: pd.DataFrame) -> tuple[int, int]:
    """The median and the longest, by the mean over ranks, among the steps of the most ranks."""
    by_step = steps.groupby("step")["step_us"]
    lengths = by_step.mean()[by_step.size() == by_step.size().max()].sort_values(kind="stable")
    return int(lengths.index[(len(lengths) - 1) // 2]), int(lengths.index[-1])


def step_view(
    store: Store, run: Run, steps: pd.DataFrame, step: int, most_stretches: int
) -> StepView | None:
    """`steps` are the run's rows of that table. None if even one rank has too many stretches."""
    jobs = {job.rank.number: job for job in steps_of_ranks(run)}
    clocks = pd.DataFrame(run.table("ranks")).set_index("rank")
    rows: dict[int, pd.DataFrame] = {}
    for rank in _telling_ranks(steps[steps["step"] == step]):
        own = _stretches(jobs[rank], step)
        if (most_stretches := most_stretches - len(own)) < 0:
            break
        for edge in ("start_ns", "end_ns"):
            own[edge] = on_common_clock(own[edge].to_numpy(), clocks.loc[[rank]])
        if len(own):
            rows[rank] = own.assign(rank=rank)
    if not rows:
        return None
    ranks = sorted(rows)
    stretches = pd.concat([rows[rank] for rank in ranks], ignore_index=True)
    islands = clocks["island"].loc[ranks]
    zero_ns = stretches.groupby("rank")["start_ns"].min().groupby(islands).transform("min")
    path = _critical_path(store, run, [jobs[rank] for rank in ranks], step)

    def from_zero(table: pd.DataFrame) -> pd.DataFrame:
        shift_ns = zero_ns.loc[table["rank"]].to_numpy()
        edges = {edge: table[edge] - shift_ns for edge in ("start_ns", "end_ns")}
        return table.assign(**edges)[["rank", "start_ns", "end_ns", "part", "name"]]

    path = stretches.head(0) if path is None else path
    return StepView(step, from_zero(stretches), from_zero(path), islands.nunique() == 1)


def _telling_ranks(steps: pd.DataFrame) -> list[int]:
    """The most telling first: the busiest, in turn with a spread of the rest."""
    ranks = steps["rank"][busy_us(steps).sort_values(ascending=False, kind="stable").index]
    busiest, rest = np.split(ranks.unique(), [MOST_RANKS // 3])
    spread = rest[
        np.linspace(len(rest) - 1, 0, min(len(rest), MOST_RANKS - len(busiest)), dtype=int)
    ]
    return [
        *busiest[:1].tolist(),
        *spread[:1].tolist(),
        *busiest[1:].tolist(),
        *spread[1:].tolist(),
    ]


def _stretches(job: RankSteps, step: int) -> pd.DataFrame:
    starts, ends, parts = split(job)
    at = np.flatnonzero(job.marks["step"] == step)[0]
    with job.rank.events() as source:
        events = source.load(_KINDS, "name")
        events = events[(events["end_ns"] > starts[at]) & (events["start_ns"] < ends[at])]
        events = events[np.lexsort((-events["end_ns"], events["start_ns"]))]
        names = np.append(source.text(events["name"]), UNRECORDED)
    edges = [events["start_ns"], events["end_ns"], [starts[at], ends[at]]]
    edges += [edge for part in parts.values() for edge in (part.starts, part.ends)]
    cuts = np.unique(np.concatenate(edges).clip(starts[at], ends[at]))
    part, event = _owners(cuts, parts, events)
    begins = np.flatnonzero(np.diff(part, prepend=NONE) | np.diff(event, prepend=NONE))
    return pd.DataFrame(
        {
            "start_ns": cuts[begins],
            "end_ns": np.append(cuts[begins], cuts[-1])[1:],
            "part": np.array([name.removesuffix("_us") for name in parts], object)[part[begins]],
            "name": names[event[begins]],
        }
    )


def _owners(cuts: Array, parts: dict[str, Intervals], events: Array) -> tuple[Array, Array]:
    """From each cut to the next: the number of the part, and the row of the event that names it."""
    part, event = np.zeros(len(cuts) - 1, int), np.full(len(cuts) - 1, NONE)
    for number, (name, instants) in enumerate(parts.items()):
        own = instants.length_within(cuts[:-1], cuts[1:]) > 0
        part[own] = number
        for kinds in _NAMED_AFTER[name]:
            unnamed = own & (event == NONE)
            event[unnamed] = _outermost(events, kinds, cuts[:-1][unnamed])
    return part, event


def _outermost(events: Array, kinds: tuple[Kind, ...], times_ns: Array) -> Array:
    """`events` are in the order of their starts."""
    rows = np.flatnonzero(np.isin(events["kind"], kinds))
    first_open = np.searchsorted(np.maximum.accumulate(events["end_ns"][rows]), times_ns, "right")
    has_begun = first_open < np.searchsorted(events["start_ns"][rows], times_ns, "right")
    return np.where(has_begun, np.append(rows, NONE)[first_open], NONE)


def _critical_path(store: Store, run: Run, jobs: list[RankSteps], step: int) -> pd.DataFrame | None:
    """The run's own model may leave this step out, so it gets a graph of its own."""
    if not sound_model(store, run):
        return None
    graphs = []
    for job in jobs:
        at = np.flatnonzero(job.marks["step"] == step)[:1]
        if job.marks["end_ns"][at] <= job.marks["start_ns"][at]:
            return None
        graphs.append(rank_graph(Job(job.rank, {k: v[at] for k, v in job.marks.items()})))
    model = Model(assemble(run, arrivals(run), graphs, [step]), None, [], hides_work=False)
    if not (model.graph.bounds["measured_ns"] > 0).all() or not model.is_sound:
        return None
    path = model.critical_path(as_profiled=True)
    shift_ns = model.graph.bounds.set_index("rank")["shift_ns"].loc[path["rank"]].to_numpy()
    edges = {edge: path[edge].round().astype("int64") + shift_ns for edge in ("start_ns", "end_ns")}
    return path.assign(**edges)
