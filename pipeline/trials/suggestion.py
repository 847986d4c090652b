"""What the trials are told of a finding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    run: str
    rule: str
    cause: str
    change: str
    """The lines that the rule tells the user to write."""
    saving_share: float | None
    """The predicted saving, as a share of an unprofiled step."""
    basis: str | None
    """`replay`, or `bound` if the saving can only be smaller."""
    facts: Mapping[str, Any]
    """The rule's own figures, such as the number of `workers` to try."""
    env: Mapping[str, str]
    """The variables with which a site's own rule is tried."""
