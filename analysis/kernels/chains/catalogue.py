"""Operators that need no kernel or no repeating, and sequences of operators that have a name."""

from collections.abc import Iterable

from rankscope._base.aten.chain import Link
from rankscope._base.aten.operators import Role

IDEMPOTENT = (
    *("clamp", "clamp_min", "clamp_max", "hardtanh", "relu", "relu6", "abs", "sign", "nan_to_num"),
    *("floor", "ceil", "trunc", "round"),
)

_VIEWS = (
    "view _unsafe_view reshape _reshape_alias view_as reshape_as flatten unflatten t transpose "
    "permute squeeze unsqueeze squeeze_ unsqueeze_ expand expand_as as_strided as_strided_ slice "
    "select narrow split split_with_sizes chunk unbind numpy_T mT"
)
_WITHOUT_TRAFFIC = (
    "empty empty_like empty_strided new_empty new_empty_strided resize_ to _to_copy type_as "
    "contiguous detach detach_ alias lift_fresh result_type size stride is_same_size "
    "is_floating_point resolve_conj resolve_neg dropout feature_dropout record_stream "
    "_has_compatible_shallow_copy_type"
)
VIEWS = frozenset(f"aten::{name}" for name in _VIEWS.split())
FREE = VIEWS | {f"aten::{name}" for name in _WITHOUT_TRAFFIC.split()}
"""The operators that move no data, unless through another operator that they call."""

PATTERNS = {
    "RMS normalisation": (
        "pow mean add rsqrt mul",
        "mul mean add rsqrt mul",
        "pow mean add sqrt div",
    ),
    "layer normalisation": (
        "mean sub pow mean add",
        "mean var sub",
        "mean sub var",
        "mean std sub",
    ),
    "GELU": ("pow mul add mul tanh add mul", "mul mul add mul tanh add mul", "erf add mul"),
    "gated activation": ("silu mul", "gelu mul"),
    "softmax": ("exp sum div",),
    "Adam update": ("addcmul sqrt div add addcdiv",),
}
"""Well-known computations, as they appear when written out operator by operator."""


def pattern_of(links: Iterable[Link]) -> str | None:
    names = f" {' '.join(link.op.name for link in links if link.op.role != Role.COPY)} "
    found = (name for name, forms in PATTERNS.items() if any(f" {f} " in names for f in forms))
    return next(found, None)
