"""FLOPs and bytes of one call of an operator, from its recorded inputs."""

import re
from collections.abc import Sequence

from rankscope._analysis.kernels.hardware import (
    attention,
    convolutions,
    elementwise,
    matrices,
    reductions,
)
from rankscope._analysis.kernels.hardware.work import Call, Cost, Formula, NotRecorded
from rankscope._base.aten.arguments import Argument, Shape

# Operators that only call others, such as `linear`, `conv2d` or `to`, have no formula: autocast
# changes types inside them, and they do not always do the same.
_FORMULAS = {
    name: formula
    for module in (matrices, attention, convolutions, elementwise, reductions)
    for name, formula in module.FORMULAS.items()
}
_NAMESPACES = ("aten", "flash_attn")
_COMPILED = re.compile(r"triton_(poi|red|per)_")
_LARGEST = 2**62


def formula_for(operator: str) -> Formula | None:
    if _COMPILED.match(operator):
        return elementwise.compiled
    namespace, _, name = operator.partition("::")
    return _FORMULAS.get(name.removesuffix("_")) if namespace in _NAMESPACES else None


def cost(
    operator: str,
    inputs: Sequence[Argument],
    list_dtype: str | None = None,
    output: Shape | None = None,
    gradients: tuple[bool, bool] | None = None,
) -> Cost | None:
    """Return a call's cost, if it has a formula and what that needs. `Call` explains the rest."""
    formula = formula_for(operator)
    if formula is None or not inputs:
        return None
    try:
        found = formula(Call(operator.rpartition("::")[2], inputs, list_dtype, output, gradients))
    except (NotRecorded, LookupError, ValueError, TypeError, ArithmeticError):
        # Overloads and other versions of PyTorch share a name, but not its arguments.
        return None
    counts = (found.flops, found.read_bytes, found.written_bytes)
    return found if all(type(n) is int and 0 <= n < _LARGEST for n in counts) else None
