"""One process of a run. It is small enough to send to a worker."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankscope._pipeline.store.context import Context, context_of
from rankscope._pipeline.store.handover import Capture
from rankscope._pipeline.store.parts import Part
from rankscope._pipeline.store.reader import StoredRank, reading
from rankscope._pipeline.store.schema import SYSTEM, Array, Columns, Kind


@dataclass(frozen=True, eq=False)
class Rank:
    number: int
    host: str | None
    island: int
    """A number that is the same for all ranks whose clocks can be compared."""
    has_trace: bool
    has_hotspots: bool
    marks: Columns
    """`step`, `start_ns`, `end_ns` and `window` of its profiled steps, as its host saw them."""
    stored: StoredRank

    @property
    def has_steps(self) -> bool:
        return bool(len(self.marks["step"]))

    @cached_property
    def parts(self) -> list[Part]:
        """A description of each file that it left. A scan has `RankTrace.parts` instead."""
        with reading(self.stored.path) as file:
            return self.stored.infos(file)

    @cached_property
    def context(self) -> Context:
        return context_of(capture_in(self.parts))

    @property
    def traced_ns(self) -> Array:
        """The edges of its traces, or else of its record of the operating system.

        Capture's spans are left out, since they reach back to the start.
        """
        return np.array(
            [
                edge + base
                for part, base in zip(self.parts, self.stored.bases_ns, strict=True)
                for edge in (part.first_ns, part.last_ns)
                if (part.header.is_trace if self.has_trace else part.count(SYSTEM))
                and edge is not None
            ]
        )

    def count(self, kinds: Iterable[Kind]) -> int:
        """Count its events of those kinds."""
        return sum(part.count(kinds) for part in self.parts)


def capture_in(parts: list[Part]) -> Capture | None:
    return next(filter(None, (part.header.capture for part in parts)), None)
