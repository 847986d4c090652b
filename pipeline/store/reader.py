"""Opens a store. Its runs and ranks are small handles that can be sent to a worker."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import h5py
import msgspec

from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.hotspots import read_hotspots
from rankscope._pipeline.store.schema import (
    FORMAT_NAME,
    FORMAT_VERSION,
    Capture,
    Columns,
    Hotspots,
    Manifest,
    Note,
    Part,
    RunInfo,
)
from rankscope.errors import RankscopeError

TableName = Literal["ranks", "parts", "steps", "timings", "collectives", "calls"]


@dataclass(frozen=True)
class Rank:
    path: Path
    number: int
    parts: list[int]
    bases_ns: list[int]

    @contextmanager
    def events(self) -> Iterator[Events]:
        with reading(self.path) as file:
            yield Events([file[f"parts/{part}"] for part in self.parts], self.bases_ns)

    def hotspots(self, *, with_calls: bool = True) -> Hotspots | None:
        """None if it has none. Without calls, `arcs` and `stacks` are left empty."""
        with reading(self.path) as file:
            return read_hotspots([file[f"parts/{part}"] for part in self.parts], with_calls)

    def infos(self) -> list[Part]:
        with reading(self.path) as file:
            return [hdf.read_document(file[f"parts/{part}"], "info", Part) for part in self.parts]

    def capture(self) -> Capture | None:
        return next(filter(None, (part.header.capture for part in self.infos())), None)


@dataclass(frozen=True)
class Run:
    path: Path
    number: int
    info: RunInfo

    def table(self, name: TableName) -> Columns:
        """One of a run's tables in docs/reference/store.md, such as `ranks` or `timings`."""
        if name not in get_args(TableName):  # A fault of ours, and none of the store's.
            raise ValueError(f"a run has no table {name!r}")
        with reading(self.path) as file:
            return hdf.read_table(file[f"runs/{self.number}/{name}"])

    def ranks(self) -> list[Rank]:
        table, found = self.table("parts"), defaultdict(list)
        for row, rank in enumerate(table["rank"].tolist()):
            found[rank].append(row)
        return [
            Rank(self.path, rank, table["part"][rows].tolist(), table["base_ns"][rows].tolist())
            for rank, rows in sorted(found.items())
        ]


@dataclass(frozen=True)
class Store:
    path: Path
    manifest: Manifest
    runs: list[Run]
    derived: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """What analyses have worked out from it, for others to build on."""

    @property
    def notes(self) -> list[tuple[str | None, Note]]:
        """Each with the name of its run, if it has one."""
        of_runs = [(run.info.name, note) for run in self.runs for note in run.info.notes]
        return [*((None, note) for note in self.manifest.notes), *of_runs]


def open_store(path: Path) -> Store:
    with reading(path) as file:
        if file.attrs.get("format") != FORMAT_NAME:
            raise RankscopeError(
                f"{path}: an HDF5 file, but not a rankscope store. Give traces or a campaign."
            )
        if (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise RankscopeError(
                f"{path}: this store has the newer format version {version}, and this rankscope "
                f"reads up to {FORMAT_VERSION}. Upgrade rankscope."
            )
        runs = [
            Run(path, number, hdf.read_document(file[f"runs/{number}"], "info", RunInfo))
            for number in range(len(file["runs"]))
        ]
        return Store(path, hdf.read_document(file, "manifest", Manifest), runs)


def read_parts(path: Path) -> dict[str, Part]:
    """The parts of a store or a shard, by the name of their group."""
    with reading(path) as file:
        names = (f"parts/{number}" for number in range(len(file["parts"])))
        return {name: hdf.read_document(file[name], "info", Part) for name in names}


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    try:
        with hdf.open_file(path) as file:
            yield file
    except (OSError, KeyError, RuntimeError, msgspec.DecodeError) as error:
        raise RankscopeError(
            f"{path}: the store is damaged or cannot be read ({error}). "
            "Delete it and merge its sources again."
        ) from error
