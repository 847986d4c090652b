"""A chain of operators, and the tensors that flow between them."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rankscope._base.aten.arguments import ITEM_BYTES, Argument, Shape
from rankscope._base.aten.operators import ANCHORS, OPERATORS, Operator, Role

FLOATS = ("c10::Half", "c10::BFloat16", "float", "double")


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str
    strides: Shape | None = field(default=None, compare=False)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """The bytes in memory, where an expanded dimension takes none. Unknown types take one."""
        steps = self.strides or (1,) * len(self.shape)
        stored = math.prod(size for size, step in zip(self.shape, steps, strict=True) if step)
        return stored * ITEM_BYTES.get(self.dtype, 1)

    @property
    def is_channels_last(self) -> bool:
        has_both = math.prod(self.shape[2:]) > 1 and self.shape[1] > 1
        return has_both and self.strides is not None and self.strides[1] == 1


class Source(NamedTuple):
    """The result of the chain's link with that number, or else its input with that number."""

    is_result: bool
    number: int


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
        """Whether it reduces. With fixed statistics, batch normalisation only scales and shifts."""
        if self.op.name == "batch_norm" and len(self.given) > 5:
            return self.given[5].value is not False
        return self.op.role in (Role.REDUCTION, Role.NORMALISATION)


@dataclass(frozen=True)
class OperatorChain:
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

    def tensor(self, source: Source) -> Tensor:
        found = self.links[source.number].result if source.is_result else self.inputs[source.number]
        assert found is not None
        return found
