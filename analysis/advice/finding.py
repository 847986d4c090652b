"""What a rule says of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Finding:
    run: str
    rule: str
    cause: str
    title: str
    rank: int | None = None
    """The rank, if it concerns just one of several."""
    ranks: Sequence[int]
    hosts: Sequence[str]
    saving_share: float | None
    """What the change is expected to win, as a share of an unprofiled step."""
    saving_low: float | None = None
    saving_high: float | None = None
    window_share: float = 1
    """The savings were scaled by this, since pauses or later steps make the mean step longer."""
    basis: str | None
    """How the saving is known: `replay`, `estimate`, or `bound` if it can only be smaller."""
    where: str | None = None
    """The place in the user's code, or the setting, that causes most of it."""
    evidence: str
    advice: str
    change: str
    source: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What the wording was filled in from, such as the number of `workers` to try."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables with which a site's own rule can be tried."""
