"""Chooses the ranks and steps to replay, so that the work is bounded for any run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import during
from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace, traces
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.records import FROM_CAPTURE, KINDS
from rankscope._analysis.trace.launch_links import launch_times
from rankscope._base.wording import counted
from rankscope._pipeline.store.schema import (
    DEVICE_WORK,
    NONE,
    RUNTIME_CALLS,
    Columns,
    Kind,
    is_among,
)

MOST_RANKS, FEWEST_RANKS = 32, 4
MOST_STEPS, FEWEST_STEPS = 20, 3
MOST_EVENTS = 400_000
MOST_EVENTS_IN_A_STEP = 500_000
_MOST_EVENTS_OF_A_RANK = 150_000
_STALL = 2
_LOSSES = ("lost_kernels", "lost_records", "cut_short", "corrupt")


@dataclass(frozen=True)
class Sample:
    marks: dict[int, Columns]
    """For each rank, `step`, `start_ns` and `end_ns` of the same consecutive steps."""
    notes: list[str]


@per_run()
def select_replay_sample(run: Run) -> Sample | Unavailable:
    """Select ranks and steps within the budget of events."""
    ranks, marks = {rank.number: rank for rank in run.traced}, pd.DataFrame(run.steps.marks)
    marks = marks[marks["rank"].isin(ranks)]
    traced = sorted(set(marks["rank"])) or list(ranks)
    if not traced:
        return Unavailable("no rank has a trace")
    recorded = ranks[traced[0]].count(KINDS)
    per_step = max(recorded / max((marks["rank"] == traced[0]).sum(), 1), 1)
    if not recorded:
        return Unavailable("the trace has neither operators nor device work")
    if per_step > MOST_EVENTS_IN_A_STEP:
        unit = "a step" if len(marks) else "the trace has no steps, and"
        return Unavailable(
            f"{unit} holds more than the {MOST_EVENTS_IN_A_STEP:,} events that can be replayed"
        )

    stalls = _stalls(run, marks, [ranks[rank] for rank in traced[:MOST_RANKS]])
    steps = _common_steps(marks[~marks["step"].isin(stalls)]) if len(marks) else []
    if len(marks) and not steps:
        traced, steps = traced[:1], _common_steps(marks[marks["rank"] == traced[0]])
    affordable = MOST_EVENTS / per_step
    fewest_steps = int(np.clip(len(steps), 1, FEWEST_STEPS))
    rank_count = int(np.clip(affordable / fewest_steps, FEWEST_RANKS, MOST_RANKS))
    rank_count = min(rank_count, max(int(2 * MOST_EVENTS_IN_A_STEP / per_step), 1))
    chosen = _telling_ranks(run, [ranks[rank] for rank in traced], rank_count)
    fewest_steps = int(np.clip(MOST_EVENTS_IN_A_STEP / per_step / len(chosen), 1, FEWEST_STEPS))
    affordable = min(affordable / len(chosen), _MOST_EVENTS_OF_A_RANK / per_step)
    step_count = int(np.clip(affordable, fewest_steps, MOST_STEPS))

    notes = []
    if stalls := sorted(set(stalls) - set(steps)):
        notes.append(f"Left out step {stalls[0]}, an unexplained stall that no timed step had.")
    if len(ranks) < (run.info.ranks or 0):
        notes.append(f"Only {len(ranks):,} of {run.info.ranks:,} ranks left a trace.")
    if any(note.code in _LOSSES for note in run.info.notes):
        notes.append("Some records were lost, and their work counts as time on the host.")
    if len(chosen) < len(ranks):
        notes.append(
            f"Replayed {len(chosen)} of {counted(len(ranks), 'traced rank')}, "
            "among them those that wait least."
        )
    if not steps:
        notes.append("The trace has no steps, so the time in which it is at work counts as one.")
        whole = {trace.rank.number: _whole(trace) for trace in traces(map(run.rank, chosen))}
        whole = {rank: own for rank, own in whole.items() if own["end_ns"][0] > own["start_ns"][0]}
        return Sample(whole, notes) if whole else Unavailable("the trace covers no time")
    if len(steps) > step_count:
        steps = _typical_series(marks, steps, step_count)
    if len(steps) < (profiled := marks["step"].nunique()):
        notes.append(f"Replayed {len(steps)} of {counted(profiled, 'profiled step')}.")
    marks = marks[marks["step"].isin(steps) & marks["rank"].isin(chosen)]
    marks = marks.drop_duplicates(["rank", "step"]).sort_values("step")
    by_rank = {
        rank: {c: marks[c][marks["rank"] == rank].to_numpy() for c in marks.columns}
        for rank in chosen
    }
    if any(own["end_ns"][-1] <= own["start_ns"][0] for own in by_rank.values()):
        return Unavailable("its steps cover no time")
    return Sample(by_rank, notes)


def _stalls(run: Run, marks: pd.DataFrame, ranks: list[Rank]) -> list[int]:
    """Profiled steps unlike all that were timed, unless a pause of the program explains them."""
    timings = run.steps.timings
    timed_ns = timings["duration_ns"][timings["phase"] == "timed"]
    if not len(timed_ns) or not len(marks):
        return []
    length_ns = (marks["end_ns"] - marks["start_ns"]).groupby(marks["step"]).median()
    stalls = set(length_ns.index[length_ns > _STALL * max(timed_ns.max(), length_ns.median())])
    for trace in traces(ranks if stalls else []):
        own = marks[(marks["rank"] == trace.rank.number) & marks["step"].isin(stalls)]
        pauses = during(trace.events.load((Kind.INPUT, *FROM_CAPTURE)))
        starts, ends = own["start_ns"].to_numpy(), own["end_ns"].to_numpy()
        stalls -= set(own["step"][pauses.length_within(starts, ends) > (ends - starts) / 4])
    return sorted(stalls)


def _common_steps(marks: pd.DataFrame) -> list[int]:
    """Find the longest series of steps that every rank has within one profiling window."""
    marks = marks.drop_duplicates(["rank", "step"]).sort_values(["rank", "step"])
    follows = (marks["step"].diff() == 1) & (marks["window"].diff() == 0)
    by_step = marks.assign(follows=follows & (marks["rank"].diff() == 0)).groupby("step")["follows"]
    joined = by_step.all()[by_step.size() == marks["rank"].nunique()]
    series = (~joined | (joined.index.to_series().diff() != 1)).cumsum()
    return series.index[series == series.mode()[0]].tolist() if len(series) else []


def _typical_series(marks: pd.DataFrame, steps: list[int], count: int) -> list[int]:
    """Return the `count` successive steps whose pace is nearest to that of all `steps`.

    The time between two steps counts, since a loader may run there. The first step bears the
    profiler's start, and is left out.
    """
    edges_ns = marks[["start_ns", "end_ns"]].sub(
        marks.groupby("rank")["start_ns"].transform("min"), axis=0
    )
    starts_ns, ends_ns = edges_ns.groupby(marks["step"]).mean().loc[steps].to_numpy().T
    usual_ns = (ends_ns[-1] - ends_ns[0]) / (len(steps) - 1)
    paces_ns = (ends_ns[count:] - starts_ns[1 : len(steps) - count + 1]) / count
    first = 1 + int(np.abs(paces_ns - usual_ns).argmin())
    return steps[first : first + count]


def _telling_ranks(run: Run, ranks: list[Rank], count: int) -> list[int]:
    """Suspect the ranks that spend least time in collectives, which needs no common clock."""
    inside_ns = run.collectives.calls.groupby("rank")["inside_ns"].sum()
    suspects = inside_ns.filter([rank.number for rank in ranks]).nsmallest((count - 1) // 2)
    return [rank.number for rank in run.sample_of(ranks, count, suspects.index)]


def _whole(trace: RankTrace) -> Columns:
    """Mark the first window of a trace without steps as one step.

    With a device, leave out what precedes the first launch or collective, and follows the last.
    """
    rows = trace.events.load(KINDS, "correlation")
    rows = rows[rows["window"] == rows["window"].min(initial=len(trace.events.parts))]
    start_ns, end_ns = (rows["start_ns"].min(), rows["end_ns"].max()) if len(rows) else (0, 0)
    on_device = is_among(rows["kind"], DEVICE_WORK)
    if on_device.any() and not on_device.all():
        work, spans = rows[on_device], rows[rows["kind"] == Kind.COMM_SPAN]
        launched_ns = launch_times(work, rows[is_among(rows["kind"], RUNTIME_CALLS)])
        start_ns = max(start_ns, np.append(launched_ns, spans["start_ns"]).min())
        done_ns = np.append(work["end_ns"], spans["end_ns"]).max()
        end_ns = min(rows["end_ns"][~on_device].max(), done_ns)
    return {
        "step": np.array([NONE]),
        "start_ns": np.array([start_ns]),
        "end_ns": np.array([end_ns]),
    }
