"""Operators that treat each element on its own. A function such as `exp` counts as one FLOP."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rankscope._analysis.kernels.hardware.work import (
    Call,
    Cost,
    Formula,
    NotRecorded,
    broadcast,
    item_bytes,
    producing,
    stored_bytes,
)
from rankscope._base.aten.arguments import Argument

_PREDICATES = {
    1: "isnan isinf isneginf isposinf signbit logical_not",
    2: "eq ne lt le gt ge logical_and logical_or logical_xor",
}
# By the number of arguments that are inputs (a tensor after them is `out=`) and FLOPs per element.
_ARITHMETIC = {
    (1, 1): """abs neg sign sgn floor ceil round trunc frac reciprocal sqrt rsqrt exp exp2 expm1 log
        log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf erfc erfinv relu bitwise_not
        nan_to_num""",
    (1, 2): "leaky_relu hardtanh threshold",
    (1, 4): "sigmoid silu elu softplus hardsigmoid hardswish mish",
    (1, 5): "gelu",
    (2, 1): """add sub rsub mul div true_divide floor_divide remainder fmod pow atan2 maximum
        minimum clamp_min clamp_max bitwise_and bitwise_or bitwise_xor threshold_backward""",
    (2, 2): "leaky_relu_backward hardtanh_backward native_dropout_backward _prelu_kernel",
    (2, 3): """sigmoid_backward tanh_backward softplus_backward hardsigmoid_backward
        hardswish_backward""",
    (2, 8): "silu_backward gelu_backward mish_backward",
    (3, 1): "where masked_fill",
    (3, 2): "clamp",
    (3, 3): "addcmul addcdiv lerp mse_loss_backward",
    (6, 3): "elu_backward",
}
_RULES = {
    **{name: rule for rule, names in _ARITHMETIC.items() for name in names.split()},
    **{name: (inputs, 1) for inputs, names in _PREDICATES.items() for name in names.split()},
}
_BOOLEAN = frozenset(" ".join(_PREDICATES.values()).split())
_WRITERS = ("fill", "zero", "uniform", "normal", "bernoulli", "random", "exponential")
# The lists that a fused optimizer takes, and its FLOPs per parameter.
_OPTIMIZERS = {
    "_fused_adam": (5, 12),
    "_fused_adamw": (5, 14),
    "_fused_sgd": (3, 4),
    "_fused_adagrad": (3, 6),
}


def is_elementwise(name: str) -> bool:
    return name in _RULES or name in _WRITERS


def _arithmetic(name: str, call: Call) -> Cost:
    count, flops = _RULES[name]
    inputs = [argument for argument in call.inputs[:count] if argument.shape is not None]
    if not inputs:
        raise NotRecorded
    output = broadcast([tensor.shape or () for tensor in inputs])
    result = inputs[0] if call.name.endswith("_") else _promoted(inputs)
    found = producing(result, output, flops * math.prod(output), stored_bytes(*_in_memory(inputs)))
    is_mask = name in _BOOLEAN and not call.name.endswith("_")
    return replace(found, written_bytes=math.prod(output)) if is_mask else found


def _in_memory(inputs: Sequence[Argument]) -> list[Argument]:
    """Drop the Python numbers, which are recorded as tensors without dimensions."""
    return [tensor for tensor in inputs if tensor.shape] or list(inputs[:1])


def _promoted(inputs: Sequence[Argument]) -> Argument:
    def floats(tensor: Argument) -> bool:
        return any(word in tensor.dtype.lower() for word in ("float", "half", "double"))

    return max(_in_memory(inputs), key=lambda tensor: (floats(tensor), item_bytes(tensor)))


def _write(call: Call) -> Cost:
    return producing(call.tensor(0), call.shape(0), flops=0, read_bytes=0)


def _copy(call: Call) -> Cost:
    return replace(_write(call), read_bytes=stored_bytes(call.tensor(1)))


def _dropout(call: Call) -> Cost:
    source = call.tensor(0)
    found = producing(source, source.shape, 2 * source.elements, stored_bytes(source))
    return replace(found, written_bytes=found.written_bytes + source.elements)  # and its mask


def _concatenate(call: Call) -> Cost:
    members = call.members(0)
    size = stored_bytes(*members)
    return Cost(flops=0, read_bytes=size, written_bytes=size, dtype=members[0].dtype)


def _for_each(formula: Formula, call: Call) -> Cost:
    lists = {at: call.members(at) for at, a in enumerate(call.inputs) if a.dtype == "TensorList"}
    costs = []
    for member in range(len(lists[0])):
        inputs = [lists[at][member] if at in lists else a for at, a in enumerate(call.inputs)]
        costs.append(formula(replace(call, inputs=inputs)))
    return Cost(
        flops=sum(cost.flops for cost in costs),
        read_bytes=sum(cost.read_bytes for cost in costs),
        written_bytes=sum(cost.written_bytes for cost in costs),
        dtype=costs[0].dtype,
    )


def _optimizer(lists: int, flops: int, call: Call) -> Cost:
    """Cost an update that reads parameters, gradients and state, and writes all but gradients."""
    parameters = call.members(0)
    size, used = stored_bytes(*parameters), sum(bool(a.shapes) for a in call.inputs[:lists])
    return Cost(
        flops=flops * sum(tensor.elements for tensor in parameters),
        read_bytes=used * size,
        written_bytes=(used - 1) * size,
        dtype=parameters[0].dtype,
    )


def compiled(call: Call) -> Cost:
    """Cost a kernel of Inductor's, whose arguments are its inputs and then its outputs."""
    largest = max(call.tensors, key=lambda tensor: tensor.elements)
    return Cost(
        flops=largest.elements,
        read_bytes=stored_bytes(*call.tensors[:-1]),
        written_bytes=stored_bytes(call.tensors[-1]),
        dtype=largest.dtype,
        assumption="compiled: every argument is taken to move once, at one FLOP per element",
    )


_SINGLE: dict[str, Formula] = {
    **{name: partial(_arithmetic, name) for name in _RULES},
    **dict.fromkeys(_WRITERS, _write),
    "copy": _copy,
}
FORMULAS: dict[str, Formula] = {
    **_SINGLE,
    **{f"_foreach_{name}": partial(_for_each, formula) for name, formula in _SINGLE.items()},
    **{name: partial(_optimizer, *rule) for name, rule in _OPTIMIZERS.items()},
    **dict.fromkeys(("native_dropout", "_fused_dropout"), _dropout),
    **dict.fromkeys(("cat", "_cat"), _concatenate),
}
