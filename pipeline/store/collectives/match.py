"""Gathers all ranks' calls into collectives, one process group at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rankscope._base.wording import counted
from rankscope._pipeline.store.collectives.anchor import CallSequence
from rankscope._pipeline.store.collectives.groups import ASSUMED, with_job_peers, with_seen_sizes
from rankscope._pipeline.store.collectives.pairs import BASES, pair_calls
from rankscope._pipeline.store.operations import POINT_TO_POINT, UNKNOWN
from rankscope._pipeline.store.schema import CommCall, Note

_ROUNDS = 3
"""Each round pairs every rank with one reference. The next takes the calls that it lacked."""
_UNMATCHABLE = ("send_recv",)
"""A batch of sends and receives does not say who took part."""


@dataclass
class Collective:
    group: str | None
    size: int | None
    calls: dict[int, CommCall]
    basis: str | None = None
    """The weakest of `BASES` among its pairs; None while it has one call."""

    @property
    def op(self) -> str:
        ops = sorted({call.op for call in self.calls.values()} - {UNKNOWN})
        return ops[-1] if ops else UNKNOWN

    @property
    def bytes(self) -> int | None:
        """The size of the whole buffer, as nccl-tests counts it."""
        known = [call.payload for call in self.calls.values() if call.payload is not None]
        if not known or self.op == "barrier":
            return None
        if self.op not in ("all_gather", "gather"):
            return max(known)
        if len(known) == self.size:
            return sum(known)
        return max(known) * self.size if self.size else None


def match(
    calls: Mapping[int, list[CommCall]], clocks: Mapping[int, int], world_size: int | None = None
) -> tuple[list[Collective], list[Note]]:
    """Return the collectives, and notes. Ranks that share a clock are equal in `clocks`."""
    calls = with_job_peers(with_seen_sizes(calls) if len(calls) == world_size else calls)
    channels: dict[tuple[object, ...], dict[int, list[CommCall]]] = defaultdict(dict)
    collectives = []
    for rank, own in calls.items():
        for call in own:
            if channel := _channel(rank, call):
                channels[channel].setdefault(rank, []).append(call)
            else:
                collectives.append(_alone(rank, call, _label(call)))
    shared_names = _names_of_several_groups(channels)
    for by_rank in channels.values():
        rank, (call, *_) = next(iter(by_rank.items()))
        label = f"{call.group} {call.members}" if call.group in shared_names else call.group
        if call.op in POINT_TO_POINT:
            label = "{}->{}".format(*_ends(rank, call))
        found = list(_match_channel(by_rank, clocks, label))
        all_there = len(by_rank) == call.group_size
        if call.group == ASSUMED and all_there and not _is_one_group(found, by_rank):
            found = [_unknown_group(rank, c) for rank, own in by_rank.items() for c in own]
        collectives += found
    return collectives, _notes(collectives, len(calls))


def _channel(rank: int, call: CommCall) -> tuple[object, ...] | None:
    if call.op in POINT_TO_POINT:
        return None if call.peer is None else ("pair", (call.group, call.tag), *_ends(rank, call))
    if call.group is None or call.op in _UNMATCHABLE or call.group_size == 1:
        return None
    return ("group", call.group, call.members, call.on_device)


def _ends(rank: int, call: CommCall) -> tuple[int | None, int | None]:
    return (rank, call.peer) if call.op == "send" else (call.peer, rank)


def _label(call: CommCall) -> str | None:
    return None if call.op in POINT_TO_POINT else call.group


def _names_of_several_groups(channels: Mapping[tuple[object, ...], object]) -> set[object]:
    members = defaultdict(set)
    for kind, name, ranks, _ in channels:
        if kind == "group":
            members[name].add(ranks)
    return {name for name, different in members.items() if len(different) > 1}


def _alone(rank: int, call: CommCall, label: str | None) -> Collective:
    size = 2 if call.op in POINT_TO_POINT else call.group_size
    return Collective(label, None if call.op in _UNMATCHABLE else size, {rank: call})


def _unknown_group(rank: int, call: CommCall) -> Collective:
    return Collective(None, 2 if call.op in POINT_TO_POINT else None, {rank: call})


def _match_channel(
    by_rank: dict[int, list[CommCall]], clocks: Mapping[int, int], label: str | None
) -> Iterator[Collective]:
    left = dict(by_rank)
    for _ in range(_ROUNDS):
        if len(left) < 2:
            break
        reference = max(left, key=lambda rank: (len(left[rank]), -rank))
        timeline = CallSequence(left.pop(reference))
        found = [_alone(reference, call, label) for call in timeline.calls]
        for rank, own in list(left.items()):
            pairs, basis = pair_calls(
                timeline, CallSequence(own), clocks[rank] == clocks[reference]
            )
            for at, mine in pairs:
                found[at].calls[rank] = own[mine]
                found[at].basis = max(basis, found[at].basis or basis, key=BASES.index)
            taken = {mine for _, mine in pairs}
            left[rank] = [call for at, call in enumerate(own) if at not in taken]
        left = {rank: own for rank, own in left.items() if own}
        yield from found
    for rank, own in left.items():
        yield from (_alone(rank, call, label) for call in own)


def _is_one_group(found: list[Collective], by_rank: dict[int, list[CommCall]]) -> bool:
    """Return whether calls are of one group. Those of several fail to match in between."""
    whole = [c for c in found if len(c.calls) == len(by_rank)]
    if not whole:
        return False
    rank = next(iter(by_rank))
    times = [collective.calls[rank].issue_ns for collective in whole]
    first, last = min(times), max(times)
    between = sum(first <= call.issue_ns <= last for call in by_rank[rank])
    return between - len(whole) <= max(1, between // 5)


def _notes(collectives: list[Collective], ranks_with_calls: int) -> list[Note]:
    ungrouped = sum(c.size is None or c.group is None for c in collectives)
    partial = sum(c.group is not None and len(c.calls) < (c.size or 0) for c in collectives)
    assumed = [c for c in collectives if c.group == ASSUMED and (c.size or 0) > 1]
    counts = (
        (
            "unmatched_collectives",
            "warning" if ranks_with_calls > 1 else "info",
            ungrouped,
            "the traces do not show which ranks took part in {}, "
            "so waiting in them is counted as transfer",
        ),
        (
            "incomplete_collectives",
            "warning",
            partial,
            "{} could not be found on every rank of the group: there, waiting cannot be told "
            "from transfer and is counted as transfer",
        ),
        (
            "matched_by_order",
            "warning",
            sum(c.basis == "order" for c in collectives),
            "{} matched across ranks by order alone, assuming that the windows start together",
        ),
        (
            "matched_by_overlap",
            "warning",
            sum(c.basis == "overlap" for c in collectives),
            "{} matched across ranks by time alone, assuming that clocks agree to within a step",
        ),
        (
            "step_numbers_differ",
            "warning",
            sum(len({c.step for c in one.calls.values()} - {None}) > 1 for one in collectives),
            "{} matched across ranks lie in differently numbered steps: either the profilers "
            "started in different steps, or clocks are off by a whole step",
        ),
        (
            "matched_by_step",
            "info",
            sum(c.basis == "step" for c in collectives),
            "{} matched across ranks by order, assuming that all ranks number their steps alike",
        ),
        (
            "assumed_group",
            "info" if all(c.basis in (None, "clock", "timing") for c in assumed) else "warning",
            len(assumed),
            "the traces name no process group for {}, which are taken to span all ranks",
        ),
    )
    return [
        Note(code, message.format(counted(count, "collective")), count, level=level)  # type: ignore[arg-type]
        for code, level, count, message in counts
        if count
    ]
