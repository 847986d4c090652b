"""The operators that chains are made of. `rankscope fuse` calls these and no others.

The order and names of the parameters are those of ATen's `native_functions.yaml`.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    POINTWISE = auto()
    COMPARISON = auto()
    COPY = auto()
    REDUCTION = auto()
    NORMALISATION = auto()
    """Reduces, but gives a result like its first input."""
    PRODUCT = auto()
    CONVOLUTION = auto()


ANCHORS = (Role.PRODUCT, Role.CONVOLUTION)
"""Bound by arithmetic. A chain may only start with one."""


@dataclass(frozen=True)
class Operator:
    name: str
    """Without the namespace, and without the underscore of the form that works in place."""
    role: Role
    positional: int
    keywords: tuple[str, ...] = ()
    gives_float: bool = False
    """Even from integers."""
    can_rebuild: bool = True


def _all(names: str, role: Role, positional: int, *keywords: str, **traits: bool) -> list[Operator]:
    return [Operator(name, role, positional, keywords, **traits) for name in names.split()]


_FUNCTIONS = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan atan sinh cosh tanh "
    "sigmoid erf erfc erfinv asin acos asinh acosh atanh log_sigmoid"
)
_UNARY = (
    "neg abs sign sgn square floor ceil trunc round relu relu6 silu mish gelu selu hardswish "
    "hardsigmoid bitwise_not frac"
)
_BINARY = (
    "mul pow maximum minimum remainder fmod clamp_min clamp_max leaky_relu bitwise_and bitwise_or "
    "gelu_backward silu_backward sigmoid_backward tanh_backward hardswish_backward "
    "hardsigmoid_backward mish_backward floor_divide bitwise_xor fmax fmin hypot logaddexp celu "
    "hardshrink softshrink"
)
_TERNARY = (
    "clamp hardtanh softplus threshold where masked_fill lerp threshold_backward "
    "native_dropout_backward"
)
_GRADIENTS_OF_NORMS = (
    "native_layer_norm_backward native_batch_norm_backward cudnn_batch_norm_backward "
    "miopen_batch_norm_backward native_group_norm_backward"
)
_OPERATORS = (
    *_all(_FUNCTIONS, Role.POINTWISE, 1, gives_float=True),
    *_all("div atan2 logit xlogy", Role.POINTWISE, 2, gives_float=True),
    *_all(_UNARY, Role.POINTWISE, 1),
    *_all(_BINARY, Role.POINTWISE, 2),
    *_all(_TERNARY, Role.POINTWISE, 3),
    *_all("elu nan_to_num", Role.POINTWISE, 4),
    *_all("hardtanh_backward leaky_relu_backward softplus_backward", Role.POINTWISE, 4),
    *_all("add sub rsub", Role.POINTWISE, 2, "alpha"),
    *_all("addcmul addcdiv", Role.POINTWISE, 3, "value"),
    # It is random, so two versions of it cannot be compared.
    *_all("native_dropout", Role.POINTWISE, 3, can_rebuild=False),
    *_all("eq ne lt le gt ge logical_and logical_or logical_xor", Role.COMPARISON, 2),
    *_all("logical_not isnan isinf", Role.COMPARISON, 1),
    *_all("copy", Role.COPY, 2),
    *_all("sum mean amax amin", Role.REDUCTION, 3),
    *_all("var std", Role.REDUCTION, 4),
    *_all("softmax log_softmax _softmax _log_softmax", Role.NORMALISATION, 3),
    *_all("_softmax_backward_data _log_softmax_backward_data", Role.NORMALISATION, 4),
    *_all("layer_norm group_norm", Role.NORMALISATION, 6),
    *_all("batch_norm", Role.NORMALISATION, 9),
    *_all(_GRADIENTS_OF_NORMS, Role.NORMALISATION, 0, can_rebuild=False),
    *_all("mm bmm", Role.PRODUCT, 2),
    *_all("addmm baddbmm", Role.PRODUCT, 3, "beta", "alpha"),
    *_all("convolution", Role.CONVOLUTION, 9),
)
OPERATORS = {f"aten::{op.name}{suffix}": op for op in _OPERATORS for suffix in ("", "_")}

SPREADS = ("var", "std")
