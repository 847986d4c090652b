"""What the search for late ranks and slow links finds."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Culprit:
    scope: str
    """What is to blame: a `rank`, a `node` or a `link`."""
    pattern: str
    """When it is late: `always`, `sometimes` or `in_turns`."""
    ranks: list[int]
    hosts: list[str]
    cause: str
    """An activity of the graph, `descheduled` or `slow_link`."""
    evidence: str
    name: str | None = None
    """The kernel, operator or range that holds most of the excess."""
    late_steps: int | None = None
    steps: int | None = None
    excess_us: float | None = None
    cost_us: float | None = None
    cost_share: float | None = None
    last_share: float | None = None
    by_lengths: bool = False
    """Whether those that are late in turns have more to compute in those steps."""
