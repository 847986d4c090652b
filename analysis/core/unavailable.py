"""The answer of an analysis that the measurements do not allow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unavailable:
    reason: str
