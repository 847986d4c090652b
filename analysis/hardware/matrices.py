"""Matrix products and attention. FLOPs follow torch.utils.flop_counter, which leaves out biases."""

import math
from functools import partial

from rankscope.analysis.arguments import Argument
from rankscope.analysis.hardware.work import Call, Cost, Formula, NotRecorded, like, stored_bytes

# The bytes of an element of the result, where its type is not the operands'.
_RESULT_BYTES = {"_int_mm": 4, "_scaled_mm": 2, "_scaled_mm_v2": 2}


def _product(first: int, call: Call) -> Cost:
    """The operands are at `first` and after it. What comes before is added to their product."""
    left, right = call.tensor(first), call.tensor(first + 1)
    left_shape, right_shape = call.shape(first), call.shape(first + 1)
    *batch, m, k = left_shape if len(left_shape) > 1 else (1, *left_shape)
    *_, other_k, n = right_shape if len(right_shape) > 1 else (*right_shape, 1)
    if k != other_k:
        raise NotRecorded
    output = (m, n) if call.name.startswith("addbmm") else (*batch, m, n)
    added = [call.tensor(0)] if first and call.value(3) != 0 else []
    width = _RESULT_BYTES.get(call.name)
    along = {"M" if _transposed(left) else "K", "K" if _transposed(right) else "N", "N"}
    return Cost(
        flops=2 * math.prod(batch) * m * n * k,
        read_bytes=stored_bytes(left, right, *added),
        written_bytes=math.prod(output) * width if width else like(left, output),
        dtype=left.dtype,
        output=output,
        dimensions=tuple(
            (name, size, name in along) for name, size in zip("MNK", (m, n, k), strict=True)
        ),
    )


def _transposed(matrix: Argument) -> bool:
    steps = matrix.strides or ()
    return len(steps) > 1 and steps[-2] == 1 and steps[-1] != 1


def _attention(first: int, heads_at: int, causal_at: int, call: Call) -> Cost:
    """Query, key and value start at `first`, which is 1 in the backward pass."""
    query, key, value = (call.tensor(first + at) for at in range(3))
    # Three dimensions are sequences packed end to end, whose lengths a trace does not hold.
    if any(len(call.shape(first + at)) != 4 for at in range(3)):
        raise NotRecorded
    length_at = 3 - heads_at
    batch, heads, queries, width = (call.shape(first)[at] for at in (0, heads_at, length_at, 3))
    keys, value_width = call.shape(first + 1)[length_at], call.shape(first + 2)[3]
    # Backward: the scores again, and the gradients of the scores, the value, the query and the key.
    per_score = 2 * (3 * width + 2 * value_width if first else width + value_width)
    masked = 0
    if call.value(causal_at):
        shorter = min(queries, keys)
        # PyTorch's own operators align the mask with the first key, the libraries with the last.
        aligned_first = heads_at == 1 and call.value(causal_at) is True
        masked = shorter * (shorter - 1) // 2 + aligned_first * queries * max(keys - queries, 0)
    output = (*call.shape(first)[:3], value_width)
    operands, result = stored_bytes(query, key, value), like(query, output)
    bias = [t for t in call.tensors[first + 3 :] if t.shape and t.shape[-2:] == (queries, keys)]
    bias = [tensor for tensor in bias if tensor.shape != output]
    return Cost(
        flops=batch * heads * queries * keys * per_score,
        masked_flops=batch * heads * masked * per_score,
        read_bytes=operands + stored_bytes(*bias[:1]) + (2 * result if first else 0),
        written_bytes=like(query) + like(key) + like(value) if first else result,
        dtype=query.dtype,
        output=None if first else output,
    )


# The dimension of the heads; the place of the causal flag, forward and backward.
_ATTENTION = {
    "_scaled_dot_product_flash_attention": (1, 4, 11),
    "_scaled_dot_product_flash_attention_for_cpu": (1, 4, 7),
    "_scaled_dot_product_efficient_attention": (1, 6, 11),
    "_scaled_dot_product_cudnn_attention": (1, 6, 14),
    "_flash_attention_forward": (2, 8, 11),
    "_efficient_attention_forward": (2, 9, 14),
    "_flash_attn_forward": (2, 5, 11),
}

FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", *_RESULT_BYTES), partial(_product, 0)),
    **dict.fromkeys(("addmm", "addmv", "addbmm", "baddbmm"), partial(_product, 1)),
    "_addmm_activation": partial(_product, 1),
    **{name: partial(_attention, 0, heads, at) for name, (heads, at, _) in _ATTENTION.items()},
    **{
        name.removesuffix("_forward") + "_backward": partial(_attention, 1, heads, at)
        for name, (heads, _, at) in _ATTENTION.items()
    },
}
