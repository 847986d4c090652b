"""Opens a store. Its runs and ranks are small handles that can be sent to a worker."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import h5py

from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.parts import Manifest, Part
from rankscope._pipeline.store.schema import FORMAT_NAME, FORMAT_VERSION, Columns, Note, RunInfo
from rankscope.errors import RankscopeError

TableName = Literal["ranks", "parts", "steps", "timings", "collectives", "calls"]


@dataclass(frozen=True)
class StoredRank:
    """The parts of a store that belong to one rank."""

    path: Path
    parts: list[int]
    bases_ns: list[int]

    def events(self, file: h5py.File) -> Events:
        return Events(self._groups(file), self.bases_ns)

    def infos(self, file: h5py.File) -> list[Part]:
        with hdf.damage_reported(self.path):
            return [hdf.read_document(group, "info", Part) for group in self._groups(file)]

    def _groups(self, file: h5py.File) -> list[h5py.Group]:
        with hdf.damage_reported(self.path):
            return [file[f"parts/{part}"] for part in self.parts]


@dataclass(frozen=True)
class StoredRun:
    path: Path
    number: int
    info: RunInfo

    def table(self, name: TableName) -> Columns:
        """Read one of a run's tables in docs/reference/store.md, such as `ranks` or `timings`."""
        if name not in get_args(TableName):  # A fault of ours, and none of the store's.
            raise ValueError(f"a run has no table {name!r}")
        with reading(self.path) as file:
            return hdf.read_table(file[f"runs/{self.number}/{name}"])

    def ranks(self) -> dict[int, StoredRank]:
        table, found = self.table("parts"), defaultdict(list)
        for row, rank in enumerate(table["rank"].tolist()):
            found[rank].append(row)
        return {
            rank: StoredRank(
                self.path, table["part"][rows].tolist(), table["base_ns"][rows].tolist()
            )
            for rank, rows in sorted(found.items())
        }


@dataclass(frozen=True)
class Store:
    path: Path
    manifest: Manifest
    runs: list[StoredRun]

    @property
    def notes(self) -> list[tuple[str | None, Note]]:
        """All notes, each with the name of its run if it has one."""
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
            StoredRun(path, number, hdf.read_document(file[f"runs/{number}"], "info", RunInfo))
            for number in range(len(file["runs"]))
        ]
        return Store(path, hdf.read_document(file, "manifest", Manifest), runs)


def read_parts(path: Path) -> dict[str, Part]:
    """Return the parts of a store or a shard, by the name of their group."""
    with reading(path) as file:
        names = (f"parts/{number}" for number in range(len(file["parts"])))
        return {name: hdf.read_document(file[name], "info", Part) for name in names}


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    with hdf.damage_reported(path), hdf.open_file(path) as file:
        yield file
