"""Fused attention. `flops` follows torch.utils.flop_counter, which counts masked scores too."""

from dataclasses import dataclass
from functools import partial

from rankscope._analysis.kernels.hardware.work import (
    Call,
    Cost,
    Formula,
    NotRecorded,
    like,
    stored_bytes,
)


@dataclass(frozen=True)
class Places:
    """The places of an operator's arguments. Query, key and value lead, after any gradient."""

    causal: int
    bias: int | None = None
    offsets: int | None = None
    """The place of the offsets of packed sequences, whose lengths a trace does not hold."""
    window: int | None = None
    """The place of the number of keys seen to the left. That for the right follows."""


_SDPA = "_scaled_dot_product_"
# Forward and backward, from ATen's native_functions.yaml and flash-attn's flash_attn_interface.py.
PLACES = {
    f"{_SDPA}flash_attention": (Places(4), Places(11)),
    f"{_SDPA}flash_attention_for_cpu": (Places(4, bias=5), Places(7, bias=8)),
    f"{_SDPA}efficient_attention": (Places(6, bias=3), Places(11, bias=4)),
    f"{_SDPA}cudnn_attention": (Places(6, bias=3), Places(14, bias=8)),
    f"{_SDPA}fused_attention_overrideable": (Places(5, bias=3), Places(13, bias=4)),
    "_flash_attention_forward": (Places(8, offsets=3, window=11), Places(11, window=15)),
    "_efficient_attention_forward": (Places(9, bias=3, offsets=4), Places(14, bias=4, offsets=6)),
    "_flash_attn_forward": (Places(5, window=6), Places(11, window=12)),
}
_FROM_LAST_KEY = 2
"""A value of the efficient kernel's `custom_mask_type`."""


def backward_of(name: str) -> str:
    return name.removesuffix("_forward") + "_backward"


def _attention(backward: bool, places: Places, call: Call) -> Cost:
    operands = query, key, value = [call.tensor(backward + at) for at in range(3)]
    shapes = [operand.shape or () for operand in operands]
    if any(len(shape) != 4 for shape in shapes) or any(
        offsets.elements > 1 for offsets in call.optional(places.offsets)
    ):
        raise NotRecorded
    length_at = 2 if call.name.startswith(_SDPA) else 1
    batch, heads, queries, width = (shapes[0][at] for at in (0, 3 - length_at, length_at, 3))
    keys, value_width = shapes[1][length_at], shapes[2][3]
    # Backward: the scores again, and the gradients of the scores, the value, the query and the key.
    per_score = 2 * (3 * width + 2 * value_width if backward else width + value_width)
    output = (*shapes[0][:3], value_width)
    result = like(query, output)
    return Cost(
        flops=batch * heads * queries * keys * per_score,
        masked_flops=batch * heads * _masked(call, places, queries, keys) * per_score,
        read_bytes=stored_bytes(*operands, *call.optional(places.bias)) + 2 * result * backward,
        written_bytes=like(query) + like(key) + like(value) if backward else result,
        dtype=query.dtype,
        output=None if backward else output,
    )


def _masked(call: Call, places: Places, queries: int, keys: int) -> int:
    """Count the scores of one head that a causal mask or a sliding window rules out."""
    causal, left, right = call.value(places.causal), None, None
    if places.window is not None:
        sides = (call.value(places.window + side) for side in range(2))
        left, right = (side if type(side) is int and side >= 0 else None for side in sides)
    right = 0 if causal else right
    # FlashAttention on a GPU aligns the last query with the last key; the others, the first two.
    from_last = causal == _FROM_LAST_KEY or ("flash" in call.name and "cpu" not in call.name)
    diagonal = keys - queries if from_last else 0
    after = 0 if right is None else _above(queries, keys, diagonal + right)
    return after + (0 if left is None else _above(keys, queries, left - diagonal))


def _above(rows: int, columns: int, diagonal: int) -> int:
    """Count the elements with column - row > diagonal: a triangle, less what juts out."""

    def triangle(cut: int) -> int:
        side = max(columns - 1 - diagonal - cut, 0)
        return side * (side + 1) // 2

    return triangle(0) - triangle(rows) - triangle(columns) + triangle(rows + columns)


FORMULAS: dict[str, Formula] = {
    **{name: partial(_attention, False, places) for name, (places, _) in PLACES.items()},
    **{backward_of(name): partial(_attention, True, back) for name, (_, back) in PLACES.items()},
}
