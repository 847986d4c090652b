"""A product or convolution with its epilogue, made ready for a search: inputs and right results."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import fx

from rankscope._base.aten.chain import OperatorChain, Tensor
from rankscope._base.aten.operators import Role
from rankscope._base.wording import duration
from rankscope._pipeline.trials.fusion import agreement
from rankscope._pipeline.trials.fusion.graph import (
    DTYPES,
    CannotRebuild,
    Limits,
    Rebuilt,
    first_line,
    random_inputs,
)
from rankscope._pipeline.trials.fusion.search.any_size import rebuild_for_any_size

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_LONGEST_CALL_S = 2
_UNRECORDED = {"gelu": "approximate", "gelu_backward": "approximate", "div": "rounding_mode"}
"""The profiler leaves out arguments that are strings."""


@dataclass(frozen=True)
class Window:
    """How a convolution sweeps its input, with a number for each spatial dimension."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


@dataclass(frozen=True)
class Problem:
    chain: OperatorChain
    limits: Limits
    rebuilt: Rebuilt
    device: str
    inputs: list[Any]
    """Tensors and Python's numbers."""
    expected: agreement.Results

    @cached_property
    def anchor(self) -> fx.Node:
        nodes: list[fx.Node] = list(self.rebuilt.function.graph.nodes)
        return nodes[len(self.rebuilt.inputs)]

    @cached_property
    def roles(self) -> dict[str, int]:
        """The positions among the inputs of the anchor's `left`, `right` and any `bias`."""
        link = self.chain.links[0]
        is_biased_first = link.op.role == Role.PRODUCT and link.op.positional == 3
        names = ("bias", "left", "right") if is_biased_first else ("left", "right", "bias")
        named = zip(names, link.sources, strict=False)
        return {name: source.number for name, source in named if source}

    @cached_property
    def names(self) -> list[str]:
        """What the inputs are called in the code that is handed over."""
        known = {at: role for role, at in self.roles.items()}
        if self.window:
            known |= {self.roles["left"]: "images", self.roles["right"]: "weight"}
        return [
            known.get(at) or f"{'number' if at in self.rebuilt.numbers else 'operand'}_{at}"
            for at in range(len(self.inputs))
        ]

    @property
    def left(self) -> torch.Tensor:
        left: torch.Tensor = self.inputs[self.roles["left"]]
        return left

    @property
    def right(self) -> torch.Tensor:
        right: torch.Tensor = self.inputs[self.roles["right"]]
        return right

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the anchor's result."""
        result = self.chain.links[0].result
        assert result is not None
        return result.shape

    @cached_property
    def window(self) -> Window | None:
        if self.chain.links[0].op.role != Role.CONVOLUTION:
            return None
        size, given = tuple(self.right.shape[2:]), list[Any](self.anchor.args)
        # One number stands for all dimensions.
        stride, padding, dilation = (tuple(each * len(size))[: len(size)] for each in given[3:6])
        return Window(size, stride, padding, dilation, given[8])

    @property
    def has_channels_last(self) -> bool:
        """Whether a convolution's images or its weight have."""
        return any(tensor.is_channels_last for tensor in self.chain.inputs[:2])

    @property
    def least_bytes(self) -> int:
        return sum(t.bytes for t in self.rebuilt.inputs) + sum(t.nbytes for t in self.expected)

    @property
    def notes(self) -> tuple[str, ...]:
        names = dict.fromkeys(link.op.name for link in self.chain.links)
        lacks = ("the trace has no strides, so the inputs are taken to be contiguous",)
        has_strides = self.rebuilt.inputs[self.roles["right"]].strides
        return (
            self.rebuilt.notes
            + (() if has_strides else lacks)
            + tuple(
                f"a trace does not record `{_UNRECORDED[name]}`, so {name} has its default"
                for name in names
                if name in _UNRECORDED
            )
        )

    def epilogue(self, product: torch.Tensor, *inputs: Any) -> agreement.Results:
        """Finish the bare product or convolution: scale it, add the bias, and do what follows."""
        alpha, beta = (
            dict[str, Any](self.anchor.kwargs).get(name, 1) for name in ("alpha", "beta")
        )
        result = product if alpha == 1 else product * alpha
        if "bias" in self.roles and beta != 0:
            bias = inputs[self.roles["bias"]]
            bias = bias.reshape(-1, *(1 for _ in self.window.size)) if self.window else bias
            result = result + (bias if beta == 1 else bias * beta)
        interpreter = fx.Interpreter(self.rebuilt.function)
        results: agreement.Results = interpreter.run(*inputs, initial_env={self.anchor: result})
        return results

    def is_solved_by(self, results: agreement.Results) -> bool:
        dtypes = [DTYPES[link.result.dtype] for link in self.chain.links if link.result]
        within = agreement.tolerance([*dtypes, *([torch.float16] if self.in_tf32 else [])])
        return agreement.agree(self.expected, results, within, lambda: self._exact)

    @property
    def in_tf32(self) -> bool:
        """Whether PyTorch multiplies in TF32 here, which has the digits of a half."""
        if self.device != "cuda" or self.left.dtype != torch.float32 or torch.version.hip:
            return False
        backend = torch.backends.cudnn if self.window else torch.backends.cuda.matmul
        return bool(backend.allow_tf32) and torch.cuda.get_device_capability() >= (8, 0)

    @cached_property
    def _exact(self) -> agreement.Results:
        wide = rebuild_for_any_size(self.chain, self.limits, widened=True).function
        is_float = [torch.is_tensor(x) and x.is_floating_point() for x in self.inputs]
        doubles = [x.double() if f else x for x, f in zip(self.inputs, is_float, strict=True)]
        exact: agreement.Results = wide(*doubles)
        return exact


def pose(chain: OperatorChain, device: str, limits: Limits) -> Problem:
    """Rebuild a chain that starts with a product, and work out its results on random inputs."""
    rebuilt, anchor = rebuild_for_any_size(chain, limits), chain.links[0]
    if DTYPES[chain.inputs[0].dtype] not in FLOATS:
        raise CannotRebuild(f"the templates do not multiply {chain.inputs[0].dtype}")
    if anchor.op.role == Role.CONVOLUTION and anchor.given[6].value:
        raise CannotRebuild("there is no template for a transposed convolution")
    limits.check_room(sum(_span(t) * DTYPES[t.dtype].itemsize for t in rebuilt.inputs))
    for positive in (False, True):
        try:
            problem = _with_inputs(Problem(chain, limits, rebuilt, device, [], ()), positive)
        except (RuntimeError, ValueError, IndexError, MemoryError) as error:
            raise CannotRebuild(f"it does not run here: {first_line(error)}") from None
        if agreement.is_telling(problem.expected):
            return problem
    raise CannotRebuild("on random inputs it gives mostly NaN or infinity, so it cannot be checked")


def _with_inputs(empty: Problem, positive: bool) -> Problem:
    rebuilt, right = empty.rebuilt, empty.roles["right"]
    inputs: list[Any] = random_inputs(rebuilt, empty.device, positive=positive)
    # As a layer is initialised. Larger sums would saturate a tanh, which would then hide errors.
    shape = inputs[right].shape
    is_product = empty.chain.links[0].op.role == Role.PRODUCT
    depth = shape[-2] if is_product else math.prod(shape[1:])
    inputs[right] = inputs[right] / (depth if positive else math.sqrt(depth))
    for link in empty.chain.links:
        if link.op.name == "batch_norm" and (variance := link.sources[4]):
            inputs[variance.number] = inputs[variance.number].abs() + 0.5
    inputs = [
        rebuilt.numbers.get(at) or _as_recorded(values, rebuilt.inputs[at])
        for at, values in enumerate(inputs)
    ]
    start = time.thread_time()
    expected = rebuilt.function(*inputs)
    if empty.device == "cpu" and (took_s := time.thread_time() - start) > _LONGEST_CALL_S:
        raise CannotRebuild(f"one call takes {duration(took_s * 1e6)} here, too long for a search")
    return Problem(empty.chain, empty.limits, rebuilt, empty.device, inputs, expected)


def _as_recorded(values: torch.Tensor, recorded: Tensor) -> torch.Tensor:
    """Lay values out with the very strides of the trace, such as those of a slice."""
    if not recorded.strides:
        return values.contiguous()
    storage = values.new_zeros(_span(recorded))
    once = tuple(slice(None if step else 1) for step in recorded.strides)
    storage.as_strided(values[once].shape, recorded.strides).copy_(values[once])
    return storage.as_strided(recorded.shape, recorded.strides)


def as_tensor(value: Any) -> torch.Tensor:
    """Wrap a Python number, so that a trace takes it for an input and not for a constant."""
    is_tensor = isinstance(value, torch.Tensor)
    return value if is_tensor else torch.scalar_tensor(value, dtype=torch.float32)


def _span(tensor: Tensor) -> int:
    return span(tensor.shape, tensor.strides) if tensor.strides else tensor.elements


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Count the elements from a tensor's first to its last, gaps included."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
