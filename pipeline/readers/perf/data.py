"""Turns perf.data into text, which takes perf itself."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rankscope._base.wording import printable
from rankscope._pipeline.capture.profilers.perf import SCRIPT, environment
from rankscope._pipeline.readers.stream import Content, Unreadable

MAGIC = (b"PERFILE2", b"2ELIFREP")
_LIMIT_S = 3600
_BY_HAND = (
    "`perf script -i FILE --header --ns -F +pid --show-switch-events --show-task-events > perf.txt`"
)


@contextmanager
def text_of(path: Path) -> Iterator[Path]:
    if not (perf := shutil.which("perf")):
        raise Unreadable(
            f"a recording of Linux's perf, which is not on PATH; run {_BY_HAND} on the machine "
            "that recorded it, and give that text"
        )
    with tempfile.TemporaryDirectory(prefix="rankscope-perf-") as folder:
        text = Path(folder, "text")
        try:
            with text.open("wb") as file:
                done = subprocess.run(
                    [perf, *SCRIPT, "--header", "-i", _plain(path, Path(folder))],
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=subprocess.PIPE,
                    # In ~/.debug, perf keeps the programs as they were when it recorded them.
                    env=environment("HOME"),
                    timeout=_LIMIT_S,
                    check=False,
                )
        except subprocess.TimeoutExpired:
            raise Unreadable(f"perf passed the limit of an hour; run {_BY_HAND}") from None
        except OSError as error:
            raise Unreadable(f"cannot be converted in {folder}: {error.strerror}") from error
        if done.returncode or not text.stat().st_size:
            said = " ".join(printable(done.stderr.decode(errors="replace")).split())
            raise Unreadable(
                f"`perf script` failed ({said[:300] or f'exit code {done.returncode}'}); the file "
                "is cut off or damaged, or needs a perf as new as the one that recorded it"
            )
        yield text


def without_pieces(files: list[Path]) -> list[Path]:
    """Of the folder that `perf record --threads` writes, keep `data`, which stands for all."""
    return [
        path
        for path in files
        if not (re.fullmatch(r"data\.[0-9]+", path.name) and _has_pieces(path.with_name("data")))
    ]


def _has_pieces(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return path.name == "data" and path.with_suffix(".0").exists() and file.read(8) in MAGIC
    return False


def _plain(path: Path, folder: Path) -> Path:
    if _has_pieces(path):
        return path.absolute().parent
    with path.open("rb") as file:
        if file.read(8) in MAGIC:
            return path.absolute()
    with (folder / "perf.data").open("wb") as file:
        file.writelines(Content(path))
    return folder / "perf.data"
