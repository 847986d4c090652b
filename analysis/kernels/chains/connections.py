"""Joins operators that ran one after another into chains.

A trace does not say which tensor is which. An operator is taken to read the latest result of the
same shape and type that nothing has read yet, and any other operand to come from outside.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from rankscope._analysis.kernels.chains.catalogue import IDEMPOTENT, pattern_of
from rankscope._analysis.kernels.chains.tensors import result_of, tensor_of
from rankscope._base.aten.arguments import arguments
from rankscope._base.aten.chain import Link, OperatorChain, Source, Tensor
from rankscope._base.aten.operators import ANCHORS, OPERATORS, Role

LONGEST_CHAIN = 64
_MOST_BETWEEN = 4
"""How many operators on other tensors may run between two of a chain."""


class OperatorCall(NamedTuple):
    name: str
    detail: str | None
    after_view: bool
    """Whether a view may have given the previous result another shape."""


@dataclass
class _Node:
    link: Link
    reads: dict[int, Tensor]
    """The tensors that it reads, by the number of the argument."""
    feeders: dict[int, int] = field(default_factory=dict)
    """The positions of the calls whose results it reads, by the number of the argument."""
    is_sibling: bool = False


@dataclass(eq=False)
class _Group:
    """The positions of calls that hang together, and of those whose result nothing has read."""

    members: list[int]
    unread: list[int]


def wire(calls: Sequence[OperatorCall]) -> Iterator[tuple[list[int], OperatorChain]]:
    """Yield the chains of two or more among consecutive calls, with their links' positions."""
    nodes = [_Node(*_link_and_reads(call.name, call.detail)) for call in calls]
    for group in _groups(calls, nodes):
        for members in _pieces(sorted(group.members), nodes):
            links = [nodes[at].link for at in members]
            if links[0].op.role in ANCHORS and not _fits_epilogue(links):
                members, links = members[1:], links[1:]
            if len(links) > 1 and not _is_loop(links):
                yield members, _chain(members, nodes)


def wire_products(calls: Sequence[OperatorCall]) -> Iterator[tuple[list[int], OperatorChain]]:
    """Yield each product and convolution, with as much of what follows as can finish its tiles."""
    nodes = [_Node(*_link_and_reads(call.name, call.detail)) for call in calls]
    for group in _groups(calls, nodes):
        first, *others = sorted(group.members)[:LONGEST_CHAIN]
        anchor, members = nodes[first].link, [first]
        # An expert that gets no token multiplies empty matrices.
        is_empty = any(0 in (argument.shape or ()) for argument in anchor.given)
        if anchor.op.role not in ANCHORS or not anchor.given or is_empty:
            continue
        for at in others:
            link, reads = nodes[at].link, nodes[at].reads
            if not (
                link.op.can_rebuild
                and _fits_epilogue([anchor, link])
                and all(_is_as_written(reads[number], nodes[first]) for number in nodes[at].feeders)
            ):
                break
            members.append(at)
        # What was to meet the product's result only later has no part in it.
        while members[-1] != first and not _reads(members[-1], first, nodes):
            members.pop()
        yield members, _chain(members, nodes)


def _is_as_written(read: Tensor, anchor: _Node) -> bool:
    """Tell whether a result is read in its own order. A chain can reshape it, but not transpose."""
    dims = list(range(len(read.shape)))
    sides = (anchor.reads[at] for at in (0, 1) if at in anchor.reads)
    # PyTorch keeps channels last through a convolution, unless that has one dimension.
    if anchor.link.op.role == Role.CONVOLUTION and any(
        len(side.shape) > 3 and side.is_channels_last for side in sides
    ):
        if read != anchor.link.result:
            return False
        dims.append(dims.pop(1))
    steps = [read.strides[dim] for dim in dims if read.strides and read.shape[dim] > 1]
    return steps == sorted(steps, reverse=True)


def _reads(at: int, earlier: int, nodes: list[_Node]) -> bool:
    """Tell whether a call's result depends on an earlier one's."""
    return at == earlier or any(_reads(by, earlier, nodes) for by in nodes[at].feeders.values())


@lru_cache(1 << 12)
def _link_and_reads(name: str, detail: str | None) -> tuple[Link, dict[int, Tensor]]:
    op, given = OPERATORS[name], arguments(detail)
    link = Link(name, given, result=result_of(op, name.endswith("_"), given))
    tensors = map(tensor_of, given[: op.positional or None] if link.result else ())
    only_written = 0 if op.role == Role.COPY else None
    return link, {at: t for at, t in enumerate(tensors) if t and at != only_written}


def _groups(calls: Sequence[OperatorCall], nodes: list[_Node]) -> Iterator[_Group]:
    recent: list[_Group] = []
    for at, node in enumerate(nodes):
        reach = 0 if node.link.op.role in ANCHORS else _MOST_BETWEEN + 1
        while recent and recent[0].members[-1] < at - reach:
            yield recent.pop(0)
        joined = [
            group for group in reversed(recent) if _joins(at, group, nodes, calls[at].after_view)
        ]
        group = joined[0] if joined else _Group([], [])
        for other in joined[1:]:
            group.members += other.members
            group.unread = sorted(group.unread + other.unread)
        group.members.append(at)
        group.unread = [*(u for u in group.unread if u not in node.feeders.values()), at]
        del group.unread[:-LONGEST_CHAIN]
        recent = [*(other for other in recent if other not in joined), group]
    yield from recent


def _joins(at: int, group: _Group, nodes: list[_Node], after_view: bool) -> bool:
    """Tell whether the call continues the group, and note which of its results it reads."""
    node, last = nodes[at], nodes[group.members[-1]]
    link, is_next = node.link, group.members[-1] == at - 1
    if _is_pointless_after(last.link, link):
        return False
    if link.result is None or last.link.result is None:
        # Only where no shapes were recorded at all does the order alone make a chain.
        return is_next and not (link.given or last.link.given)
    if not (is_next or _may_resume(last.link, link)):
        return False
    for earlier in reversed(group.unread):
        result = nodes[earlier].link.result
        assert result is not None
        for number, tensor in node.reads.items():
            alike = (tensor.elements, tensor.dtype) == (result.elements, result.dtype)
            if number not in node.feeders and (
                tensor == result or (alike and after_view and is_next)
            ):
                node.feeders[number] = earlier
                break
    if not set(node.feeders.values()).isdisjoint(group.unread):
        return True
    if is_next and link.op.role == last.link.op.role == Role.REDUCTION:
        # Such as the variance after the mean, which one pass gives together.
        node.is_sibling = link.op != last.link.op and node.reads.get(0) == last.reads.get(0)
        return node.is_sibling
    return False


def _may_resume(last: Link, link: Link) -> bool:
    """Rule out a loop over parameters, which works in place or repeats itself on a shape."""
    updates = any(each.in_place and each.op.role != Role.COPY for each in (last, link))
    return not updates and (link.name, link.given) != (last.name, last.given)


def _is_pointless_after(last: Link, link: Link) -> bool:
    """Tell whether a link copies a copy or clamps twice, and so must work on another tensor."""
    types, last_types = ([argument.dtype for argument in each.given] for each in (link, last))
    if link.op.role == last.op.role == Role.COPY:
        return len(set(types[:2])) == 1
    return link.op.name in IDEMPOTENT and (link.op, types) == (last.op, last_types)


def _pieces(members: list[int], nodes: list[_Node]) -> list[list[int]]:
    """Cut a chain between its repeats, where it is too long or a known computation repeats."""
    # A known computation was called in a loop. Any other repetition may be one long chain.
    links, size = [nodes[at].link for at in members], LONGEST_CHAIN
    periods = range(1, min(size, len(links) // 2) + 1)
    if period := next((p for p in periods if links[p:] == links[:-p]), None):
        size = period if pattern_of(links[:period]) else size - size % period
    return [members[first : first + size] for first in range(0, len(members), size)]


def _chain(members: list[int], nodes: list[_Node]) -> OperatorChain:
    links: list[Link] = []
    inputs: list[Tensor] = []
    known: dict[Source, Tensor] = {}
    for at in members:
        node, link = nodes[at], nodes[at].link
        sources = {
            number: Source(True, members.index(feeder))
            for number, feeder in node.feeders.items()
            if feeder in members
        }
        widest = max((node.reads[number].elements for number in sources), default=None)
        for number, tensor in node.reads.items():
            if number in sources:
                continue
            # What meets a statistic is taken for the tensor that it was drawn from.
            again = node.is_sibling or (widest is not None and widest < tensor.elements)
            fresh = Source(False, len(inputs))
            sources[number] = next((s for s, t in known.items() if again and t == tensor), fresh)
            if sources[number] == fresh:
                inputs.append(tensor)
                known[fresh] = tensor
        if link.in_place and 0 in sources:
            known.pop(sources[0], None)
        if link.result:
            known[Source(True, len(links))] = link.result
            link = replace(link, sources=tuple(map(sources.get, range(len(link.given)))))
        links.append(link)
    return OperatorChain(tuple(links), tuple(inputs))


def _is_loop(links: list[Link]) -> bool:
    """Tell whether one operator repeats over different tensors, and not on its own result."""
    first = links[0]
    is_same = all(link.op == first.op for link in links)
    return is_same and (first.in_place or first.op.role == Role.NORMALISATION)


def _fits_epilogue(links: list[Link]) -> bool:
    """Tell whether the links can finish a tile in registers, which rules out sums over tiles."""
    sizes = {link.result and link.result.elements for link in links}
    return len(sizes) == 1 and not any(link.reduces for link in links)
