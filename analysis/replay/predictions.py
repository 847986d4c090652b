"""The usual changes, each with its predicted step or the reason why there is none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from rankscope._analysis.kernels.hardware.families import kernel_family, operator_family
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay import changes
from rankscope._analysis.replay.changes import Change
from rankscope._analysis.replay.lateness.noise import FEWEST_STEPS
from rankscope._analysis.replay.pipelines.bubble import bubble_of
from rankscope._analysis.replay.pipelines.replay import PipelineReplay
from rankscope._analysis.replay.run_replay import Replay
from rankscope._base.wording import named_ranks, percent

_ROUGH = 1.15
_MOST_FAMILIES, _SMALLEST_FAMILY = 3, 0.1


@dataclass(frozen=True)
class Question:
    links: float = 2.0
    """How many times faster the links become."""
    kernels: float = 2.0
    families: Sequence[str] = ()
    """The families of kernels to speed up, by default the largest."""


def predictions(run: Run, replay: Replay, question: Question) -> Iterator[dict[str, Any]]:
    """Yield the rows of `what_if`, without the columns that all of a run's rows share."""
    graph = replay.graph
    has_peers = (run.info.ranks or 1) > 1 or run.collectives.unsplit_share > 0
    is_silent = has_peers and not graph.where("activity", "transfer").any()
    unlinked = "No collective was recorded." if is_silent else None
    is_alone = has_peers and len(graph.bounds) == 1
    unfed = None if graph.where("activity", "input").any() else "No wait for input was seen."

    row = partial(_row, run, replay)
    yield {"change": "none", "step_us": replay.step_us(), "note": _caveats(replay) or None}
    yield row(changes.no_straggler(), "Only one rank was traced." if is_alone else unlinked)
    yield row(changes.input_hidden(), unfed)
    yield row(changes.links_faster(question.links), unlinked) | {"factor": question.links}
    work = family_work(replay)
    present = ", ".join(sorted(set(work["family"].dropna()))) or "none"
    for family in question.families or _largest(work):
        names = work.index[work["family"] == family]
        absent = None if len(names) else f"No such work. Families in this run: {present}."
        change = changes.kernels_faster(names.tolist(), question.kernels)
        yield row(change, absent) | {"family": family, "factor": question.kernels}
    yield row(changes.perfect_overlap(), unlinked)
    yield row(changes.ideal_network(), unlinked)


def of_pipelines(run: Run, replay: PipelineReplay) -> Iterator[dict[str, Any]]:
    """Yield the rows that the replay of pipelines answers, each with its `saving_share`."""
    bubble = bubble_of(replay, run.layout.schedule)
    savings = {
        "no_straggler": replay.saving(replay.program, replay.level),
        "stages_balanced": replay.balance_share(),
        "all_work_even": replay.all_even_share(),
        "micro_batches_doubled": bubble.saving(2),
    }
    for change, share in savings.items():
        yield {"change": change, "saving_share": share, "upper_bound": False}


def _caveats(replay: Replay) -> str:
    notes = list(replay.notes)
    if not 1 / _ROUGH < replay.stretch < _ROUGH:
        notes.append(
            f"Profiled steps differ from timed ones by more than the profiler explains, so all "
            f"times are multiplied by {replay.stretch:.2f}, and savings are rough."
        )
    return " ".join(notes)


def family_work(replay: Replay) -> pd.DataFrame:
    """Give `own_ns` and `family` by the name of a kernel, or without a device of an operator."""
    nodes = replay.graph.nodes
    computing = nodes[nodes["activity"] == "compute"]
    family = kernel_family if nodes["on_device"].any() else operator_family
    work = computing.groupby("name", observed=True)[["own_ns"]].sum()
    return work.assign(family=pd.Series([family(name) for name in work.index], work.index, object))


def _largest(work: pd.DataFrame) -> list[str]:
    sizes = work.groupby("family")["own_ns"].sum().drop("communication", errors="ignore")
    sizes = sizes.nlargest(_MOST_FAMILIES)
    large = sizes.index[sizes >= _SMALLEST_FAMILY * work["own_ns"].sum()]
    return large.tolist() or sizes.index[:1].tolist()


def _row(run: Run, replay: Replay, change: Change, obstacle: str | None) -> dict[str, Any]:
    if not replay.is_sound:
        obstacle = f"The unchanged replay is {percent(abs(replay.error_share))} off."
    if obstacle:
        return {"change": change.name, "note": obstacle}
    notes, is_bound = [], False
    if run.collectives.hold_waiting:
        is_bound = change.alters_transfers
        notes.append(
            "At most: waiting for unseen ranks counts as transfer."
            if is_bound
            else "Waiting for unseen ranks stays as it was."
        )
    elif change.name == "links_faster" and replay.graph.nodes["name"].str.match("horovod:").any():
        is_bound = True
        notes.append("At most: Horovod's cycle time and negotiation count as transfer.")
    if replay.hides_work and not is_bound:
        is_bound = True
        notes.append("At most: Python between an asynchronous call and its wait counts as waiting.")
    if replay.starved_ranks and change.name not in ("input_hidden", "no_straggler"):
        notes.append(f"The loader's workers set the pace on {named_ranks(replay.starved_ranks)}.")
    step_us = replay.step_us(change)
    if change.name == "input_hidden":
        # Ranks that began the window early would otherwise gain for the step before it too.
        step_us = max(step_us, replay.step_us() - replay.longest_us("input") * replay.stretch)
    if change.name == "no_straggler":
        # Among like ranks, levelling only moves noise about, which can cost a little.
        step_us = min(step_us, replay.step_us())
        if len(replay.graph.bounds) > 1 and len(replay.graph.steps) < FEWEST_STEPS:
            notes.append("With so few steps, the differences between ranks may be chance.")
    return {
        "change": change.name,
        "step_us": step_us,
        "upper_bound": is_bound,
        "note": " ".join(notes) or None,
    }
