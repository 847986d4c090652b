"""Atomic writes, and node-local staging."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def hidden_sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which becomes `path` once it is whole."""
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


def staging_folder(staging_dir: str | None) -> tempfile.TemporaryDirectory[str]:
    """Node-local storage, or the temporary folder where the node lacks what the site promised."""
    wanted = os.path.expandvars(staging_dir or "")
    if wanted and "$" not in wanted:
        try:
            Path(wanted).mkdir(parents=True, exist_ok=True)
            return tempfile.TemporaryDirectory(prefix="rankscope-", dir=wanted)
        except OSError:
            pass
    return tempfile.TemporaryDirectory(prefix="rankscope-")
