"""A chain of operators, with its data flow and the memory traffic that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rankscope._analysis.chains.catalogue import ANCHORS, OPERATORS, PATTERNS, Operator, Role
from rankscope._analysis.chains.tensors import Tensor
from rankscope._analysis.trace.arguments import Argument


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
        return pattern_of(self.links)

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


def pattern_of(links: Iterable[Link]) -> str | None:
    names = f" {' '.join(link.op.name for link in links if link.op.role != Role.COPY)} "
    found = (name for name, forms in PATTERNS.items() if any(f" {f} " in names for f in forms))
    return next(found, None)
