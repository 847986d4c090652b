"""Tells rankscope's earlier output, which may be replaced, from a user's files, which may not."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from rankscope.errors import RankscopeError

EXPORT_START = b'{"rankscope_export":'
"""Marks an export, which holds many ranks' events again and may be saved beside their traces."""
_HEAD_BYTES = 1 << 14


def is_ours(path: Path, beginning: str) -> bool:
    """Return whether `path` is a plain file, no link, and starts with the pattern `beginning`."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(beginning.encode(), file.read(_HEAD_BYTES), re.DOTALL) is not None


def check_folder(folder: Path, beginnings: Mapping[str, str]) -> None:
    """Refuse a folder in which one of the names is taken by a file that begins otherwise."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise RankscopeError(f"{folder}: exists, and is no folder. Choose another --out.")
    for name, beginning in beginnings.items():
        if os.path.lexists(folder / name) and not is_ours(folder / name, beginning):
            raise RankscopeError(
                f"{folder}: holds the {name} of something else. Choose another --out."
            )


def followed(path: Path) -> Path:
    """Return the file that a link names, so that writing it keeps the link."""
    return Path(os.path.realpath(path))  # Before Python 3.13, `resolve` raises on a loop of links.


def page_beginning(kind: str) -> str:
    """Return the pattern of an HTML page whose title ends in `kind`."""
    return rf'\s*<!doctype html>.*href="data:,">\s*<title>[^<]* · {kind}</title>'
