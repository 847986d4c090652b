"""What the events around an operator tell of the arguments that its own record lacks."""

import re
from collections.abc import Iterator

from rankscope._analysis.kernels.hardware.families import operator_family
from rankscope._analysis.trace.operator_tree import OperatorTree
from rankscope._base.aten.arguments import Argument, Shape, arguments

_MOST_ROWS_AHEAD = 200
# ATen's kernels carry their type as a template argument. `cat` knows only its size.
_TYPES_IN_KERNELS = (
    (re.compile(r"OpaqueType<(\(unsigned int\))?1u?>"), "unsigned char"),
    (re.compile(r"BFloat16"), "c10::BFloat16"),
    (re.compile(r"Half|OpaqueType<(\(unsigned int\))?2u?>"), "c10::Half"),
    (re.compile(r"OpaqueType<(\(unsigned int\))?8u?>|(Functor|Copy\w*)<long"), "long"),
    (re.compile(r"(Functor|Copy\w*)<double"), "double"),
    (re.compile(r"(Functor\w*|Copy\w*)<float|OpaqueType<(\(unsigned int\))?4u?>"), "float"),
)


def list_dtype(tree: OperatorTree, row: int, kernel: str | None) -> str | None:
    """Infer a list's type from the kernel, or else from a nearby tensor like its first."""
    for pattern, dtype in _TYPES_IN_KERNELS:
        if kernel and pattern.search(kernel):
            return dtype
    members = next((a.shapes for a in _inputs(tree, row) if a.shapes), ())
    before = range(row - 1, max(row - _MOST_ROWS_AHEAD, -1), -1)
    for other in (*_inside(tree, row), *before) if members else ():
        for argument in _inputs(tree, other):
            if argument.shape == members[0]:
                return argument.dtype
    return None


def convolution_output(tree: OperatorTree, row: int) -> Shape | None:
    """Find the first image that a later operator takes, if this convolution can have made it."""
    source, weight = (argument.shape or () for argument in (*_inputs(tree, row), _NONE, _NONE)[:2])
    for other in _ahead(tree, row):
        shape = next((argument.shape for argument in _inputs(tree, other)), None) or ()
        if tree.host["start_ns"][other] < tree.host["end_ns"][row] or len(shape) != len(source):
            continue
        # It may be a parallel branch, which starts from the same input.
        beside = shape == source and operator_family(_name(tree, other)) == "convolution"
        fits = shape[:2] == (*source[:1], *weight[:1]) and all(
            side <= size + width
            for side, size, width in zip(shape[2:], source[2:], weight[2:], strict=False)
        )
        return shape if fits and not beside else None
    return None


def gradients(tree: OperatorTree, row: int) -> tuple[bool, bool] | None:
    """Tell whether the input's and the weight's gradient were made, by the operators inside."""
    # Old versions call one operator for each.
    names = [_name(tree, other) for other in _inside(tree, row)]
    of_input, of_weight = (
        any(f"backward_{what}" in name for name in names) for what in ("input", "weight")
    )
    return (of_input, of_weight) if of_input or of_weight else None


_NONE = Argument(None, "")


def _ahead(tree: OperatorTree, row: int) -> range:
    threads = tree.host["thread"][row : row + _MOST_ROWS_AHEAD]
    return range(row + 1, row + int((threads == threads[0]).sum()))


def _inside(tree: OperatorTree, row: int) -> Iterator[int]:
    for other in _ahead(tree, row):
        if tree.host["start_ns"][other] >= tree.host["end_ns"][row]:
            return
        yield other


def _inputs(tree: OperatorTree, row: int) -> tuple[Argument, ...]:
    return arguments(tree.details[tree.host["detail"][row]])


def _name(tree: OperatorTree, row: int) -> str:
    return str(tree.names[tree.host["name"][row]])
