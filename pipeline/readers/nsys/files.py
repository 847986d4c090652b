"""Gets an SQLite export for any file of Nsight Systems, without touching that file."""

import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rankscope._base.wording import printable
from rankscope._pipeline.readers.nsys.database import Database, opened
from rankscope._pipeline.readers.stream import Content, Unreadable, head_of

SQLITE = b"SQLite format 3\0"
REPORT = b"NVIDIA Tegra Profiler Report"
EXPORT_LIMIT_S = 3600

_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_PARTIAL_EXPORT = ("EXPORT_PARAM_TABLES_TO_EXPORT", "EXPORT_PARAM_TIMES_TO_EXPORT")


@contextmanager
def database_of(path: Path) -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="rankscope-nsys-") as folder:
        plain = _plain(path, Path(folder))
        if head_of(plain).startswith(REPORT):
            plain = _export(path, plain, Path(folder))
        with opened(plain) as database:
            yield database


def is_exported(report: Path, beside: Iterable[Path]) -> bool:
    """Return whether `report` is a .nsys-rep, and one of the other files a whole export of it."""
    return _export_among(report, beside) is not None


def _export_among(report: Path, files: Iterable[Path]) -> Path | None:
    """Find a report's export among files of its name. The session's id tells a stale one."""
    name = report.name.removesuffix(".gz")
    if not name.endswith(_REPORT_SUFFIXES):
        return None
    stem = name.rpartition(".")[0] + "."
    for file in files:
        if file.name.startswith(stem) and file.name != report.name:
            with suppress(Unreadable), opened(file) as database:
                session = database.settings("META_DATA_CAPTURE", "PROFILING_SESSION_UUID")
                is_whole = not any(database.settings("META_DATA_EXPORT", *_PARTIAL_EXPORT).values())
                head = head_of(report)
                if is_whole and any(uuid and uuid.encode() in head for uuid in session.values()):
                    return file
    return None


def _plain(path: Path, folder: Path) -> Path:
    try:
        with path.open("rb") as file:
            head = file.read(len(REPORT))
        if head.startswith((SQLITE, REPORT)):
            return _with_its_log(path, folder)
        content, plain = Content(path), folder / "inflated"
        with plain.open("wb") as file:
            file.writelines(content)
    except OSError as error:
        raise Unreadable(
            f"cannot be unpacked into {folder.parent}: {error.strerror}; set TMPDIR to another disk"
        ) from error
    if content.is_cut:
        raise Unreadable("the gzip data is cut off, and only a whole database can be read")
    return plain


def _with_its_log(path: Path, folder: Path) -> Path:
    """Return a database that includes its write-ahead log, which reading in place ignores."""
    log, whole = Path(f"{path.resolve()}-wal"), folder / "whole"
    if not log.is_file() or not log.stat().st_size:
        return path
    shutil.copyfile(path, whole)
    shutil.copyfile(log, f"{whole}-wal")
    # Damage is named when the copy is opened.
    with suppress(sqlite3.Error), closing(sqlite3.connect(whole)) as connection:
        connection.execute("PRAGMA wal_checkpoint")
    return whole


def _export(original: Path, report: Path, folder: Path) -> Path:
    nsys = shutil.which("nsys")
    if nsys is None:
        with suppress(OSError):
            if export := _export_among(original, sorted(original.parent.iterdir())):
                return export
        raise Unreadable(
            "a report of Nsight Systems, which only nsys can open, and nsys is not on PATH; load "
            "it, or run `nsys export --type sqlite FILE` where it is and give the .sqlite file"
        )
    # nsys goes by the suffix, and expands % in the names that it is given.
    (folder / "in.nsys-rep").symlink_to(report.absolute())
    command = [str(Path(nsys).absolute()), "export", "--type=sqlite", "--force-overwrite=true"]
    # NCCL's sizes are exported only as JSON, by an option that old versions refuse.
    for options in (["--include-json=true"], []):
        try:
            done = subprocess.run(
                [*command, "--quiet=true", *options, "--output=out.sqlite", "in.nsys-rep"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=EXPORT_LIMIT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Unreadable("`nsys export` passed the limit of an hour; run it by hand") from None
        except OSError as error:
            raise Unreadable(f"{nsys} cannot be run: {error.strerror}") from error
        if done.returncode == 0 and (folder / "out.sqlite").exists():
            return folder / "out.sqlite"
    said = " ".join(printable((done.stderr or done.stdout).decode(errors="replace")).split())
    raise Unreadable(
        f"`nsys export` failed ({said[:300] or f'exit code {done.returncode}'}); "
        "the report is damaged, or needs an nsys as new as the one that recorded it"
    )
