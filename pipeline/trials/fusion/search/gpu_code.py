"""Generates a Triton kernel: one loop of `tl.dot` for a product or convolution, and its epilogue.

A convolution is a product whose rows are the result's pixels, and whose depth runs over a window's
places and channels. Its left side is gathered as it is loaded.
"""

import math

from rankscope._base.aten.tiles import GpuTile, Product
from rankscope._pipeline.trials.fusion.graph import CannotRebuild
from rankscope._pipeline.trials.fusion.search import handover, triton_epilogue
from rankscope._pipeline.trials.fusion.search.problem import Problem, span
from rankscope._pipeline.trials.fusion.search.triton_epilogue import Digit, Index, offset, reshaped

_MOST_ELEMENTS = 2**31 - 2**16
"""Offsets have 32 bits."""


def product_of(problem: Problem) -> Product:
    tensors = [x for x in (*problem.inputs, *problem.expected) if not isinstance(x, int | float)]
    if any(span(tensor.shape, tensor.stride()) > _MOST_ELEMENTS for tensor in tensors):
        raise CannotRebuild("a tensor has over 2**31 elements")
    shape, item = problem.shape, problem.left.element_size()
    if window := problem.window:
        pixels, depth = math.prod(shape) // shape[1], math.prod(problem.right.shape[1:])
        sizes = (window.groups, pixels, shape[1] // window.groups, depth)
    else:
        sizes = (math.prod(shape[:-2]), shape[-2], shape[-1], problem.left.shape[-1])
    return Product(*sizes, item, problem.least_bytes)


def family(tile: GpuTile) -> tuple[int, ...]:
    """All tiles share their code, which Triton compiles for each."""
    return ()


def sizes(tile: GpuTile, product: Product) -> tuple[int, ...]:
    return tuple(tile)


def source(problem: Problem, tile: GpuTile) -> str:
    """Return Python whose `prepare(*sizes)` gives the kernel."""
    product = product_of(problem)
    batch, m, n = (
        (Digit(*each),)
        for each in (("batch", product.batch), ("m", product.rows), ("n", product.columns))
    )
    down, across = ((Digit(code, product.depth),) for code in ("k_down", "k_across"))
    within: list[str] = []
    if window := problem.window:
        image, *pixel = reshaped((m,), (problem.shape[0], *problem.shape[2:]))
        result: Index = (image, batch + n, *pixel)
        right: Index = (batch + n, *_channel_and_place(problem, down))
        channel, *place = _channel_and_place(problem, across)
        points = []
        for at, size in enumerate(problem.left.shape[2:]):
            steps, padding = (window.stride[at], window.dilation[at]), window.padding[at]
            point = f"({offset((pixel[at], place[at]), steps)} - {padding})"
            points.append((Digit(point, size),))
            within += [f"({point} >= 0) & ({point} < {size})"] if padding else []
        left: Index = (image, batch + channel, *points)
    else:
        rank = len(problem.shape)
        result, left, right = (
            index[-rank:] for index in ((batch, m, n), (batch, m, across), (batch, down, n))
        )
    return handover.render(
        "triton_kernel",
        problem=problem,
        product=product,
        left=offset(left, problem.left.stride()),
        right=offset(right, problem.right.stride()),
        within=within,
        epilogue=triton_epilogue.lines(problem, result),
    )


def _channel_and_place(problem: Problem, depth: tuple[Digit, ...]) -> Index:
    """Split the depth so that neighbours in it are neighbours in memory."""
    channels, *window = problem.right.shape[1:]
    if not problem.has_channels_last:
        return reshaped((depth,), (channels, *window))
    *place, channel = reshaped((depth,), (*window, channels))
    return (channel, *place)
