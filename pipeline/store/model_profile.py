"""What a benchmark tool measured of a model that only infers."""

import msgspec

LITERT = "litert"
XNNPACK = "XNNPACK"
"""The delegate that runs on the CPU."""


class ModelNode(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An operator at one place in the model. Its figures are for one inference."""

    op: str
    name: str
    calls: float
    time_us: float
    """Without the nodes that it holds, so that all nodes add up."""
    delegate: str | None = None
    """The one that ran it."""
    fell_back: bool = False
    splits: bool = False
    """It fell back, and the delegate has work both before and after it."""
    reason: str | None = None
    """Why the delegate refused it."""


class Latency(msgspec.Struct, frozen=True, kw_only=True):
    mean_us: float
    count: int | None = None
    max_us: float | None = None
    median_us: float | None = None
    p95_us: float | None = None


class ModelProfile(msgspec.Struct, frozen=True, kw_only=True):
    latency: Latency
    is_sum: bool
    """The latency is the operators' sum, and was not timed round the whole inference."""
    nodes: list[ModelNode] = []
    delegate: str | None = None
    """The one that was to run the model."""
    init_us: float | None = None

    @property
    def fallback(self) -> str:
        """Where the operators run that its delegate refuses."""
        return "the CPU's plain kernels" if self.delegate == XNNPACK else "the CPU"
