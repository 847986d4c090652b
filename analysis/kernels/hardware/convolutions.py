"""Convolutions, counted as direct ones whatever algorithm ran, as torch.utils.flop_counter does."""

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

_MOST_IMAGE_CHANNELS = 4

# The places of the stride, the padding and the dilation.
FORWARD = {
    **dict.fromkeys(("convolution", "_convolution", "convolution_overrideable"), (3, 4, 5)),
    **dict.fromkeys(("cudnn_convolution_relu", "miopen_convolution_relu"), (3, 4, 5)),
    **dict.fromkeys(("cudnn_convolution_add_relu", "miopen_convolution_add_relu"), (5, 6, 7)),
    **dict.fromkeys(("miopen_convolution", "mkldnn_convolution"), (4, 3, 5)),
    "cudnn_convolution": (3, 2, 4),
}
_MAY_BE_TRANSPOSED = ("convolution", "_convolution", "convolution_overrideable")
# The places of the output's gradient, the input and the mask. The weight is always the third.
# PyTorch had an operator for each library until 1.11.
BACKWARD = {
    "convolution_backward": (0, 1, 10),
    "convolution_backward_overrideable": (0, 1, 9),
    "cudnn_convolution_backward": (1, 0, 10),
    "cudnn_convolution_transpose_backward": (1, 0, 11),
    "miopen_convolution_backward": (1, 0, 9),
    "mkldnn_convolution_backward": (1, 0, 8),
}


def _forward(places: tuple[int, int, int], call: Call) -> Cost:
    source, weight = call.shape(0), call.shape(1)
    guessed = call.value(places[0]) is None
    transposed = call.name in _MAY_BE_TRANSPOSED and call.value(6) is True
    output = call.output if guessed else _output(call, places, transposed)
    if output is None or len(source) != len(weight) or min(output) < 0:
        raise NotRecorded
    flops = _flops(source if transposed else output, weight)
    found = producing(call.tensor(0), output, flops, stored_bytes(*call.tensors))
    guess = "no stride was recorded: the output is taken to be the next operator's input"
    assumption = guess if guessed else None
    return replace(found, filter_elements=math.prod(weight[2:]), assumption=assumption)


def _output(call: Call, places: tuple[int, int, int], transposed: bool) -> Shape:
    (batch, _, *sizes), (channels, per_group, *kernel) = call.shape(0), call.shape(1)
    settings = [per_dimension(call.value(at), len(sizes)) for at in places]
    sides = []
    for at, (size, width, stride, padding, dilation) in enumerate(
        zip(sizes, kernel, *settings, strict=True)
    ):
        reach = dilation * (width - 1) + 1
        if transposed:
            extra = per_dimension(call.value(7), len(sizes))[at]
            sides.append((size - 1) * stride - 2 * padding + reach + extra)
        else:
            sides.append((size + 2 * padding - reach) // stride + 1)
    return (batch, per_group * call.value(8) if transposed else channels, *sides)


def _backward(gradient_at: int, source_at: int, mask_at: int, call: Call) -> Cost:
    gradient, source, weight = call.tensor(gradient_at), call.tensor(source_at), call.tensor(2)
    outputs, inputs = call.shape(gradient_at), call.shape(source_at)
    mask, assumption = call.value(mask_at) or call.gradients, None
    if mask is None:
        mask = (inputs[1] > _MOST_IMAGE_CHANNELS, True)
        assumption = "which gradients were made was not recorded: both are assumed, but an image's"
    transposed = call.value(7) if call.name.startswith("convolution") else "transpose" in call.name
    if transposed is None:
        # A transposed convolution's weight starts with the input's channels, and it enlarges.
        transposed = call.shape(2)[0] == inputs[1] and (
            call.shape(2)[0] != outputs[1] or math.prod(outputs) > math.prod(inputs)
        )
    of_input, of_weight = map(bool, mask[:2])
    return Cost(
        flops=(of_input + of_weight) * _flops(inputs if transposed else outputs, call.shape(2)),
        read_bytes=stored_bytes(gradient, *[weight] * of_input, *[source] * of_weight),
        written_bytes=of_input * like(source) + of_weight * like(weight),
        dtype=gradient.dtype,
        output=inputs if of_input else None,
        filter_elements=math.prod(call.shape(2)[2:]),
        assumption=assumption,
    )


def _flops(positions: Shape, weight: Shape) -> int:
    """Count the FLOPs of using every weight once at each position of each sample."""
    return 2 * positions[0] * math.prod(positions[2:]) * math.prod(weight)


FORMULAS: dict[str, Formula] = {
    **{name: partial(_forward, places) for name, places in FORWARD.items()},
    **{name: partial(_backward, *places) for name, places in BACKWARD.items()},
}
