"""Turns a chain into a function and inputs for it.

A trace is untrusted. Operators come from the catalogue alone, values are plain numbers, and the
function is first run on tensors without memory, to learn its true sizes.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from rankscope._base.aten.arguments import Argument
from rankscope._base.aten.chain import FLOATS, Link, OperatorChain, Source, Tensor
from rankscope._base.aten.operators import ANCHORS, SPREADS, Role
from rankscope._base.wording import byte_size

DTYPES = {
    "float": torch.float32,
    "double": torch.float64,
    "c10::Half": torch.float16,
    "c10::BFloat16": torch.bfloat16,
    "bool": torch.bool,
    "int": torch.int32,
    **dict.fromkeys(("long", "long int", "long long"), torch.int64),
    **dict.fromkeys(("short", "short int"), torch.int16),
    "signed char": torch.int8,
    "unsigned char": torch.uint8,
}
_MOST_DIMENSIONS = 8
_STOOD_IN = "constants that the trace lacks have stand-in values"
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "floor_divide")
_STAND_INS = (0.75, 2)
"""For a float and an integer. Python's numbers reach most operators as tensors, without a value."""


class CannotRebuild(Exception):
    """A chain cannot be turned into a function, for the reason in the message."""


@dataclass(frozen=True)
class Limits:
    most_bytes: float
    most_flops: float

    def check_room(self, size: int) -> None:
        if size > self.most_bytes:
            raise CannotRebuild(
                f"its tensors take {byte_size(size)}, over the limit of "
                f"{byte_size(self.most_bytes)}: raise --max-gb"
            )


@dataclass(frozen=True)
class Rebuilt:
    function: fx.GraphModule
    inputs: tuple[Tensor, ...]
    notes: tuple[str, ...]
    numbers: dict[int, float]
    """A stand-in for each input that is a Python number, by its position."""


def rebuild(
    chain: OperatorChain, limits: Limits, *, widened: bool = False, takes_numbers: bool = False
) -> Rebuilt:
    """Turn a chain into a function. If `widened`, that takes and computes doubles throughout.

    Python's numbers become constants with stand-in values, unless the function `takes_numbers`.
    """
    _check(chain, limits)
    try:
        rebuilt, nodes = _graph_of(chain, widened, takes_numbers)
    except (IndexError, TypeError):
        raise CannotRebuild("the recorded arguments do not fit their operator") from None
    if not widened:
        _check_shapes(rebuilt, nodes, chain)
    return rebuilt


def _graph_of(
    chain: OperatorChain, widened: bool, takes_numbers: bool
) -> tuple[Rebuilt, list[fx.Node]]:
    graph, notes = fx.Graph(), []
    nodes: dict[Source, Any] = {}
    inputs: list[Tensor] = []
    stand_ins = {
        number: _STAND_INS[tensor.dtype != "double"]
        for number, tensor in enumerate(chain.inputs)
        if _is_number(chain, Source(False, number))
    }
    for number, tensor in enumerate(chain.inputs):
        if number in stand_ins and not takes_numbers:
            nodes[Source(False, number)] = stand_ins[number]
            notes = [_STOOD_IN]
        else:
            nodes[Source(False, number)] = graph.placeholder(f"input_{len(inputs)}")
            inputs.append(tensor)
    for number, link in enumerate(chain.links):
        given = _with_stand_ins(link)
        notes = notes if given == link.given else [_STOOD_IN]
        values = [
            _operand(graph, chain, nodes, argument, source)
            for argument, source in zip(given, link.sources, strict=True)
        ]
        nodes[Source(True, number)] = _call(graph, link, values, widened)
    graph.output(tuple(nodes[Source(True, number)] for number in chain.outputs))
    function = fx.GraphModule(torch.nn.Module(), graph)
    rebuilt = Rebuilt(function, tuple(inputs), tuple(notes), stand_ins if takes_numbers else {})
    return rebuilt, [nodes[Source(True, at)] for at in range(len(chain.links))]


def random_inputs(rebuilt: Rebuilt, device: str, *, positive: bool) -> list[torch.Tensor]:
    generator, made = torch.Generator().manual_seed(0), []
    for tensor in rebuilt.inputs:
        steps = tensor.strides or tuple(range(len(tensor.shape), 0, -1))
        # Laid out as recorded, such as channels last, less any gaps.
        order = sorted(range(len(steps)), key=lambda dim: -steps[dim])
        stored = [tensor.shape[dim] if steps[dim] else 1 for dim in order]
        if tensor.dtype in FLOATS:
            values = torch.randn(stored, generator=generator)
            values = values.abs() + 0.5 if positive else values
        else:
            low, high = (0, 2) if tensor.dtype == "bool" else (1, 4)
            values = torch.randint(low, high, stored, generator=generator, dtype=torch.int8)
        values = values.to(device, DTYPES[tensor.dtype])
        made.append(values.permute([*map(order.index, range(len(order)))]).expand(tensor.shape))
    return made


def _check(chain: OperatorChain, limits: Limits) -> None:
    if not chain.links[0].given:
        raise CannotRebuild("no shapes were recorded: profile with record_shapes")
    if not chain.has_shapes:
        raise CannotRebuild("its arguments were not all recorded: that takes PyTorch 2.1")
    tensors = [*chain.inputs, *(link.result for link in chain.links if link.result)]
    for link in chain.links:
        if not link.op.can_rebuild:
            raise CannotRebuild(f"{link.name} is not among the operators that can be rebuilt")
    for tensor in tensors:
        if tensor.dtype not in DTYPES or len(tensor.shape) > _MOST_DIMENSIONS:
            raise CannotRebuild(
                f"tensors like {tensor.dtype}{list(tensor.shape)} are not supported"
            )
    sizes = [tensor.elements * DTYPES[tensor.dtype].itemsize for tensor in tensors]
    inputs, results = sizes[: len(chain.inputs)], sizes[len(chain.inputs) :]
    # Intermediates come and go. The outputs are held twice, to compare them.
    limits.check_room(sum(inputs) + 2 * max(results) + 2 * sum(results[at] for at in chain.outputs))
    if (flops := _flops(chain.links[0])) > limits.most_flops:
        raise CannotRebuild(f"{flops / 1e9:,.0f} GFLOP in one call is too much for this device")


def _flops(link: Link) -> int:
    if link.op.role not in ANCHORS or link.result is None:
        return 0
    shapes = [argument.shape or (1,) for argument in link.given]
    if link.op.role == Role.PRODUCT:
        return 2 * link.result.elements * shapes[link.op.positional - 2][-1]
    swept = math.prod(shapes[0]) if link.given[6].value else link.result.elements
    return 2 * swept * math.prod(shapes[1][1:])


def _is_number(chain: OperatorChain, source: Source) -> bool:
    """Return whether an input is a Python number."""
    # A Python number is wrapped in a tensor of the widest type, and is never the first operand.
    tensor = chain.tensor(source)
    return (
        not tensor.shape
        and DTYPES[tensor.dtype] in (torch.float64, torch.int64)
        and all(
            link.op.name in _ARITHMETIC and link.sources[0] != source
            for link in chain.links
            if source in link.sources
        )
    )


def _with_stand_ins(link: Link) -> tuple[Argument, ...]:
    """Stand in for scalars that old traces lack. Any factor or threshold costs the same."""
    op = link.op
    is_plain = op.role == Role.COMPARISON or op.name in (*_ARITHMETIC, "threshold_backward")
    return tuple(
        replace(argument, value=1)
        if (argument.dtype, argument.value) == ("Scalar", None)
        and (is_plain or (op.keywords and at >= op.positional))
        else argument
        for at, argument in enumerate(link.given)
    )


def _operand(
    graph: fx.Graph,
    chain: OperatorChain,
    nodes: dict[Source, Any],
    argument: Argument,
    source: Source | None,
) -> Any:
    if source is not None:
        if chain.tensor(source).shape == argument.shape:
            return nodes[source]
        return graph.call_method("reshape", (nodes[source], argument.shape))
    value = argument.value
    if argument.dtype in ("Scalar", "ScalarList") and value is None:
        raise CannotRebuild("the values of scalars were not recorded: that takes PyTorch 2.1")
    numbers = value if isinstance(value, tuple) else () if value is None else (value,)
    if len(numbers) > _MOST_DIMENSIONS or not all(isinstance(n, int | float) for n in numbers):
        raise CannotRebuild("an argument is not a number")
    return list(value) if isinstance(value, tuple) else value


def _call(graph: fx.Graph, link: Link, values: list[Any], widened: bool) -> fx.Node:
    op, result = link.op, link.result
    assert result is not None
    dtype = torch.float64 if widened and result.dtype in FLOATS else DTYPES[result.dtype]
    if op.role == Role.COPY:
        spread = values[1]
        if link.given[1].shape != result.shape:
            spread = graph.call_method("expand", (spread, result.shape))
        layout: dict[str, Any] = {"copy": True, "memory_format": torch.contiguous_format}
        return graph.call_method("to", (spread, dtype), layout)
    if op.name in SPREADS:
        # The third argument is `unbiased` or `correction`, which mean the same as numbers.
        dims, lost, keeps = values[1:4] if len(values) > 3 else (None, None, False)
        how = {"correction": 1 if lost is None else lost + 0, "keepdim": keeps}
        return graph.call_method(op.name, (values[0], dims), how)
    if op.role == Role.REDUCTION and len(values) <= 2:
        values = values[:1]
    if "softmax" in op.name and "backward" not in op.name:
        name = op.name.removeprefix("_")
        return graph.call_method(name, (values[0], values[1]), {"dtype": dtype})
    if "softmax" in op.name:
        values = [*values[:3], dtype]
    # Working in place on an input would change it from one timed call to the next.
    in_place = link.in_place and link.sources[0] is not None and link.sources[0].is_result
    name = op.name + "_" * in_place
    if not hasattr(torch.ops.aten, name):
        raise CannotRebuild(f"this version of PyTorch has no aten::{name}")
    named = zip(op.keywords, values[op.positional :], strict=False)
    passed = tuple(values[: op.positional]), {k: value for k, value in named if value is not None}
    # As a script would call it: through `torch.ops`, small tensors take longer and flatter fusion.
    if in_place and hasattr(torch.Tensor, name):
        return graph.call_method(name, *passed)
    node = graph.call_function(getattr(torch, name, None) or getattr(torch.ops.aten, name), *passed)
    needs_cast = link.in_place and not in_place
    return graph.call_method("to", (node, dtype)) if needs_cast else node


def _check_shapes(rebuilt: Rebuilt, nodes: list[fx.Node], chain: OperatorChain) -> None:
    empty = [torch.empty(t.shape, dtype=DTYPES[t.dtype], device="meta") for t in rebuilt.inputs]
    interpreter = fx.Interpreter(rebuilt.function, garbage_collect_values=False)
    try:
        interpreter.run(*empty)
    except Exception as error:  # PyTorch refuses bad arguments with errors of many types.
        raise CannotRebuild(
            f"PyTorch refuses the recorded arguments: {first_line(error)}"
        ) from None
    for node, link in zip(nodes, chain.links, strict=True):
        if link.result is None or tuple(interpreter.env[node].shape) != link.result.shape:
            raise CannotRebuild(f"{link.name} gives another shape than the trace suggests")


def first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]
