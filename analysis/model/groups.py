"""The process groups of a run. What the program states of a role counts before the traffic."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from rankscope._analysis.model import traffic
from rankscope._analysis.model.collectives import REDUCTIONS, with_payload
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.pipelines import ENDS, ends_of, is_a_chain
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._base.disjoint import DisjointSets
from rankscope._pipeline.store.collectives.groups import ASSUMED
from rankscope._pipeline.store.roles import ranks_listed
from rankscope._pipeline.store.schema import Role, StatedGroup

if TYPE_CHECKING:
    from rankscope._analysis.model.run import Run

SPLIT_THE_MODEL: tuple[Role, ...] = ("tensor", "pipeline")

_FITS: dict[str, tuple[Role, ...]] = {
    "sends": ("pipeline", "context"),
    "all_to_all": ("expert", "context", "tensor"),
    "others": ("tensor", "shard", "data", "context", "expert", "pipeline"),
}
"""The roles that each kind of traffic can serve. Of several on the same ranks, the first counts."""


@dataclass(frozen=True)
class ProcessGroup:
    """A group in one role. One that serves two, as the group of all ranks may, is listed twice."""

    name: str | None
    """The group's name, or None if that is unknown."""
    size: int | None
    members: frozenset[int]
    """Its ranks, as far as they are known."""
    role: Role
    nodes: int | None = None
    collectives: tuple[int, ...] = ()
    """Its rows of `Collectives.table`."""
    basis: str | None = None
    """What shows the role: `torch`, `name` or `traffic`."""
    carries: frozenset[str] = frozenset()
    """Its operations, other than those on a loss or a flag."""
    early: frozenset[int] = frozenset()
    """For a group that shards, its rows that precede their step's first backward pass."""
    in_backward: frozenset[int] = frozenset()
    """And those that a backward pass asks for."""


@dataclass(frozen=True)
class _Channel:
    """One kind of a group's traffic."""

    group: ProcessGroup
    kind: str
    rank: int
    """The lowest of its ranks that has a trace."""
    stated: StatedGroup | None


@per_run()
def _channels(run: Run) -> list[_Channel]:
    if not len(run.collectives.columns["op"]):
        return []
    table, calls = run.collectives.in_steps, run.collectives.calls
    listed = pd.Series(run.collectives.columns.get("members"), run.collectives.table.index, object)
    is_send = table["op"].isin(traffic.SENDS)
    table = table.assign(
        members=listed,
        carried=with_payload(table)["op"].reindex(table.index, fill_value=""),
        kind=table["op"].where(table["op"] == "all_to_all", "others").mask(is_send, "sends"),
    )
    by_key = table.groupby(["kind", "group", "group_size", "members"], dropna=False, sort=False)
    seen = calls["rank"].groupby(calls["collective"].map(by_key.ngroup())).unique()
    stated, found = defaultdict(list), []
    for one in run.info.groups:
        for rank in one.members:
            stated[rank].append(one)
    pieces = [
        (str(kind), _group(run, str(kind), key, own, set(ranks.tolist())), int(ranks.min()))
        for ((kind, *key), own), ranks in zip(by_key, seen, strict=True)
    ]
    for kind, group, rank in _with_sends_joined(run, pieces, stated):
        found.append(_Channel(group, kind, rank, _stated(group, kind, stated[rank])))
    return found


def _group(run: Run, kind: str, key: list[Any], own: pd.DataFrame, seen: set[int]) -> ProcessGroup:
    name, size, text = (None if pd.isna(value) else value for value in key)
    members, size = seen | set(ranks_listed(text)), size and int(size)
    if kind == "sends":
        pair = set(map(int, ends.groups())) if (ends := ENDS.match(name or "")) else set()
        # Sends within the group of all ranks say nothing of who else is in their chain.
        is_open = len(members) == run.size and (pair or _has_smaller_groups(run))
        members, name, size = pair | (seen if is_open else members), None if pair else name, None
    elif size == run.size:
        members = set(range(run.size))
    carries = frozenset(own["carried"]) - {"barrier", ""}
    return ProcessGroup(
        name, size, frozenset(members), "unknown", None, tuple(own.index), None, carries
    )


def _has_smaller_groups(run: Run) -> bool:
    table = with_payload(run.collectives.in_steps)
    return bool((table["group_size"][~table["op"].isin(traffic.SENDS)] < run.size).any())


def _with_sends_joined(
    run: Run, pieces: list[tuple[str, ProcessGroup, int]], stated: dict[int, list[StatedGroup]]
) -> Iterator[tuple[str, ProcessGroup, int]]:
    """Join sends by the stated group that holds them, or else by the ranks that they link."""
    joined, loose = defaultdict(list), []
    for kind, group, rank in pieces:
        if kind != "sends":
            yield kind, group, rank
            continue
        around = [one for one in stated[rank] if one.role in _FITS[kind]]
        around = [one for one in around if group.members <= set(one.members)]
        if len(holders := {one.members for one in around}) == 1:
            joined[frozenset(holders.pop())].append((group, rank))
        else:
            loose.append((group, rank))
    linked = DisjointSets(group.members for group, _ in loose)
    sets = {lowest: frozenset(ranks) for lowest, ranks in linked.sets().items()}
    for group, rank in loose:
        joined[sets[linked.lowest(rank)]].append((group, rank))
    for members, own in joined.items():
        is_known = len(members) > 1 and all(len(g.members) > 1 or g.name for g, _ in own)
        is_known = is_known or any(members == set(one.members) for one in stated[min(members)])
        whole = _merged([group for group, _ in own])
        size = len(members) if is_known else None
        yield "sends", replace(whole, members=members, size=size), min(rank for _, rank in own)


def _stated(group: ProcessGroup, kind: str, of_rank: list[StatedGroup]) -> StatedGroup | None:
    fits = [one for one in of_rank if one.role in _FITS[kind]]
    fits = [one for one in fits if len(one.members) == len(group.members)]
    fits = [one for one in fits if group.members.issuperset(one.members)]

    def preference(one: StatedGroup) -> tuple[bool, bool, bool, int]:
        # Experts and sequences are often split among the very ranks that shard the parameters.
        is_own = one.name is not None and one.name == group.name
        is_apart = is_own and one.role in ("context", "expert")
        return not is_apart, one.basis != "torch", not is_own, _FITS[kind].index(one.role)

    return min(fits, key=preference, default=None)


def kinds_of_traffic(run: Run) -> Counter[int]:
    """Bound the number of groups in which each rank communicates, without a scan."""
    return Counter(rank for channel in _channels(run) for rank in channel.group.members)


def _ranks_to_read(run: Run) -> list[Rank]:
    unsure = (
        c
        for c in _channels(run)
        if not c.stated or c.stated.role == "shard" or _may_shard(c.stated)
    )
    return [run.rank(number) for number in sorted({c.rank for c in unsure if c.group.carries})]


def _may_shard(stated: StatedGroup) -> bool:
    """FSDP is often given a dimension that is called `dp`."""
    return (stated.role, stated.basis) == ("data", "name")


@scan(_ranks_to_read, given=lambda run, _: "all_to_all" in run.collectives.columns["op"])
def _signs(trace: RankTrace, has_all_to_all: bool) -> pd.DataFrame:
    return traffic.signs_of(trace, has_all_to_all)


@per_run(_signs)
def groups_of(run: Run) -> list[ProcessGroup]:
    channels, signs = _channels(run), _signs(run)
    table, calls = with_payload(run.collectives.in_steps), run.collectives.calls
    by_rank = {
        rank: own.join(signs[int(str(rank))], on="start_ns", how="inner")
        .set_index("collective")
        .join(table, how="inner")
        for rank, own in calls[calls["rank"].isin(signs)].groupby("rank")
    }
    judged = [
        _with_passes(_judged(run, channel, by_rank.get(channel.rank)), by_rank.get(channel.rank))
        for channel in channels
    ]
    alike = defaultdict(list)
    for group in [*_with_neighbours_weighed(judged), *_without_traffic(run, judged)]:
        is_chain = group.role == "pipeline"
        alike[None if is_chain else group.name, group.members, group.role].append(group)
    return [replace(one := _merged(own), nodes=_nodes(run, one)) for own in alike.values()]


def _judged(run: Run, channel: _Channel, of_rank: pd.DataFrame | None) -> ProcessGroup:
    group, stated = channel.group, channel.stated
    calls = None if of_rank is None else of_rank[of_rank.index.isin(group.collectives)]
    if stated:
        if calls is not None and _may_shard(stated) and traffic.shards_parameters(calls):
            return replace(group, role="shard", basis="traffic")
        return replace(group, role=stated.role, basis=stated.basis)
    if of_rank is None or calls is None or not len(calls) or not group.carries:
        return group
    if channel.kind == "sends":
        pairs = ends_of(run.collectives.table["group"][list(group.collectives)]).dropna()
        received = calls.index.isin(pairs.index[pairs["receiver"] == channel.rank])
        calls = calls.assign(op=calls["op"].mask(received, "recv"))
        is_chain = is_a_chain(pairs.drop_duplicates().itertuples(index=False, name=None))
        role = traffic.role_of_sends(run, calls) if is_chain else "unknown"
    elif channel.kind == "all_to_all":
        role = traffic.role_of_all_to_alls(calls)
    else:
        # Groups of all ranks are weighed together, since one of them may carry only metrics.
        of_all = of_rank[of_rank["group_size"].fillna(run.size) >= run.size]
        among = calls if group.size and group.size < run.size else of_all
        reduced_bytes = traffic.weight(among[among["op"].isin(REDUCTIONS)])
        role = traffic.role_of_collectives(run, calls, reduced_bytes)
    if role == "tensor" and group.name == ASSUMED and len(run.traced) < run.size:
        # That it has all ranks was assumed, which suits only data parallelism.
        traced = group.members.intersection(rank.number for rank in run.traced)
        group = replace(group, size=None, members=traced)
    elif not group.size and channel.kind == "others" and run.info.groups:
        return group  # It mixes the traffic of the stated groups.
    replicas = run.steps.replica_of if len(run.steps.timings) else {}
    if channel.kind == "sends" and len(set(map(replicas.get, group.members))) > 1:
        return group  # Capture saw that they have samples of their own.
    return replace(group, role=role, basis=None if role == "unknown" else "traffic")


def _with_passes(group: ProcessGroup, of_rank: pd.DataFrame | None) -> ProcessGroup:
    if group.role != "shard" or of_rank is None:
        return group
    own = of_rank[of_rank.index.isin(group.collectives)]
    early, in_backward = (frozenset(own.index[own[sign]]) for sign in ("early", "in_backward"))
    return replace(group, early=early, in_backward=in_backward)


def _with_neighbours_weighed(groups: list[ProcessGroup]) -> Iterator[ProcessGroup]:
    """Correct what one group's traffic suggests by the groups that share its ranks."""
    splitting = [group for group in groups if group.role in SPLIT_THE_MODEL and group.size]
    models, role_of = DisjointSets(g.members for g in splitting), {g.members: g for g in splitting}
    for group in groups:
        is_guess = group.basis == "traffic" and group.role == "data"
        is_vague = group.role == "unknown" and "all_to_all" not in group.carries
        if (is_guess or is_vague) and group.size and (twin := role_of.get(group.members)):
            yield replace(group, role=twin.role, basis=twin.basis)  # Logits, or a gradient's norm.
        elif (
            is_guess
            and group.size
            and len(set(map(models.lowest, group.members))) < len(group.members)
        ):
            # Parts of one model reduce a norm or a tied embedding, and not each other's gradients.
            yield replace(group, role="unknown", basis=None)
        else:
            yield group


def _without_traffic(run: Run, busy: list[ProcessGroup]) -> Iterator[ProcessGroup]:
    """Yield the stated groups that no trace shows. A name alone counts unless it is seen idle."""
    unplaced = (group.members for group in busy if not group.size or group.name == ASSUMED)
    traced = {rank.number for rank in run.traced}.difference(*unplaced)
    shown = {(group.members, group.role) for group in busy}
    asked = {one.members for one in run.info.groups if one.basis == "torch"}
    for one in run.info.groups:
        members = frozenset(one.members)
        is_only_sign = traced.isdisjoint(members) and one.members not in asked
        if (one.basis == "torch" or is_only_sign) and (members, one.role) not in shown:
            shown.add((members, one.role))
            yield ProcessGroup(one.name, len(members), members, one.role, basis=one.basis)


def _merged(groups: list[ProcessGroup]) -> ProcessGroup:
    names = {group.name for group in groups} - {None}
    return replace(
        groups[0],
        name=names.pop() if len(names) == 1 else None,
        collectives=tuple(sorted(row for group in groups for row in group.collectives)),
        carries=frozenset().union(*(group.carries for group in groups)),
    )


def _nodes(run: Run, group: ProcessGroup) -> int | None:
    if run.nodes and (run.nodes == 1 or group.size == run.size):
        return run.nodes
    hosts = {run.hosts.get(rank) for rank in group.members}
    return len(hosts) if len(group.members) == group.size and None not in hosts else None
