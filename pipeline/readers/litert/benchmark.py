"""One benchmark as the tool reports it, in which some time is listed twice."""

from dataclasses import dataclass, field

from rankscope._pipeline.store.model_profile import Latency


@dataclass
class Entry:
    """A node, with its calls and time over all runs."""

    op: str
    name: str
    calls: float
    total_us: float


@dataclass
class Graph:
    entries: list[Entry] = field(default_factory=list)
    """In the order in which they first ran."""
    runs: int = 1
    timings: Latency | None = None
    """Of the sum of its entries."""
    unlisted_us: float = 0
    """The part of that sum for which the rows are missing."""
    is_cut: bool = False


@dataclass
class Benchmark:
    graphs: list[Graph] = field(default_factory=list)
    """The one that was invoked, and then those that its loops and branches run."""
    inside_delegates: Graph | None = None
    latency: Latency | None = None
    init_us: float | None = None
    delegates: list[str] = field(default_factory=list)
    """Those that the log names."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a delegate refused an operator."""
