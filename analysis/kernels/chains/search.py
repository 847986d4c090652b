"""Finds the chains in one rank's trace, and bounds what fusing them would save."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rankscope._analysis.core.nesting import enclosing, follow
from rankscope._analysis.kernels.chains.catalogue import FREE, VIEWS
from rankscope._analysis.kernels.chains.connections import OperatorCall, wire, wire_products
from rankscope._analysis.kernels.chains.traffic import traffic_of
from rankscope._analysis.trace.names import by_name
from rankscope._analysis.trace.operator_tree import OperatorTree
from rankscope._analysis.trace.origins import Origin, origins
from rankscope._analysis.trace.phases import Phase
from rankscope._base.aten.chain import OperatorChain
from rankscope._base.aten.operators import OPERATORS
from rankscope._pipeline.store.schema import NONE, Array, Kind, is_among

_LEAST_IN_MODULE = 3
_BREAKS = (Kind.STEP, Kind.INPUT, Kind.OPTIMIZER, Kind.COMM_CALL, Kind.COMM_SPAN)


@dataclass(frozen=True)
class ChainTally:
    """All calls of one chain with the same shapes."""

    chain: OperatorChain
    phase: str
    origin: Origin
    """Of its first call."""
    calls: int
    total_ns: int
    saving_ns: float | None
    most_saving_ns: float | None
    launches: int | None
    host_saving_ns: int | None


@dataclass(frozen=True)
class Found:
    tallies: list[ChainTally]
    compute_ns: int
    """The time of all kernels, or without a device of all operators, in the part searched."""


def find_chains(tree: OperatorTree, *, products: bool = False) -> Found:
    """Find the chains, or else all `products` and convolutions, with or without an epilogue."""
    host, on_device = tree.host, len(tree.work) > 0
    member = enclosing(host["parent"], _is_among(tree, OPERATORS), True)
    time_ns, launches, breaks = (_on_device if on_device else _on_host)(tree, member)
    rows = np.flatnonzero((launches > 0) & (host["phase"] != Phase.INPUT))
    if not len(rows):
        return Found([], 0)
    # However little it does, no kernel or operator of this trace took less.
    floor_ns = float((time_ns[rows] / launches[rows]).min())
    starts = _starts(tree, rows, breaks | is_among(host["kind"], _BREAKS))
    views = np.cumsum(_is_among(tree, VIEWS) & (member == NONE))[rows]
    keys = np.stack([host["name"][rows], host["detail"][rows], np.diff(views, prepend=0) > 0], 1)
    alike: dict[tuple[bytes, int], list[int]] = defaultdict(list)
    for first, after in pairwise([*starts.tolist(), len(rows)]):
        if products or after - first > 1:
            alike[keys[first:after].tobytes(), host["phase"][rows[first]]].append(first)
    occurrences: dict[tuple[OperatorChain, int], list[Array]] = defaultdict(list)
    for (key, phase), firsts in alike.items():
        coded = np.frombuffer(key, keys.dtype).reshape(-1, 3).tolist()
        calls = [OperatorCall(tree.names[name], tree.details[at], bool(v)) for name, at, v in coded]
        for members, chain in (wire_products if products else wire)(calls):
            occurrences[chain, phase].append(rows[np.add.outer(firsts, members)])
    called = {key: np.concatenate(parts) for key, parts in occurrences.items()}
    where = origins(tree, np.array([own.min() for own in called.values()], int))
    tallies = []
    for at, ((chain, phase), own) in enumerate(called.items()):
        host_ns = host["end_ns"][own] - host["start_ns"][own]
        saving_ns, most_saving_ns = _savings_ns(chain, time_ns[own], launches[own], floor_ns)
        tallies.append(
            ChainTally(
                chain,
                Phase(phase).label,
                where[at],
                calls=len(own),
                total_ns=int(time_ns[own].sum()),
                saving_ns=saving_ns,
                most_saving_ns=most_saving_ns,
                launches=int(launches[own].sum()) if on_device else None,
                host_saving_ns=int(host_ns.sum() - host_ns.max(1).sum()) if on_device else None,
            )
        )
    return Found(tallies, _compute_ns(tree, time_ns))


def _savings_ns(
    chain: OperatorChain, time_ns: Array, launches: Array, floor_ns: float
) -> list[float | None]:
    """Estimate the likely and the largest saving: a launch costs the floor, the rest is bytes."""
    if not chain.has_shapes:
        return [None, None]
    now, *fused = traffic_of(chain)
    total_ns, count = time_ns[:, chain.is_epilogue :].sum(), launches[:, chain.is_epilogue :].sum()
    kept = 0 if chain.is_epilogue else len(time_ns)
    moving_ns = max(0.0, total_ns - count * floor_ns)
    removed = [max(0.0, 1 - size / max(now, 1)) for size in fused]
    return [float((count - kept) * floor_ns + moving_ns * share) for share in removed]


def _is_among(tree: OperatorTree, names: Container[str]) -> Array:
    is_named = np.array([name in names for name in tree.names], bool)
    return np.asarray(is_named[tree.host["name"]] & (tree.host["kind"] == Kind.OPERATOR))


def _on_device(tree: OperatorTree, member: Array) -> tuple[Array, Array, Array]:
    """Return the time and number of each host event's kernels, and whether it ends a chain."""
    size, work = len(member), tree.work[tree.work["call"] != NONE]
    owner = member[work["call"]]
    stays = by_name(tree.names.take, work["name"], lambda name: "DtoD" in name)
    is_foreign = (work["kind"] == Kind.COMM_KERNEL) | ((work["kind"] == Kind.COPY) & ~stays)
    # An operator that lost a kernel would seem cheaper than it is.
    launched = tree.host["kind"] == Kind.LAUNCH
    is_lost = launched & ~np.isin(tree.host["correlation"], work["correlation"])
    spoilt = np.concatenate([owner[is_foreign], member[is_lost]])
    counts = (owner != NONE) & ~np.isin(owner, spoilt)
    breaks = is_lost.copy()
    breaks[work["call"][~counts]] = True
    time_ns = np.bincount(owner[counts], (work["end_ns"] - work["start_ns"])[counts], size)
    return time_ns, np.bincount(owner[counts], minlength=size), breaks


def _on_host(tree: OperatorTree, member: Array) -> tuple[Array, Array, Array]:
    host = tree.host
    is_member = member == np.arange(len(host))
    works = (host["kind"] == Kind.OPERATOR) & ~_is_among(tree, FREE)
    # An operator such as `linear` leaves its work to those that it calls.
    delegates = np.zeros(len(host) + 1, bool)
    above = host["parent"][works]
    while len(above := np.unique(above[above != NONE])):
        delegates[above], above = True, host["parent"][above]
    time_ns = np.where(is_member, host["end_ns"] - host["start_ns"], 0)
    return time_ns, is_member.astype(int), works & (member == NONE) & ~delegates[:-1]


def _starts(tree: OperatorTree, rows: Array, breaks: Array) -> Array:
    """Find the positions in `rows` at which a stretch of uninterrupted members begins."""
    own = tree.host[rows]
    begins = np.ones(len(rows), bool)
    begins[1:] = np.diff(np.cumsum(breaks)[rows]) != 0
    for column in ("thread", "phase"):
        begins[1:] |= own[column][1:] != own[column][:-1]
    # A module that is one stretch stays apart, since that is where its author would fuse it.
    unit = own["module"].astype(np.int64) * len(Phase) + own["phase"]
    edges = np.flatnonzero(begins | (np.diff(unit, prepend=unit[0]) != 0))
    lengths = np.diff(edges, append=len(rows))
    units, sizes = np.unique(unit, return_counts=True)
    outer = follow(tree.host["module"], tree.host["parent"][tree.host["kind"] == Kind.MODULE])
    has_children = np.isin(own["module"][edges], outer)
    is_whole = (sizes[np.searchsorted(units, unit[edges])] == lengths) & ~has_children
    apart = is_whole & (lengths >= _LEAST_IN_MODULE) & (own["module"][edges] != NONE)
    begins[edges[apart]] = True
    begins[edges[1:][apart[:-1]]] = True
    return np.flatnonzero(begins)


def _compute_ns(tree: OperatorTree, members_ns: Array) -> int:
    kernels = tree.work[tree.work["kind"] == Kind.KERNEL]
    timed = kernels if len(tree.work) else tree.host[tree.top_operators]
    # Copies within the device may be members, and are no kernels.
    return int(max((timed["end_ns"] - timed["start_ns"]).sum(), members_ns.sum()))
