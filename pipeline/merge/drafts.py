"""A run while its files are being sorted out."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from rankscope._pipeline.merge.sources import Unit
from rankscope._pipeline.readers.file_names import rank_in_name
from rankscope._pipeline.store.plans import Placed
from rankscope._pipeline.store.schema import SYSTEM, Note

SAME_JOB_NS = 600 * 10**9
"""Traces that lie further apart than any clock skew come from different jobs."""

_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,6})(?:\.[a-z]+)*$")
_VERSION_IN_NAME = re.compile(
    r"(?<![a-z])(?:before|after|old|new|baseline|orig|original|optimi[sz]ed|fixed)(?![a-z])"
)


@dataclass
class Draft:
    unit: Unit
    name: str
    world_size: int | None
    ranks: dict[int, list[Placed]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    is_numbered: bool = True
    """False if its ranks were made up."""
    config: str | None = None
    """Where that is not its name, as when a folder holds the output of several profilers."""

    @property
    def parts(self) -> list[Placed]:
        return [placed for _, parts in sorted(self.ranks.items()) for placed in parts]

    @property
    def profiler(self) -> str | None:
        parts = [placed.part for own in self.ranks.values() for placed in own]
        found = (
            p.header.format for p in parts if p.header.is_trace or p.profile or p.count(SYSTEM)
        )
        return next(found, None)

    def absorb(self, other: "Draft") -> None:
        for rank, own in other.ranks.items():
            self.ranks.setdefault(rank, []).extend(own)
        self.notes += other.notes


def rank_of(placed: Placed) -> int | None:
    """Return a part's rank as its header says, or else its file's name."""
    stated, path = placed.part.header.rank, Path(placed.part.source.path)
    if stated is None and placed.part.header.flight and (number := _LAST_NUMBER.search(path.name)):
        return int(number[1])  # PyTorch puts the rank after a prefix of the user's choice.
    return rank_in_name(path.name, path.parts[-2:-4:-1]) if stated is None else stated


def version_in_name(placed: Placed) -> list[str]:
    """Return the words in a file's name that tell versions of a job apart, such as `old`."""
    return _VERSION_IN_NAME.findall(Path(placed.part.source.path).name.lower())


def span_of(placed: Placed) -> tuple[int, int]:
    part = placed.part
    return (part.first_ns or 0) + placed.base_ns, (part.last_ns or 0) + placed.base_ns
