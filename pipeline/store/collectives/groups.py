"""Gives a process group to the calls whose events name none."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rankscope._pipeline.store.handover import GroupInfo
from rankscope._pipeline.store.operations import POINT_TO_POINT
from rankscope._pipeline.store.roles import ranks_listed
from rankscope._pipeline.store.schema import HOROVOD_GROUP, CommCall

ASSUMED = "default"
"""All ranks, where the trace leaves open that there were smaller groups."""

_WORKERS_PER_GROUP = 2


def with_groups(
    calls: list[CommCall],
    rank: int,
    world_size: int | None,
    groups: Sequence[GroupInfo],
    gloo_threads: Sequence[int],
    peers: Sequence[tuple[int, int]] = (),
) -> list[CommCall]:
    """Give one rank's calls their groups. A call whose group is unknown matches nothing."""
    in_job = _ranks_of_peers(calls, rank, groups, peers)
    used = sorted({call.thread for call in calls if call.thread is not None})
    by_thread = _gloo_groups(sorted(gloo_threads), groups) or _gloo_groups(used, groups)
    by_thread = by_thread or _groups_of_a_mesh(calls, used, groups)
    only_world = all(group.size in (1, world_size) for group in groups)
    world = next((group for group in groups if group.size == world_size), None)

    def completed(call: CommCall) -> CommCall:
        knows_peer = call.peer is not None and (call.tag is not None or call.group_rank is not None)
        if call.op in POINT_TO_POINT and not knows_peer:
            # gloo numbers the peer within the group, NCCL within the job.
            peer = call.peer if call.on_device or only_world else in_job.get(call.peer)
            call = replace(call, peer=1 - rank if world_size == 2 else peer, group_rank=None)
        if call.group is not None:
            return replace(call, group_size=world_size) if call.group == HOROVOD_GROUP else call
        # Groups of the same ranks are one sequence: a rank that issued their collectives in
        # another order than its peers would deadlock.
        group = world if only_world else None
        if call.thread in by_thread and not (group and by_thread[call.thread].size == group.size):
            group = by_thread[call.thread]
        if group is not None:
            return replace(call, group=group.name, members=group.members, group_size=group.size)
        if not groups or (call.thread is not None and len(used) <= _WORKERS_PER_GROUP):
            return replace(call, group=ASSUMED, group_size=world_size)
        return call

    return list(map(completed, calls))


def with_seen_sizes(calls: Mapping[int, list[CommCall]]) -> Mapping[int, list[CommCall]]:
    """Size each group by the ranks that use it, since NCCL names no size. Needs all ranks."""
    users: dict[str | None, set[int]] = defaultdict(set)
    for rank, own in calls.items():
        for group in {call.group for call in own if call.on_device and call.group_size is None}:
            users[group].add(rank)
    sizes = {group: len(ranks) for group, ranks in users.items() if group and len(ranks) > 1}
    if not sizes:
        return calls
    return {
        rank: [
            replace(call, group_size=sizes[call.group]) if call.group in sizes else call
            for call in own
        ]
        for rank, own in calls.items()
    }


def with_job_peers(calls: Mapping[int, list[CommCall]]) -> Mapping[int, list[CommCall]]:
    """Give peers that are numbered within their group their rank in the job, or None."""
    ranks = {
        (call.group, call.group_rank): rank
        for rank, own in calls.items()
        for call in own
        if call.group_rank is not None
    }
    if not ranks:
        return calls
    return {
        rank: [
            call
            if call.group_rank is None or call.peer is None
            else replace(call, peer=ranks.get((call.group, call.peer)))
            for call in own
        ]
        for rank, own in calls.items()
    }


def _ranks_of_peers(
    calls: list[CommCall], rank: int, groups: Sequence[GroupInfo], peers: Sequence[tuple[int, int]]
) -> dict[int | None, int]:
    """Map gloo's numbers of peers to ranks: as capture saw them, or by the rank's one pipeline."""
    pipelines = {group.members for group in groups if group.role == "pipeline"}
    if not peers and len(pipelines) == 1:
        others = [pair for pair in enumerate(ranks_listed(pipelines.pop())) if pair[1] != rank]
        used = {call.peer for call in calls if call.op in POINT_TO_POINT} - {None}
        peers = others if used <= dict(others).keys() else []
    meanings = Counter(number for number, _ in peers)
    return {number: peer for number, peer in peers if meanings[number] == 1}


def _gloo_groups(threads: list[int], groups: Sequence[GroupInfo]) -> dict[int | None, GroupInfo]:
    """Map gloo's threads to groups. It starts two for each group, so their ids rise in pairs."""
    gloo = [group for group in groups if group.uses_gloo]
    # With any of them idle, and so not in the trace, there is no telling whose the others are.
    if len(threads) != _WORKERS_PER_GROUP * len(gloo):
        return {}
    return {thread: gloo[at // _WORKERS_PER_GROUP] for at, thread in enumerate(threads)}


def _groups_of_a_mesh(
    calls: list[CommCall], threads: list[int], groups: Sequence[GroupInfo]
) -> dict[int | None, GroupInfo]:
    """Map threads to named groups. Those of all ranks may be idle, and sends need no worker."""
    others = [group for group in groups[1:] if group.size > 1]
    if not others or not all(group.role for group in others):
        return {}
    work = defaultdict(set)
    for call in calls:
        work[call.thread].add((call.op, call.payload))
    # The two workers of a group take turns, so they have some kind of collective in common.
    if not all(
        work[one] & work[two] for one, two in zip(threads[::2], threads[1::2], strict=False)
    ):
        return {}
    busy = [group for group in others if group.role != "pipeline"]
    found = _gloo_groups(threads, busy)
    return found if found or busy != others else _gloo_groups(threads, [groups[0], *busy])
