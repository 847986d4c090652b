"""Turns perf.data into text, which takes perf itself."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rankscope._base.wording import printable
from rankscope._pipeline.capture.profilers.perf import SCRIPT, environment
from rankscope._pipeline.readers.stream import Content, Unreadable

MAGIC = (b"PERFILE2", b"2ELIFREP")
_LIMIT_S = 3600
_BY_HAND = "`perf script -i FILE --header --ns -F +pid --show-switch-events > perf.txt`"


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
                    env=environment(),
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


def _plain(path: Path, folder: Path) -> Path:
    with path.open("rb") as file:
        if file.read(8) in MAGIC:
            return path.absolute()
    with (folder / "perf.data").open("wb") as file:
        file.writelines(Content(path))
    return folder / "perf.data"
