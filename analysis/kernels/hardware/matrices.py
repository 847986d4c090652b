"""Matrix products and recurrent layers. As in torch.utils.flop_counter, biases cost no FLOPs."""

import math
from functools import partial

from rankscope._analysis.kernels.hardware.work import (
    Call,
    Cost,
    Formula,
    NotRecorded,
    like,
    stored_bytes,
)
from rankscope._base.aten.arguments import Argument

# The bytes of an element of the result, where its type is not the operands'.
_RESULT_BYTES = {"_int_mm": 4, "_scaled_mm": 2, "_scaled_mm_v2": 2}


def _product(first: int, call: Call) -> Cost:
    """Cost a product of the operands at `first` and after it, added to what comes before."""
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


def _recurrent(call: Call) -> Cost:
    """Cost a recurrent layer: each weight meets each token once, and backward twice."""
    source, backward = call.tensor(0), call.name.endswith("_backward")
    # oneDNN runs one layer in one direction. cuDNN and MIOpen run all, and take a list of weights.
    shapes = call.inputs[1].shapes or (call.shape(1), call.shape(2))
    weights = sum(math.prod(shape) for shape in shapes if len(shape) == 2)
    tokens, states = call.shape(0)[:-1], shapes[1][-1]
    inputs, output = like(source) + like(source, (weights,)), like(source, (*tokens, states))
    # cuDNN and MIOpen end with a mask, whose last flag asks for the weights' gradient.
    mask = call.value(len(call.inputs) - 1)
    passes = 2 if backward and not (isinstance(mask, tuple) and not mask[-1]) else 1
    return Cost(
        flops=passes * 2 * math.prod(tokens) * weights,
        read_bytes=inputs + 2 * output * backward,
        written_bytes=inputs if backward else output,
        dtype=source.dtype,
    )


FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", *_RESULT_BYTES), partial(_product, 0)),
    **dict.fromkeys(("addmm", "addmv", "addbmm", "baddbmm"), partial(_product, 1)),
    "_addmm_activation": partial(_product, 1),
    **{
        name + direction: _recurrent
        for name in ("mkldnn_rnn_layer", "_cudnn_rnn", "miopen_rnn")
        for direction in ("", "_backward")
    },
}
