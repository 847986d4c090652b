"""Joins consecutive operators into chains.

A trace does not say which tensor is which. An operator is taken to read an earlier one's result
where shape and type agree, and any other operand to come from outside.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rankscope.analysis.arguments import Argument, arguments
from rankscope.analysis.chains.catalogue import (
    ANCHORS,
    IDEMPOTENT,
    OPERATORS,
    PATTERNS,
    Operator,
    Role,
)
from rankscope.analysis.chains.tensors import Tensor, result_of, tensor_of

LONGEST_CHAIN = 64


class Call(NamedTuple):
    name: str
    detail: str | None
    after_view: bool
    """A view may have given the previous result another shape."""


class Source(NamedTuple):
    """The result of the chain's link with that number, or else its input with that number."""

    is_result: bool
    number: int


class Traffic(NamedTuple):
    """Bytes read and written by one call. An anchor's own stay the same, and are left out."""

    now: int
    fused: int
    least: int
    """Fused, if all inputs that look alike are one tensor."""


@dataclass(frozen=True)
class Link:
    name: str
    given: tuple[Argument, ...] = ()
    sources: tuple[Source | None, ...] = ()
    """For each argument. None for what is not a tensor, or is only written to."""
    result: Tensor | None = None

    @property
    def op(self) -> Operator:
        return OPERATORS[self.name]

    @property
    def in_place(self) -> bool:
        return self.name.endswith("_")

    @property
    def reduces(self) -> bool:
        """With fixed statistics, batch normalisation is a scale and a shift."""
        if self.op.name == "batch_norm" and len(self.given) > 5:
            return self.given[5].value is not False
        return self.op.role in (Role.REDUCTION, Role.NORMALISATION)


@dataclass(frozen=True)
class Chain:
    links: tuple[Link, ...]
    inputs: tuple[Tensor, ...]

    @property
    def is_epilogue(self) -> bool:
        return self.links[0].op.role in ANCHORS

    @property
    def has_shapes(self) -> bool:
        return self.links[0].result is not None

    @cached_property
    def outputs(self) -> list[int]:
        """The links whose result no later link reads."""
        read = {source for link in self.links for source in link.sources}
        return [at for at in range(len(self.links)) if Source(True, at) not in read]

    @property
    def pattern(self) -> str | None:
        names = f" {' '.join(link.op.name for link in self.links if link.op.role != Role.COPY)} "
        found = (name for name, forms in PATTERNS.items() if any(f" {f} " in names for f in forms))
        return next(found, None)

    def tensor(self, source: Source) -> Tensor:
        found = self.links[source.number].result if source.is_result else self.inputs[source.number]
        assert found is not None
        return found

    @cached_property
    def traffic(self) -> Traffic:
        links = self.links[self.is_epilogue :]
        reads = [source for link in links for source in set(link.sources) if source]
        writes = [self.tensor(Source(True, at)).bytes for at in range(len(self.links))]
        # Statistics over a batch fit no cache, so they take a pass of their own either way.
        again = sum(
            link.result.bytes
            for link in links
            if link.result and link.reduces and "batch_norm" in link.name
        )
        now = sum(self.tensor(source).bytes for source in reads) + sum(writes[self.is_epilogue :])
        written = sum(writes[at] for at in self.outputs) - (writes[0] if self.is_epilogue else 0)
        outside = [self.tensor(source) for source in sorted(set(reads)) if not source.is_result]
        fused, least = (sum(t.bytes for t in read) for read in (outside, set(outside)))
        return Traffic(now + again, *(size + max(0, written) + again for size in (fused, least)))


@dataclass
class _Draft:
    links: list[Link] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)
    reusable: list[tuple[Tensor, Source]] = field(default_factory=list)

    def extend(self, call: Call) -> bool:
        """False if the call does not continue the chain."""
        op, given, in_place = OPERATORS[call.name], arguments(call.detail), call.name.endswith("_")
        if self.links and (op.role in ANCHORS or len(self.links) == LONGEST_CHAIN):
            return False
        result = result_of(op, in_place, given)
        if result is None:
            # Only where no shapes were recorded at all does the order alone make a chain.
            if self.links and (given or self.links[-1].given):
                return False
            self.links.append(Link(call.name, given))
            return True
        read = {
            at: tensor
            for at, tensor in enumerate(map(tensor_of, given[: op.positional or None]))
            if tensor and not (op.role == Role.COPY and at == 0)
        }
        found = self._results_among(read, call.after_view)
        is_sibling = not found and self._is_second_statistic(op, read)
        if self.links and (not (found or is_sibling) or self._is_second_plain_copy(op, given)):
            return False
        self.unread = [at for at in self.unread if Source(True, at) not in found.values()]
        widest = max((read[at].elements for at in found), default=result.elements)
        for at, tensor in read.items():
            if at not in found:
                found[at] = self._other_operand(tensor, is_sibling or widest < tensor.elements)
        if in_place:
            self.reusable = [pair for pair in self.reusable if pair[1] != found.get(0)]
        self.unread.append(len(self.links))
        self.reusable.append((result, Source(True, len(self.links))))
        self.links.append(Link(call.name, given, tuple(map(found.get, range(len(given)))), result))
        return True

    def _is_second_statistic(self, op: Operator, read: dict[int, Tensor]) -> bool:
        """Such as the variance after the mean, which one pass gives together."""
        if not self.links or (last := self.links[-1]).result is None or last.op == op:
            return False
        both_reduce = op.role == last.op.role == Role.REDUCTION
        return both_reduce and read.get(0) == tensor_of(last.given[0])

    def _is_second_plain_copy(self, op: Operator, given: tuple[Argument, ...]) -> bool:
        both_copy = op.role == self.links[-1].op.role == Role.COPY
        return both_copy and len({argument.dtype for argument in given[:2]}) == 1

    def _results_among(self, read: dict[int, Tensor], after_view: bool) -> dict[int, Source]:
        found: dict[int, Source] = {}
        for number in reversed(self.unread):
            result = self.links[number].result
            assert result is not None
            for at, tensor in read.items():
                viewed = after_view and (tensor.elements, tensor.dtype) == (
                    result.elements,
                    result.dtype,
                )
                if at not in found and (tensor == result or viewed):
                    found[at] = Source(True, number)
                    break
        return found

    def _other_operand(self, tensor: Tensor, meets_statistic: bool) -> Source:
        """What meets a statistic is taken for the tensor that it was drawn from."""
        for earlier, source in self.reusable if meets_statistic else ():
            if earlier == tensor:
                return source
        self.inputs.append(tensor)
        self.reusable.append((tensor, Source(False, len(self.inputs) - 1)))
        return self.reusable[-1][1]


def wire(calls: Sequence[Call]) -> Iterator[tuple[int, Chain]]:
    """The chains of two or more among consecutive calls, each with the position of its first."""
    first = 0
    while first < len(calls):
        draft = _Draft()
        for call in calls[first : first + LONGEST_CHAIN]:
            if not draft.extend(call):
                break
        chain = Chain(tuple(draft.links), tuple(draft.inputs))
        if chain.is_epilogue and not _fits_epilogue(chain):
            first += 1
            continue
        if len(chain.links) > 1 and not _is_loop(chain):
            yield first, chain
        first += len(chain.links)


def _is_loop(chain: Chain) -> bool:
    """One operator again and again is a loop over different tensors, unless it does arithmetic
    that returns a new one."""
    first = chain.links[0]
    is_pointless = first.op.role == Role.NORMALISATION or first.op.name in IDEMPOTENT
    return (first.in_place or is_pointless) and all(link.op == first.op for link in chain.links)


def _fits_epilogue(chain: Chain) -> bool:
    """A tile of the product is finished in registers, which rules out sums across tiles."""
    sizes = {link.result and link.result.elements for link in chain.links}
    return len(sizes) == 1 and not any(link.reduces for link in chain.links)
