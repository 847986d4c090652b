"""Normalisations, softmax, reductions, pooling and embeddings: few FLOPs for each byte."""

import math
from dataclasses import replace
from functools import partial

from rankscope._analysis.kernels.hardware.work import (
    Call,
    Cost,
    Formula,
    NotRecorded,
    like,
    per_dimension,
    producing,
    stored_bytes,
)
from rankscope._base.aten.arguments import Shape

_INDEX_BYTES = 8
# Operators whose result has the shape of their first argument, by FLOPs per element. A
# normalisation takes 1 for the mean, 3 for the variance and 4 to shift and scale twice.
_SAME_SHAPE = {
    8: """native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit
        _native_batch_norm_legit_functional _batch_norm_with_update native_layer_norm
        native_group_norm""",
    12: """native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward
        batch_norm_backward native_layer_norm_backward native_group_norm_backward""",
    4: """_native_batch_norm_legit_no_training _batch_norm_no_update batch_norm_elemt
        _fused_rms_norm _softmax_backward_data _log_softmax_backward_data""",
    5: "_softmax _log_softmax",
    7: "_fused_rms_norm_backward batch_norm_backward_elemt",
    1: "cumsum cumprod",
}
# The place of the dimensions, and FLOPs per element.
_REDUCTIONS = {
    **dict.fromkeys(("sum", "nansum", "mean", "prod", "amax", "amin", "all", "any"), (1, 1)),
    **dict.fromkeys(("max", "min", "argmax", "argmin"), (1, 1)),
    **dict.fromkeys(("var", "std", "var_mean", "std_mean"), (1, 4)),
    **dict.fromkeys(("norm", "linalg_vector_norm"), (2, 2)),
}


def _same_shape(flops: int, call: Call) -> Cost:
    source = call.tensor(0)
    # Any further large tensor is `out=`, and one of bytes is cuDNN's workspace.
    large = call.tensors[: 2 if "backward" in call.name else 1]
    small = [t for t in call.tensors if t.shape != source.shape and t.dtype != "unsigned char"]
    return producing(source, source.shape, flops * source.elements, stored_bytes(*large, *small))


def _reduction(dimensions_at: int, flops: int, call: Call) -> Cost:
    source, shape, over = call.tensor(0), call.shape(0), call.value(dimensions_at)
    over = (over,) if type(over) is int else over if isinstance(over, tuple) else ()
    gone = {at % len(shape) for at in over} if over and shape else set(range(len(shape)))
    output = tuple(1 if at in gone else size for at, size in enumerate(shape))
    if call.value(dimensions_at + 1) is not True and call.value(dimensions_at + 2) is not True:
        output = tuple(size for at, size in enumerate(shape) if at not in gone)
    if call.name in ("max", "min") and len(call.inputs) > 1 and call.inputs[1].shape is not None:
        raise NotRecorded  # Of two tensors, which calls `maximum` or `minimum`.
    return producing(source, output, flops * source.elements, stored_bytes(source))


def _pool(dimensions: int, call: Call) -> Cost:
    source, shape = call.tensor(0), call.shape(0)
    if "adaptive" in call.name:
        sides, flops = per_dimension(call.value(1), dimensions), source.elements
    else:
        kernel = per_dimension(call.value(1), dimensions)
        sides = _pooled(call, kernel)
        flops = math.prod((*shape[:-dimensions], *sides, *kernel))
    output = (*shape[:-dimensions], *sides)
    indices = _INDEX_BYTES * math.prod(output) * ("max" in call.name)
    found = producing(source, output, flops, stored_bytes(source))
    return replace(found, written_bytes=found.written_bytes + indices)


def _pooled(call: Call, kernel: Shape) -> Shape:
    count, is_max = len(kernel), "max" in call.name
    strides = per_dimension(call.value(2) or kernel, count)
    paddings = per_dimension(call.value(3), count)
    dilations = per_dimension(call.value(4) if is_max else (1,), count)
    rounds_up = call.value(5 if is_max else 4)
    sides = []
    for size, width, stride, padding, dilation in zip(
        call.shape(0)[-count:], kernel, strides, paddings, dilations, strict=True
    ):
        room = size + 2 * padding - dilation * (width - 1) - 1
        last = -(-room // stride) if rounds_up else room // stride
        # A window that would start in the padding is dropped.
        sides.append(last + (last * stride < size + padding))
    return tuple(sides)


def _pool_backward(call: Call) -> Cost:
    """Cost the backward pass of pooling, which is given the input for its shape alone."""
    gradient, source, *indices = call.tensors
    flops = gradient.elements if indices else source.elements
    return producing(source, source.shape, flops, stored_bytes(gradient, *indices[:1]))


def _embedding(call: Call) -> Cost:
    table, output = call.tensor(0), (*call.shape(1), call.shape(0)[-1])
    read_bytes = stored_bytes(call.tensor(1)) + min(like(table), like(table, output))
    return producing(table, output, 0, read_bytes)


def _embedding_backward(call: Call) -> Cost:
    gradient, rows = call.tensor(0), call.value(2)
    if rows is None:
        raise NotRecorded
    output = (rows, call.shape(0)[-1])
    return producing(gradient, output, gradient.elements, stored_bytes(gradient, call.tensor(1)))


_POOLS = {
    name.format(dimensions): dimensions
    for dimensions in (2, 3)
    for name in (
        "max_pool{}d_with_indices",
        "avg_pool{}d",
        "_adaptive_avg_pool{}d",
        "adaptive_max_pool{}d",
    )
}
FORMULAS: dict[str, Formula] = {
    **{n: partial(_same_shape, flops) for flops, ns in _SAME_SHAPE.items() for n in ns.split()},
    **{name: partial(_reduction, *rule) for name, rule in _REDUCTIONS.items()},
    **{name: partial(_pool, dimensions) for name, dimensions in _POOLS.items()},
    **{f"{name}_backward": _pool_backward for name in _POOLS},
    "embedding": _embedding,
    "embedding_dense_backward": _embedding_backward,
}
