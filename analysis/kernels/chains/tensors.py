"""What an operator gives back. A trace records only what it was given."""

import numpy as np

from rankscope._analysis.kernels.hardware.costs import cost
from rankscope._base.aten.arguments import ITEM_BYTES, Argument
from rankscope._base.aten.chain import FLOATS, Tensor
from rankscope._base.aten.operators import Operator, Role

_MOST_ELEMENTS = 1 << 48


def tensor_of(argument: Argument) -> Tensor | None:
    if argument.shape is None:
        return None
    return Tensor(argument.shape, argument.dtype, argument.strides)


def result_of(op: Operator, in_place: bool, given: tuple[Argument, ...]) -> Tensor | None:
    """Infer an operator's result, unless the arguments do not settle it or make no sense."""
    tensors = [Tensor(a.shape, a.dtype) for a in given if a.shape is not None]
    if not tensors or any(not t.dtype or t.elements > _MOST_ELEMENTS for t in tensors):
        return None
    try:
        result = _result(op, in_place, given, tensors)
    except (ValueError, TypeError, IndexError, ZeroDivisionError):
        return None
    is_sound = min(result.shape, default=1) > 0 and result.elements <= _MOST_ELEMENTS
    return result if is_sound else None


def _result(
    op: Operator, in_place: bool, given: tuple[Argument, ...], tensors: list[Tensor]
) -> Tensor:
    first = tensors[0]
    if in_place or op.role in (Role.COPY, Role.NORMALISATION):
        asked = given[2].value if op.name in ("softmax", "log_softmax") else None
        # 6 is the number of float in c10::ScalarType; True is `half_to_float`.
        widens = asked == 6 or (op.name in ("_softmax", "_log_softmax") and given[2].value is True)
        return Tensor(first.shape, "float" if widens else first.dtype)
    if op.role == Role.REDUCTION:
        return _reduced(first, given[: op.positional])
    if op.role == Role.PRODUCT:
        left, right = tensors[op.positional - 2 : op.positional]
        return Tensor((*left.shape[:-1], right.shape[-1]), left.dtype)
    if op.role == Role.CONVOLUTION:
        if not (found := cost("aten::convolution", given)) or not found.output:
            raise ValueError("the values of scalars were not recorded")
        return Tensor(found.output, first.dtype)
    shape = tuple(np.broadcast_shapes(*(tensor.shape for tensor in tensors)))
    if op.role == Role.COMPARISON:
        return Tensor(shape, "bool")
    has_float = op.gives_float or any(type(argument.value) is float for argument in given)
    return Tensor(shape, _promoted(tensors, has_float))


def _promoted(tensors: list[Tensor], has_float: bool) -> str:
    """Find the result's type. One number counts only for its category (`torch.dtype` docs)."""
    deciding = {t.dtype for t in tensors if t.shape} or {tensors[0].dtype}
    floats = [dtype for dtype in FLOATS if dtype in deciding]
    if floats:
        return "float" if floats == list(FLOATS[:2]) else floats[-1]
    if has_float or any(tensor.dtype in FLOATS for tensor in tensors):
        return "float"
    return max(sorted(deciding), key=lambda dtype: (dtype != "bool", ITEM_BYTES.get(dtype, 0)))


def _reduced(source: Tensor, given: tuple[Argument, ...]) -> Tensor:
    dtype = source.dtype if source.dtype in FLOATS else "long int"
    if len(given) <= 2:
        return Tensor((), dtype)
    keeps, rank = given[-1].value, len(source.shape)
    if not isinstance(keeps, bool):
        raise ValueError("the values of scalars were not recorded")
    gone = {dim % rank for dim in _integers(given[1])} or set(range(rank))
    sizes = [1 if dim in gone else size for dim, size in enumerate(source.shape)]
    return Tensor(tuple(size for dim, size in enumerate(sizes) if keeps or dim not in gone), dtype)


def _integers(argument: Argument) -> list[int]:
    values = argument.value if isinstance(argument.value, tuple) else ()
    if any(type(value) is not int for value in values):
        raise ValueError("not a list of integers")
    return list(values)
