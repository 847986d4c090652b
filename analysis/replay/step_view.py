"""One step across ranks, on one clock: what each rank did when, and the critical path."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import Intervals
from rankscope._analysis.model.lanes import COLUMNS, Lanes
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace, traces
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.step_parts import PARTS, split, step_parts
from rankscope._analysis.replay.assembly import assemble
from rankscope._analysis.replay.one_rank import RankGraph, rank_graph
from rankscope._analysis.replay.program import UNRECORDED
from rankscope._analysis.replay.run_replay import Replay, sound_replay
from rankscope._analysis.trace.fetches import UNMARKED
from rankscope._base.engine import Mapper
from rankscope._pipeline.store.schema import DEVICE_WORK, NONE, RUNTIME_CALLS, Array, Kind, is_among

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
    """One step as tables of `rank`, `start_ns`, `end_ns`, `part` and `name`, starting at 0."""

    step: int
    stretches: pd.DataFrame
    """The stretches that cover each rank's step without a gap, in order."""
    path: pd.DataFrame
    """The critical path through these ranks. Empty where replay cannot be trusted."""
    on_one_clock: bool
    """Whether the ranks share a clock. Otherwise each clock's first start is put at 0."""
    lanes: pd.DataFrame
    """The states of the ranks' threads, which also have the column `lane`."""
    threads_left_out: int


def busy_us(steps: pd.DataFrame) -> "pd.Series[float]":
    """Return the steps without wait and transfer, which make them equally long on all ranks."""
    return steps["step_us"] - steps["wait_us"] - steps["transfer_us"]


def typical_and_worst(steps: pd.DataFrame) -> tuple[int, int]:
    """Choose the median and the longest mean step, among those that the most ranks have."""
    by_step = steps.groupby("step")["step_us"]
    lengths = by_step.mean()[by_step.size() == by_step.size().max()].sort_values(kind="stable")
    return int(lengths.index[(len(lengths) - 1) // 2]), int(lengths.index[-1])


def step_views(
    run: Run, steps: Iterable[int], most_stretches: int, engine: Mapper, *, small: bool
) -> list[StepView | None]:
    """Lay out profiled steps, each unless even one of its ranks has too many stretches."""
    # Of a run's facts, which can be large, a worker needs only one.
    light = replace(run, derived={step_parts: step_parts(run)})
    task = partial(_view, light, bool(sound_replay(run)), most_stretches)
    return engine.map(task, list(steps), "Laying out steps", small=small)


def _view(run: Run, is_sound: bool, most_stretches: int, step: int) -> StepView | None:
    steps = run.steps.parts.drop_duplicates(["rank", "step"])
    rows: dict[int, pd.DataFrame] = {}
    graphs: dict[int, RankGraph | None] = {}
    telling = _telling_ranks(run, steps[steps["step"] == step])
    lanes = Lanes(run, len(telling), most_stretches)
    for trace in traces(telling):
        rank, at = trace.rank.number, np.flatnonzero(trace.rank.marks["step"] == step)[:1]
        own = _stretches(trace, run.collectives.waiting(rank), at[0])
        if (most_stretches := most_stretches - len(own)) < 0:
            break
        if len(own):
            edges = {
                e: run.on_common_clock(own[e].to_numpy(), rank) for e in ("start_ns", "end_ns")
            }
            rows[rank] = own.assign(**edges, rank=rank)
            lanes.add(trace, own["start_ns"].min(), own["end_ns"].max())
            # The run's own replay may leave this step out, so the step gets graphs of its own.
            marks = {name: column[at] for name, column in trace.rank.marks.items()}
            can_replay = is_sound and marks["end_ns"][0] > marks["start_ns"][0]
            graphs[rank] = rank_graph(trace, marks) if can_replay else None
    if not rows:
        return None
    ranks = sorted(rows)
    stretches = pd.concat([rows[rank] for rank in ranks], ignore_index=True)
    islands = pd.Series(run.of_ranks("island", np.array(ranks)), ranks)
    zero_ns = stretches.groupby("rank")["start_ns"].min().groupby(islands).transform("min")
    built = [graph for rank in ranks if (graph := graphs[rank])]
    path = _critical_path(run, built, step) if len(built) == len(ranks) else None

    def from_zero(table: pd.DataFrame) -> pd.DataFrame:
        shift_ns = zero_ns.loc[table["rank"]].to_numpy()
        edges = {edge: table[edge] - shift_ns for edge in ("start_ns", "end_ns")}
        return table.assign(**edges).filter(COLUMNS)

    path = stretches.head(0) if path is None else path
    return StepView(
        *(step, from_zero(stretches), from_zero(path), islands.nunique() == 1),
        *(from_zero(lanes.table), lanes.left_out),
    )


def _telling_ranks(run: Run, steps: pd.DataFrame) -> list[Rank]:
    """Sample the ranks with the busiest among them. The two extremes come first."""
    by_load = steps["rank"][busy_us(steps).sort_values(ascending=False, kind="stable").index]
    ranks = [run.rank(number) for number in by_load]
    chosen = set(run.sample_of(ranks, MOST_RANKS, by_load.iloc[: MOST_RANKS // 3]))
    busiest, *rest = (rank for rank in ranks if rank in chosen)
    return [busiest, *rest[-1:], *rest[:-1]]


def _stretches(trace: RankTrace, waiting: Intervals, at: int) -> pd.DataFrame:
    starts, ends, parts = split(trace, waiting)
    events = trace.events.load(_KINDS, "name", since_ns=starts[at] + 1, before_ns=ends[at])
    events = events[np.lexsort((-events["end_ns"], events["start_ns"]))]
    sees_host = trace.rank.count(Kind) > trace.rank.count(DEVICE_WORK)
    names = np.append(
        trace.events.text(events["name"]), UNRECORDED if sees_host else "not recorded"
    )
    edges = [events["start_ns"], events["end_ns"], np.array([starts[at], ends[at]])]
    edges += [edge for part in parts.values() for edge in (part.starts, part.ends)]
    cuts = np.unique(np.concatenate(edges).clip(starts[at], ends[at]))
    part, event = _owners(cuts, parts, events)
    begins = np.flatnonzero(np.diff(part, prepend=NONE) | np.diff(event, prepend=NONE))
    is_unmarked = (part[begins] == PARTS.index("input_us")) & (event[begins] == NONE)
    return pd.DataFrame(
        {
            "start_ns": cuts[begins],
            "end_ns": np.append(cuts[begins], cuts[-1])[1:],
            "part": np.array([name.removesuffix("_us") for name in parts], object)[part[begins]],
            "name": np.where(is_unmarked, UNMARKED, names[event[begins]]),
        }
    )


def _owners(cuts: Array, parts: dict[str, Intervals], events: Array) -> tuple[Array, Array]:
    """Return the part's number and the naming event's row, from each cut to the next."""
    part, event = np.zeros(len(cuts) - 1, int), np.full(len(cuts) - 1, NONE)
    for number, (name, instants) in enumerate(parts.items()):
        own = instants.length_within(cuts[:-1], cuts[1:]) > 0
        part[own] = number
        for kinds in _NAMED_AFTER[name]:
            unnamed = own & (event == NONE)
            event[unnamed] = _outermost(events, kinds, cuts[:-1][unnamed])
    return part, event


def _outermost(events: Array, kinds: tuple[Kind, ...], times_ns: Array) -> Array:
    """Find the outermost event of those kinds at each time. `events` are sorted by start."""
    rows = np.flatnonzero(is_among(events["kind"], kinds))
    first_open = np.searchsorted(np.maximum.accumulate(events["end_ns"][rows]), times_ns, "right")
    has_begun = first_open < np.searchsorted(events["start_ns"][rows], times_ns, "right")
    return np.where(has_begun, np.append(rows, NONE)[first_open], NONE)


def _critical_path(run: Run, graphs: list[RankGraph], step: int) -> pd.DataFrame | None:
    replay = Replay(assemble(run, graphs, [step]), None, [], hides_work=False)
    if not (replay.graph.bounds["measured_ns"] > 0).all() or not replay.is_sound:
        return None
    path = replay.critical_path(as_profiled=True)
    shift_ns = replay.graph.bounds.set_index("rank")["shift_ns"].loc[path["rank"]].to_numpy()
    edges = {edge: path[edge].round().astype("int64") + shift_ns for edge in ("start_ns", "end_ns")}
    return path.assign(**edges)
