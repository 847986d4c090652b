"""Writes an epilogue as lines of Triton that finish a tile of sums.

PyTorch decomposes the operators into a few primitive ones. Each value is then traced back, through
views and broadcasts, to the sums or to the element of an input that it needs.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

from rankscope._pipeline.trials.fusion.graph import CannotRebuild
from rankscope._pipeline.trials.fusion.search.problem import FLOATS, Problem, as_tensor

_FUNCTIONS = (
    "abs",
    "exp",
    "exp2",
    "log",
    "log2",
    "sqrt",
    "rsqrt",
    "sin",
    "cos",
    "erf",
    "floor",
    "ceil",
    "sigmoid",
)
_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "bitwise_and": "&", "bitwise_or": "|"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "bitwise_xor": "^"},
}
_FORMULAS = {
    **{name: f"tl.{name}({{0}})" for name in _FUNCTIONS},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    # Unlike libdevice's functions, these work alike on CUDA, on ROCm and in the interpreter.
    # Near zero, their 1 would swallow all digits, so there a series takes over.
    **{
        name: f"tl.where(tl.abs({{0}}) < 0.02, {{0}} + {{0}} * {{0}} * ({series}), {formula})"
        for name, series, formula in (
            ("tanh", "{0} / -3.0", "2.0 * tl.sigmoid(2.0 * {0}) - 1.0"),
            ("log1p", "{0} / 3.0 - 0.5", "tl.log(1.0 + {0})"),
            ("expm1", "{0} / 6.0 + 0.5", "tl.exp({0}) - 1.0"),
        )
    },
    "reciprocal": "1.0 / {0}",
    "neg": "-{0}",
    "sign": "({0} > 0).to(tl.float32) - ({0} < 0).to(tl.float32)",
    "bitwise_not": "~{0}",
    "where": "tl.where({0}, {1}, {2})",
    # `tl.maximum` would swallow a NaN.
    "maximum": "tl.where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})",
}
_RESHAPES = ("view", "_unsafe_view", "unsqueeze", "squeeze")
_COPIES = (
    "clone",
    "alias",
    "detach",
    "expand",
    "_to_copy",
    "convert_element_type",
    "lift_fresh_copy",
)
_CONSTANTS = ("scalar_tensor", "full", "full_like")
_MOST_POWER = 4


class Digit(NamedTuple):
    """An expression that runs from 0 to below `size`. An index is a number made of digits."""

    code: str
    size: int


Index = tuple[tuple[Digit, ...], ...]
"""The digits of each dimension, the most significant first."""


def reshaped(index: Index, shape: Sequence[int]) -> Index:
    """Return the index of the same element in another shape of as many elements."""
    digits = [digit for dimension in index for digit in dimension if digit.size > 1]
    result: list[tuple[Digit, ...]] = []
    for size in reversed(shape):
        own: list[Digit] = []
        while size > 1:
            code, has = digits.pop()
            if size % has == 0:
                own.insert(0, Digit(code, has))
                size //= has
            elif has % size == 0:
                own.insert(0, Digit(f"({code} % {size})", size))
                digits.append(Digit(f"({code} // {size})", has // size))
                size = 1
            else:
                above = digits.pop()
                digits.append(Digit(f"({above.code} * {has} + {code})", above.size * has))
        result.insert(0, tuple(own))
    return tuple(result)


def offset(index: Index, strides: Sequence[int]) -> str:
    terms = []
    for digits, stride in zip(index, strides, strict=True):
        for code, size in reversed(digits):
            terms += [code if stride == 1 else f"{code} * {stride}"] * (stride > 0 and size > 1)
            stride *= size
    return " + ".join(reversed(terms)) or "0"


def lines(problem: Problem, index: Index) -> list[str]:
    """Return lines that take `sums`, the product at `index`, and store each result `if inside`."""
    product = problem.left.new_empty(problem.shape)
    trace = make_fx(torch.func.functionalize(problem.epilogue), _decompositions(), "fake")
    graph = trace(product, *map(as_tensor, problem.inputs)).graph
    writer = _Writer(problem, [node for node in graph.nodes if node.op == "placeholder"])
    results = next(iter(reversed(graph.nodes))).args[0]
    for at, (node, like) in enumerate(zip(results, problem.expected, strict=True)):
        own = reshaped(index, like.shape)
        place = f"out_{at} + everywhere + ({offset(own, like.stride())})"
        writer.lines.append(f"tl.store({place}, {writer.value(node, own)}, mask=inside)")
    return writer.lines


def _decompositions() -> dict[Any, Any]:
    from torch._decomp import decomposition_table

    kept = {*_FORMULAS, *_RESHAPES, *_COPIES, *_CONSTANTS, "pow", "copy"}
    return get_decompositions([op for op in decomposition_table if _name(op) not in kept])


def _name(operator: Any) -> str:
    return str(operator.__name__).partition(".")[0]


class _Writer:
    """Computes in FP32 throughout, and rounds only to store."""

    def __init__(self, problem: Problem, inputs: list[fx.Node]) -> None:
        self.problem, self.inputs = problem, inputs
        self.lines: list[str] = []
        self.known: dict[tuple[fx.Node, Index], str] = {}

    def value(self, node: Any, index: Index) -> str:
        """Return the name of a node's value at an index, to whose shape it is broadcast."""
        if not isinstance(node, fx.Node):
            return _constant(node)
        shape = node.meta["val"].shape
        last = index[len(index) - len(shape) :]
        own = tuple(digits if size > 1 else () for digits, size in zip(last, shape, strict=True))
        if (node, own) not in self.known:
            code = self._code(node, own)
            if not code.isidentifier():
                self.lines.append(f"v{len(self.lines)} = {code}")
                code = f"v{len(self.lines) - 1}"
            self.known[node, own] = code
        return self.known[node, own]

    def _code(self, node: fx.Node, index: Index) -> str:
        dtype = node.meta["val"].dtype
        if node.op == "placeholder":
            return self._input(self.inputs.index(node) - 1, index, dtype)
        if node.op != "call_function" or (index and dtype not in (*FLOATS, torch.bool)):
            raise CannotRebuild(f"there is no Triton code for an epilogue in {dtype}")
        name, given = _name(node.target), list[Any](node.args)
        if name == "getitem" or name in _RESHAPES:
            return self.value(given[0], reshaped(index, given[0].meta["val"].shape))
        if name in _CONSTANTS:
            filled = f"tl.full((1, 1), {_constant(given[-1])}, tl.float32)"
            return _converted(filled, False, dtype == torch.bool)
        if name in (*_COPIES, "copy"):
            source = given[name == "copy"]
            return _converted(self.value(source, index), _is_bool(source), dtype == torch.bool)
        if name == "pow" and given[1] in range(1, _MOST_POWER + 1):
            return " * ".join([self.value(given[0], index)] * int(given[1]))
        if name not in _FORMULAS or node.kwargs.get("rounding_mode"):
            raise CannotRebuild(f"there is no Triton code for {name} in an epilogue")
        values = [self.value(each, index) for each in given]
        if not name.startswith("bitwise"):
            first = name == "where"
            values[first:] = [
                _converted(value, _is_bool(each), first and dtype == torch.bool)
                for value, each in zip(values[first:], given[first:], strict=True)
            ]
        if (alpha := node.kwargs.get("alpha", 1)) != 1:
            values[1] = f"({_constant(alpha)} * {values[1]})"
        return _FORMULAS[name].format(*values)

    def _input(self, at: int, index: Index, dtype: torch.dtype) -> str:
        if at < 0:
            return "sums"
        name = self.problem.names[at]
        if at in self.problem.rebuilt.numbers:
            return name
        loaded = f"tl.load({name} + ({offset(index, self.problem.inputs[at].stride())}))"
        return f"{loaded} != 0" if dtype == torch.bool else f"{loaded}.to(tl.float32)"


def _is_bool(node: Any) -> bool:
    return isinstance(node, fx.Node) and node.meta["val"].dtype == torch.bool


def _converted(value: str, is_bool: bool, to_bool: bool) -> str:
    if is_bool == to_bool:
        return value
    return f"({value} != 0)" if to_bool else f"{value}.to(tl.float32)"


def _constant(value: Any) -> str:
    number = float(value)
    return f"({number!r})" if math.isfinite(number) else f'float("{number}")'
