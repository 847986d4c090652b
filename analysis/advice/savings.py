"""What a cause costs, and how much of that a change is expected to win."""

from dataclasses import dataclass
from typing import NamedTuple


class Range(NamedTuple):
    low: float
    likely: float
    high: float


@dataclass(frozen=True)
class Saving:
    """The share of a step that would go with its cause."""

    share: float
    basis: str
    """`replay` if the replayed step gains it, or `bound` if it is all that the cause took."""
    expected: Range | None = None
    """The shares of a step that the change wins, where a check has a model of the change."""
    remark: str = ""
    """What a reader must know to square it with the other figures."""

    def __mul__(self, factor: float) -> "Saving":
        return Saving(self.share * factor, self.basis)

    def as_bound(self) -> "Saving":
        return bound(self.share)

    def estimate(self, wins: Range) -> Range:
        """Return the shares of a step that the change wins, given its shares of the cost."""
        return self.expected or Range(*(part * self.share for part in wins))


def bound(share: float) -> Saving:
    return Saving(float(min(max(share, 0), 1)), "bound")


def between(low: float, likely: float, high: float) -> Saving:
    """Return the saving of a change that was modelled at its worst, likely and best."""
    high = bound(high).share
    likely = min(bound(likely).share, high)
    return Saving(high, "bound", Range(min(bound(low).share, likely), likely, high))
