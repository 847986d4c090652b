"""The inputs of an operator, as torch.profiler records them with `record_shapes`."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

Shape = tuple[int, ...]
Value = bool | int | float | str | tuple[Any, ...] | None

# The names are those of the C++ types, as GCC and Clang spell them (c10/core/ScalarType.h).
ITEM_BYTES = {
    **dict.fromkeys(("bool", "signed char", "unsigned char", "c10::qint8", "c10::quint8"), 1),
    **dict.fromkeys(("c10::Half", "c10::BFloat16", "short", "short int"), 2),
    **dict.fromkeys(("unsigned short", "short unsigned int"), 2),
    **dict.fromkeys(("float", "int", "unsigned int", "c10::qint32", "c10::complex<c10::Half>"), 4),
    **dict.fromkeys(("double", "long", "long int", "long long", "c10::complex<float>"), 8),
    **dict.fromkeys(("unsigned long", "long unsigned int", "__int64"), 8),
    "c10::complex<double>": 16,
}
_NOT_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList", "Int", "Double", "Bool")


@dataclass(frozen=True)
class Argument:
    shape: Shape | None
    """None for what is no tensor, and () for a tensor of one number."""
    dtype: str
    """As recorded: `float`, `c10::BFloat16`, `Scalar`, `TensorList`; empty when absent."""
    strides: Shape | None = None
    value: Value = None
    """Of a scalar or a list of scalars."""
    shapes: tuple[Shape, ...] = ()
    """Of the members of a list of tensors. Long lists are recorded as empty."""

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes if self.shape is None else [self.shape]))

    @property
    def item_bytes(self) -> int | None:
        return 1 if self.dtype.startswith("c10::Float8") else ITEM_BYTES.get(self.dtype)

    @property
    def bytes(self) -> int | None:
        return None if self.item_bytes is None else self.elements * self.item_bytes


@lru_cache(maxsize=1 << 14)
def arguments(detail: str | None) -> tuple[Argument, ...]:
    """Parse the inputs in an event's `detail`. There are none if shapes were not recorded."""
    try:
        fields = msgspec.json.decode(detail or "{}", type=dict[str, Any])
    except msgspec.DecodeError:
        return ()
    shapes = fields.get("shapes")
    if not isinstance(shapes, list):
        return ()

    def beside(name: str) -> list[Any]:
        """Return the field's value for each shape, or Nones if its length is another."""
        values = fields.get(name)
        aligned = isinstance(values, list) and len(values) == len(shapes)
        return fields[name] if aligned else [None] * len(shapes)

    return tuple(map(_argument, shapes, beside("dtypes"), beside("strides"), beside("values")))


def _argument(dims: Any, dtype: Any, strides: Any, value: Any) -> Argument:
    dtype = dtype if isinstance(dtype, str) else ""
    shape = _shape(dims)
    if shape is None:
        members = map(_shape, dims if isinstance(dims, list) else [])
        return Argument(None, dtype, shapes=tuple(m for m in members if m is not None))
    if not shape and dtype in _NOT_TENSORS:
        return Argument(None, dtype, value=_value(value))
    steps = _shape(strides)
    return Argument(shape, dtype, steps if steps is not None and len(steps) == len(shape) else None)


def _shape(dims: Any) -> Shape | None:
    sound = isinstance(dims, list) and all(type(size) is int and size >= 0 for size in dims)
    return tuple(dims) if sound else None


def _value(text: Any) -> Value:
    """Parse a scalar as C++ prints it: `1.`, `inf` or `True`, which is neither JSON nor Python."""
    if not isinstance(text, str) or not (text := text.strip()):
        return None
    if text[0] == "[" and text[-1] == "]" and "[" not in text[1:]:
        return tuple(_value(item) for item in text[1:-1].split(",") if item.strip())
    if text in ("True", "False"):
        return text == "True"
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return str(text)
