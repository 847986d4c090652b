"""The roles that a program gave its process groups, by their names or by what it asked of torch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from rankscope._pipeline.store.context import Context
from rankscope._pipeline.store.handover import GroupInfo
from rankscope._pipeline.store.schema import MAX_RANKS, CommCall, Role, StatedGroup

# DeviceMesh describes a group as `mesh_` and its dimension. The long names are Megatron's.
_NAMES: dict[Role, str] = {
    "data": r"d?dp|data|batch|(dp_)?replicas?|(dp_)?replicate|dp_cp|expert_data"
    r"|((intra|inter)_partial_)?(expert_)?data_parallel(_with_cp)?",
    "shard": r"e?fsdp|shard(ing)?|dp_shard(_cp|_mod_ep)?|zero",
    "tensor": r"e?tp|tensor|(expert_)?tensor(_model)?_parallel",
    "pipeline": r"pp|pipe|stages?|pipeline((_model)?_parallel)?",
    "context": r"cp|ring|ulysses|(hierarchical_)?context(_parallel)?",
    "expert": r"ep|experts?|expert(_model)?_parallel",
}
_ASKED: dict[str, Role] = {"ddp": "data", "replicate": "data"}
_ASKED |= {role: role for role in ("shard", "tensor", "pipeline", "context")}


@lru_cache(maxsize=256)
def role_named(description: str) -> Role | None:
    plain = re.sub("^mesh_|_groups?|_gloo$", "", description.lower())
    return next((role for role, names in _NAMES.items() if re.fullmatch(names, plain)), None)


def ranks_in(members: str, ranks: int) -> tuple[int, ...]:
    """Read members as capture writes them: see `Exchange.members`."""
    if even := re.fullmatch(r"(\d{1,9}):(\d{1,9}):([1-9]\d{0,8})", members):
        return tuple(range(ranks)[int(even[1]) : int(even[2]) : int(even[3])])
    return tuple(map(int, re.findall(r"\d{1,9}", members))) or tuple(range(ranks))


def ranks_listed(members: str | None) -> tuple[int, ...]:
    """Read members as traces give them: `0-3,8`, `[0, 8]`, or cut short as `[0, 2, ..., 98]`."""
    found: list[int] = []
    for cut, first, last in re.findall(r"(\.\.\., *)?(\d{1,9})(?:-(\d{1,9}))?", members or ""):
        if max(int(first), int(last or 0), len(found)) > MAX_RANKS:
            return ()
        if not cut:
            found += range(int(first), int(last or first) + 1)
            continue
        stride = found[1] - found[0] if found[1:] else 0
        even = list(range(found[0], int(first) + 1, stride)) if stride > 0 else [-1]
        if even[: len(found)] != found or even[-1] != int(first):
            return ()
        found = even
    return tuple(found)


def stated_groups(
    facts: Mapping[int, Context],
    listed: Sequence[GroupInfo],
    calls: Mapping[int, list[CommCall]],
    ranks: int,
) -> list[StatedGroup]:
    """List each group of several ranks that has a role, from capture's facts and the traces."""
    named: set[tuple[Role, str | None, str]]
    named = {(group.role, group.name, group.members) for group in listed if group.role}
    named |= {(c.role, c.group, c.members or "") for own in calls.values() for c in own if c.role}
    found = {StatedGroup(role, ranks_listed(text), "name", name) for role, name, text in named}
    found.update(_of_capture(facts, ranks))
    kept = (group for group in found if len(group.members) > 1)
    return sorted(kept, key=lambda group: (group.members, group.role, group.basis, str(group.name)))


def _of_capture(facts: Mapping[int, Context], ranks: int) -> Iterator[StatedGroup]:
    for description, members in {pair for own in facts.values() for pair in own.group_names}:
        if role := role_named(description):
            yield StatedGroup(role, ranks_in(members, ranks), "name")
    for op, members in {(one.op, one.members) for own in facts.values() for one in own.exchanges}:
        if op in _ASKED:
            yield StatedGroup(_ASKED[op], ranks_in(members, ranks), "torch")
