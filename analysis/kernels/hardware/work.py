"""What one call of an operator must do, and the pieces that every formula uses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rankscope._base.aten.arguments import Argument, Shape


class NotRecorded(Exception):
    """The trace lacks something that the formula needs."""


@dataclass(frozen=True, kw_only=True)
class Cost:
    """The work of a call that moves each input and output once. A multiply-add is two FLOPs."""

    flops: int
    read_bytes: int
    written_bytes: int
    dtype: str
    """The type of the arithmetic, as the trace names it."""
    output: Shape | None = None
    """The shape of the main result, where there is one."""
    masked_flops: int = 0
    """The part of `flops` that a causal mask or a sliding window lets the kernel skip."""
    dimensions: tuple[tuple[str, int, bool], ...] = ()
    """A product's M, N and K, each with its size and whether an operand's rows are that long."""
    filter_elements: int = 1
    """The size of a convolution's filter for one pair of channels."""
    assumption: str | None = None

    @property
    def bytes(self) -> int:
        return self.read_bytes + self.written_bytes


@dataclass(frozen=True)
class Call:
    """The recorded inputs, and what the events around the call add to them."""

    name: str
    """The operator's name without its namespace."""
    inputs: Sequence[Argument]
    list_dtype: str | None = None
    """The type of a list of tensors, which traces do not give."""
    output: Shape | None = None
    """The output's shape, for a convolution whose stride was not recorded."""
    gradients: tuple[bool, bool] | None = None
    """Whether a convolution's backward pass made the input's and the weight's."""

    def tensor(self, at: int) -> Argument:
        if at >= len(self.inputs) or self.inputs[at].shape is None:
            raise NotRecorded
        return self.inputs[at]

    def shape(self, at: int) -> Shape:
        return self.tensor(at).shape or ()

    def value(self, at: int) -> Any:
        return self.inputs[at].value if at < len(self.inputs) else None

    def optional(self, at: int | None) -> list[Argument]:
        """Return the tensor in this place, if one was passed."""
        passed = () if at is None else self.inputs[at : at + 1]
        return [argument for argument in passed if argument.shape is not None]

    @property
    def tensors(self) -> list[Argument]:
        return [argument for argument in self.inputs if argument.shape is not None]

    def members(self, at: int) -> list[Argument]:
        if not self.inputs[at].shapes or self.list_dtype is None:
            raise NotRecorded
        return [Argument(shape, self.list_dtype) for shape in self.inputs[at].shapes]


Formula = Callable[[Call], Cost]


def item_bytes(tensor: Argument) -> int:
    if tensor.item_bytes is None:
        raise NotRecorded
    return tensor.item_bytes


def stored_bytes(*tensors: Argument) -> int:
    """Sum the tensors' bytes. An expanded dimension has the stride 0, and takes no memory."""
    total = 0
    for tensor in tensors:
        shape = tensor.shape or ()
        steps = tensor.strides or (1,) * len(shape)
        sizes = (size if step else min(size, 1) for size, step in zip(shape, steps, strict=True))
        total += math.prod(sizes) * item_bytes(tensor)
    return total


def like(tensor: Argument, shape: Shape | None = None) -> int:
    """Return the bytes of a dense tensor of this one's type, and of its shape or another."""
    return (tensor.elements if shape is None else math.prod(shape)) * item_bytes(tensor)


def producing(tensor: Argument, output: Shape | None, flops: int, read_bytes: int) -> Cost:
    """Return the cost of a call whose one result has the tensor's type, and the shape `output`."""
    size, dtype = like(tensor, output), tensor.dtype
    return Cost(flops=flops, read_bytes=read_bytes, written_bytes=size, dtype=dtype, output=output)


def per_dimension(value: Any, count: int) -> Shape:
    """Expand a stride or padding, which PyTorch takes once for all dimensions or for each."""
    if not isinstance(value, tuple) or len(value) not in (1, count):
        raise NotRecorded
    return value * (count // len(value))


def broadcast(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(0 if 0 in sizes else max(sizes) for sizes in columns)
