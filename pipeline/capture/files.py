"""Atomic writes, and node-local staging."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .protected import SCRATCH_VARIABLE


def hidden_sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden file to write, which becomes `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = hidden_sibling(path)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def copy(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)


@contextmanager
def staging_folder(staging_dir: str | None) -> Iterator[Path]:
    """Yield a node-local folder, or a temporary one where the node lacks what the site promised."""
    # A TemporaryDirectory would remove itself at exit, before capture has saved what is in it.
    folder = None
    # Elsewhere, a run's writes are diverted to the shared file system.
    wanted = os.environ.get(SCRATCH_VARIABLE) or os.path.expandvars(staging_dir or "")
    if wanted and "$" not in wanted:
        with suppress(OSError):
            Path(wanted).mkdir(parents=True, exist_ok=True)
            folder = tempfile.mkdtemp(prefix="rankscope-", dir=wanted)
    folder = folder or tempfile.mkdtemp(prefix="rankscope-")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
