"""Finds the stores, campaigns and folders of files that the user's sources stand for."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rankscope._pipeline.campaign import folder as campaign
from rankscope._pipeline.capture import snapshots
from rankscope._pipeline.readers import ctf, nsys
from rankscope._pipeline.readers.nsys.files import SQLITE
from rankscope._pipeline.readers.perf.data import without_pieces
from rankscope._pipeline.readers.rocprof import csv_files
from rankscope._pipeline.store.parts import SourceFile
from rankscope._pipeline.store.schema import AT_STEP, Note, RunInfo, TrialResult
from rankscope.errors import RankscopeError

MAX_FILES = 200_000

_HDF5 = b"\x89HDF\r\n\x1a\n"
_END_BYTES = 1 << 13
_REPORT = ("index.html", "report.json")


@dataclass(frozen=True)
class Unit:
    """Files that belong to one run, unless their content says otherwise."""

    path: Path
    name: str
    files: list[SourceFile]
    run: RunInfo | None = None
    """What a campaign knows of the run."""


@dataclass(frozen=True)
class Sources:
    given: list[Path]
    stores: list[SourceFile]
    units: list[Unit]

    @property
    def files(self) -> list[SourceFile]:
        return list(dict.fromkeys(file for unit in self.units for file in unit.files))


def discover(paths: Sequence[Path], ignore: Path | None = None) -> Sources:
    """Find the files of the sources. `ignore` is the store to be written, which may lie there."""
    given = list({path.resolve(): path for path in map(_existing, paths)}.values())
    stores: list[SourceFile] = []
    units: list[Unit] = []
    for path in _without_exported(given):
        if path.is_dir():
            found = list(_walk(path))
            kept = [_without_stores(unit) for unit in found]
            if not any(unit.files or unit.run for unit in kept):
                # Stores beside traces were made from them. Alone, they are what was meant.
                files = (file for unit in found for file in unit.files)
                stores += [file for file in files if file.location != ignore]
            units += [unit for unit in kept if unit.files or unit.run]
        elif is_hdf5(path):
            stores.append(_described(path))
        else:
            units.append(Unit(path, stem_of(path), [_described(path)]))
    return Sources(given, stores, units)


def is_hdf5(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_HDF5)) == _HDF5
    except OSError:
        return False


def _existing(path: Path) -> Path:
    try:
        usable = path.is_dir() or path.is_file()
        if not usable and path.exists():
            raise RankscopeError(f"{path}: a pipe or device. Save the trace to a file first.")
    except OSError as error:
        raise RankscopeError(f"{path}: {error.strerror}.") from error
    if not usable:
        raise RankscopeError(
            f"{path}: no such file or folder. Give a store, a campaign folder or traces."
        )
    return Path(os.path.abspath(path))  # noqa: PTH100  (`resolve` would lose a link's own name)


def stem_of(path: Path) -> str:
    name = path.name
    for suffix in (
        ".gz",
        ".json",
        ".trace",
        ".pt",
        ".sqlite",
        ".nsys-rep",
        ".db",
        "_kernel_trace.csv",
    ):
        name = name.removesuffix(suffix)
    return name or path.name


def _described(path: Path) -> SourceFile:
    # A broken link is kept, for the reader to report.
    status, raw = path.stat() if path.exists() else path.lstat(), os.fsencode(path)
    name = raw.decode(errors="replace")
    stamp = _stamp(path, status)
    for other in csv_files.family(path):  # They are read with it.
        stamp += _stamp(other, other.stat()) if other != path else ""
    return SourceFile(name, status.st_size, status.st_mtime_ns, raw, stamp)


def _described_traces(folder: Path, traces: list[Path]) -> SourceFile:
    """Describe the many files of an LTTng session as one, under the name of its folder."""
    files = [_described(path) for own in traces for path in sorted(own.rglob("*"))]
    stamp = hashlib.blake2b(repr(files).encode(), digest_size=12).hexdigest()
    return msgspec.structs.replace(
        _described(folder),
        size=sum(file.size for file in files),
        modified_ns=max(file.modified_ns for file in files),
        stamp=stamp,
    )


def _stamp(path: Path, status: os.stat_result) -> str:
    """Return a digest that changes when a file is replaced, even by one of the same date.

    tar and rsync keep a file's date, but neither its inode nor its time of change. Some file
    systems have neither, or only whole seconds, so the bytes at both ends count too.
    """
    stamp = hashlib.blake2b(b"%d %d" % (status.st_ino, status.st_ctime_ns), digest_size=12)
    with suppress(OSError), path.open("rb") as file:
        stamp.update(head := file.read(_END_BYTES))
        file.seek(max(0, status.st_size - _END_BYTES))
        stamp.update(file.read(_END_BYTES))
        if head.startswith(SQLITE):  # Its latest rows may lie in a log beside it.
            log = Path(f"{path.resolve()}-wal")
            stamp.update(_stamp(log, log.stat()).encode())
    return stamp.hexdigest()


def _without_stores(unit: Unit) -> Unit:
    files = [
        f for f in unit.files if not (f.path.endswith((".h5", ".hdf5")) and is_hdf5(f.location))
    ]
    return Unit(unit.path, unit.name, files, unit.run)


def _entries(folder: Path) -> tuple[list[SourceFile], list[Path]]:
    """List visible files and folders. Hidden ones are drafts, or another program's business."""
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        folders = [path for path in paths if path.is_dir()]
        files = [path for path in paths if path.is_file() or not path.exists()]
    except OSError as error:
        raise RankscopeError(f"{folder}: {error.strerror}.") from error
    if {path.name for path in files}.issuperset(_REPORT):
        files = [path for path in files if path.name not in _REPORT]
    return list(map(_described, _without_exported(files))), folders


def _without_exported(files: list[Path]) -> list[Path]:
    """Drop each report of Nsight Systems that has an export, which is read without nsys.

    Of the files that rocprofv3 or perf write for one recording, keep the one that stands for all.
    """
    alike = defaultdict(list)
    for path in files:
        alike[path.parent, path.name.partition(".")[0]].append(path)
    return [
        path
        for path in csv_files.without_relatives(without_pieces(files))
        if not nsys.is_exported(path, alike[path.parent, path.name.partition(".")[0]])
    ]


def _walk(top: Path) -> Iterator[Unit]:
    pending, most_files = [(top, top.name)], MAX_FILES
    seen: set[Path] = set()
    while pending:
        folder, name = pending.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        if campaign.is_campaign(folder):
            yield from _campaign_units(folder, name)
            continue
        files, folders = _entries(folder)
        if traces := ctf.traces_in(folder):
            files = [_described_traces(folder, traces), *([] if folder in traces else files)]
            folders = [sub for sub in folders if {sub, folder}.isdisjoint(traces)]
        if (most_files := most_files - len(files)) < 0:
            raise RankscopeError(
                f"{top}: more than the limit of {MAX_FILES:,} files. Name the folder of the traces."
            )
        yield Unit(folder, name, files)
        pending += [(sub, f"{name}/{sub.name}") for sub in reversed(folders)]


def _campaign_units(folder: Path, name: str) -> Iterator[Unit]:
    from rankscope._pipeline.merge.campaigns import runs_of  # Slow to import.

    for own, run in runs_of(folder):
        ranks = campaign.ranks_folder(folder, own)
        trials, notes = read_trials(campaign.trials_file(folder, own))
        run = msgspec.structs.replace(run, campaign=name, trials=trials, notes=run.notes + notes)
        yield Unit(ranks, run.name, _entries(ranks)[0] if ranks.is_dir() else [], run)
        yield from _snapshot_units(ranks.parent / snapshots.FOLDER, run)


def _snapshot_units(folder: Path, run: RunInfo) -> Iterator[Unit]:
    for step in sorted(int(own.name) for own in folder.glob("*/") if own.name.isdecimal()):
        later = RunInfo(
            name=f"{run.name}{AT_STEP}{step}",
            config=run.config,
            profiler=run.profiler,
            campaign=run.campaign,
            ranks=run.ranks,
            nodes=run.nodes,
            snapshot_step=step,
        )
        yield Unit(folder / str(step), later.name, _entries(folder / str(step))[0], later)


def read_trials(path: Path) -> tuple[list[TrialResult], list[Note]]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[TrialResult]), []
    except FileNotFoundError:
        return [], []
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        message = f"skipped: unreadable results of verify ({error})"
        return [], [Note("skipped", message, file=_described(path).path)]
