"""Clears up after a run: its caches are kept for the next, and its other files become plain ones.

`python -m ...sweep ATTEMPT` does the part of one node: its local storage.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rankscope._base import atomic
from rankscope._pipeline.capture import protected
from rankscope._pipeline.protection.overlay import Overlay

_MARK = "/dev/null/"
_GONE, _LINK, _MOVED = f"{_MARK}gone", f"{_MARK}link/", f"{_MARK}moved/"
"""The marks of library/overlay.h."""
_UNFINISHED = re.compile(r"\.?locks?|.*\.(lock|incomplete|partial|tmp)|\.?tmp.*|__pycache__")
_LEFT_IN_TMP = re.compile(r"tmp\w{8}|(pymp|torch\w*|rankscope|nccl|ompi|mpich|ucx|psm\d?)[-_.].*")
_MOST_LOCAL_BYTES = 256 << 20


def _entries(folder: Path) -> Iterator[Path]:
    """Yield everything below `folder`, each directory after what is in it."""
    with suppress(OSError):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        for path in list(folder.iterdir()):
            if not path.is_symlink() and path.is_dir():
                yield from _entries(path)
            yield path


def remove(folder: Path) -> None:
    for _ in _entries(folder):  # A script may have made its directories read-only.
        pass
    shutil.rmtree(folder, ignore_errors=True)


def _mark(path: Path) -> str:
    return os.readlink(path) if path.is_symlink() else ""  # noqa: PTH115


def _real(path: Path, upper: Path) -> Path:
    return "/" / path.relative_to(upper)


def _caches(overlay: Overlay, upper: Path) -> set[Path]:
    """Return the caches' folders in `upper`. A variable may name one that holds a whole project."""
    notes = (overlay.attempt / protected.CACHE_NOTES).glob("*")
    named = {line for note in notes for line in os.fsdecode(note.read_bytes()).split("\0")}
    found = {own for pattern in named if pattern[1:] for own in upper.glob(pattern[1:])}
    (workdir,) = overlay.settings("workdir")
    return {own for own in found if not Path(workdir).is_relative_to(_real(own, upper))}


def _keep_caches(upper: Path, caches: set[Path]) -> None:
    """Add the run's new entries to the real caches. Nothing there is replaced or removed."""
    for own in caches:
        for path in _entries(own):
            real, mark = _real(path, upper), _mark(path)
            parts = path.relative_to(own).parts
            if os.path.lexists(real) or any(map(_UNFINISHED.fullmatch, parts)):
                continue
            with suppress(OSError):
                if mark.startswith(_LINK) or path.is_file():
                    real.parent.mkdir(parents=True, exist_ok=True)
                if mark.startswith(_LINK):
                    real.symlink_to(mark.removeprefix(_LINK))
                elif path.is_file():
                    with atomic.replacing(real, durable=False) as draft:
                        shutil.move(path, draft)
        remove(own)


def _make_plain(upper: Path, temporary: list[Path]) -> list[Path]:
    """Leave only what the script wrote. Returns the real paths that it deleted or renamed."""
    for root in temporary:
        for path in (upper / root.relative_to("/")).glob("*"):
            if _LEFT_IN_TMP.fullmatch(path.name) and not os.path.lexists(_real(path, upper)):
                remove(path)
    deleted = []
    for path in _entries(upper):
        mark, mode = _mark(path), path.lstat().st_mode
        if (mark == _GONE or mode & stat.S_ISVTX) and os.path.lexists(_real(path, upper)):
            deleted.append(_real(path, upper))
        if stat.S_ISDIR(mode):
            with suppress(OSError):
                path.rmdir()
        elif (
            mark.startswith(_MARK)
            or not (stat.S_ISREG(mode) or mark)
            or "__pycache__" in path.parts
        ):
            path.unlink()
            if mark and mark != _GONE:
                path.symlink_to(mark.removeprefix(_LINK).removeprefix(_MOVED))
    return sorted(deleted)


def _keep(overlay: Overlay, folder: Path, completed: bool) -> Path:
    """Tidy one upper tree. After a run that did not complete, a cache's entry may be half made."""
    upper = folder / "files"
    _keep_caches(upper, _caches(overlay, upper) if completed else set())
    if deleted := _make_plain(upper, [*map(Path, overlay.settings("temporary"))]):
        with overlay.deletions.open("ab") as listing:
            listing.write(b"".join(bytes(path) + b"\n" for path in deleted))
    return upper


def local_storage(overlay: Overlay, completed: bool) -> None:
    """Clear up this node's storage. A large amount is a staged data set, and is not kept."""
    for folder in map(Path, overlay.settings("own")):
        if folder == overlay.folder:
            continue
        with suppress(OSError):  # Nodes that share the folder may all be at it.
            sizes = [path.lstat().st_size for path in _entries(_keep(overlay, folder, completed))]
            if sizes and sum(sizes) <= _MOST_LOCAL_BYTES:
                shutil.copytree(
                    folder / "files", overlay.folder / "files", symlinks=True, dirs_exist_ok=True
                )
        remove(folder)


def shared_storage(overlay: Overlay, completed: bool) -> None:
    upper = _keep(overlay, overlay.folder, completed)
    if any(upper.iterdir()):
        upper.rename(overlay.kept)
    remove(overlay.folder)


if __name__ == "__main__":
    local_storage(Overlay(Path(sys.argv[1])), completed=sys.argv[2] == "completed")
