"""What the store keeps of each file that it has read."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from rankscope._pipeline.store.handover import CostProfile, Header
from rankscope._pipeline.store.schema import Kind, Note


class SourceFile(msgspec.Struct, frozen=True):
    path: str
    """For people to read: bytes that are no UTF-8 are replaced."""
    size: int
    modified_ns: int
    path_bytes: bytes
    stamp: str = ""
    """A digest that changes when the file is replaced, also by one of the same size and date."""

    @property
    def location(self) -> Path:
        return Path(os.fsdecode(self.path_bytes))


class StepMark(msgspec.Struct, frozen=True, array_like=True):
    """A step as the host saw it."""

    step: int
    start_ns: int
    end_ns: int
    is_after_a_break: bool = False
    """Though its number follows the last, the time between them is part of neither."""


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """One process in one file. Its times, like its events', leave out `header.base_ns`."""

    source: SourceFile
    header: Header
    kinds: dict[int, int]
    """Number of events by `Kind`."""
    first_ns: int | None
    last_ns: int | None
    step_source: str | None
    steps: list[StepMark]
    profile: CostProfile | None = None
    """Of its hotspots, if it has any."""

    def count(self, kinds: Iterable[Kind] = Kind) -> int:
        return sum(self.kinds.get(kind, 0) for kind in kinds)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The code and sources that made a store, by which an unchanged source is recognised."""

    made_by: str
    """The release and a digest of its code: parts are reused only by the code that read them."""
    inputs: str
    """A digest of the sources, their files and their run records."""
    notes: list[Note] = []
    """Of files that belong to no run."""
    is_screened: bool = False
    """It holds only what may be passed on, unlike a store of release 0.1.0."""
