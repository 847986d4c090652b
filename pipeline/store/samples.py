"""Counts the samples in a step over all ranks, each once however many ranks work on it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from rankscope._pipeline.store.collectives.match import Collective
from rankscope._pipeline.store.operations import POINT_TO_POINT
from rankscope._pipeline.store.plans import RankParts
from rankscope._pipeline.store.replicas import VARIABLE, Sharing, sharing_of
from rankscope._pipeline.store.schema import Note, RunInfo

UNKNOWN_SHARING = "samples_shared"
"""The code of the note that says why the replicas are unknown."""


def counted_once(counts: Mapping[int, float], replicas: Mapping[int, int]) -> float | None:
    """Sum the ranks' samples by replica. Each replica needs a count, and its counts must agree."""
    by_replica: dict[int, list[float]] = defaultdict(list)
    for rank, replica in replicas.items():
        by_replica[replica] += [counts[rank]] if rank in counts else []
    found = list(by_replica.values())
    if not found or not all(
        own and math.isclose(min(own), max(own), rel_tol=0.05) for own in found
    ):
        return None
    return sum(own[0] for own in found)


def declared_once(
    declared: int | None, mode: str | None, counts: Mapping[int, float], replicas: Mapping[int, int]
) -> float | None:
    """Correct a run's `samples_per_step`, which assumes that no ranks share samples."""
    if not declared or not replicas:
        return None if mode == "weak" else declared
    # Under strong scaling, `{batch_size}` in the command gives each rank its share of the total.
    was_divided = len(counts) == len(replicas) and math.isclose(sum(counts.values()), declared)
    if mode == "weak" or was_divided:
        return declared * len(set(replicas.values())) / len(replicas)
    return declared


def sharing_in(ranks: list[RankParts], size: int | None, collectives: list[Collective]) -> Sharing:
    captures = {rank.number: rank.capture for rank in ranks if rank.capture}
    if not captures:
        return Sharing({rank.number: rank.number for rank in ranks})
    size = max(size or 0, max(captures) + 1)
    # The marker's samples are the script's own word, and a solver's ranks also send and receive.
    is_marked = any(capture.step_source == "marker" for capture in captures.values())
    in_groups = not is_marked and any(
        c.op in (*POINT_TO_POINT, "send_recv") or 1 < (c.size or 0) < size for c in collectives
    )
    facts = {rank.number: rank.context for rank in ranks if rank.capture}
    return sharing_of(facts, size, in_groups)


def doubts_on_samples(info: RunInfo, ranks: list[RankParts], sharing: Sharing) -> Iterator[Note]:
    if sharing.doubt:
        if not declared_once(info.samples_per_step, info.mode, {}, {}):
            yield Note(UNKNOWN_SHARING, unknown_sharing(sharing.doubt))
        return
    timed = {
        rank.number: [t.samples for t in rank.capture.timings if t.phase == "timed" and t.samples]
        for rank in ranks
        if rank.capture
    }
    counts = {rank: max(own) for rank, own in timed.items() if own}
    measured = counted_once(counts, sharing.replicas)
    declared = declared_once(info.samples_per_step, info.mode, counts, sharing.replicas)
    if measured and declared and measured != declared:
        message = (
            f"the campaign declares {declared:,.0f} samples per step, which scaling "
            f"uses, but {measured:,.0f} were seen to reach the model"
        )
        yield Note("samples_differ", message)


def unknown_sharing(doubt: str) -> str:
    return (
        f"it is unknown how many ranks work on each sample, because {doubt}. Set {VARIABLE} to "
        "that number (1 if every rank has its own samples), and run it again"
    )
