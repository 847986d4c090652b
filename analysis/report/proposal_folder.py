"""Writes the section for a proposal as files of its own, unless the user has edited them."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from rankscope._analysis.report.formats import as_csv
from rankscope._analysis.report.markup import blocks_as_markdown
from rankscope._analysis.report.page import Heading, Picture
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import proposal
from rankscope._base import atomic

_NAMES = (proposal.TEXT, proposal.PLOT, proposal.DATA)


def write_proposal(results: Results, out: Path) -> str | None:
    """Bring the folder up to date. Return a warning if it was left as it is."""
    folder, rows = out / proposal.FOLDER, proposal.sizes(results)
    paths = [folder / name for name in _NAMES]
    if os.path.lexists(folder) and not _is_as_written(folder, paths):
        kept = f"{folder} was edited, so it is left as it is. Move it away to get a new one."
        return None if rows is None else kept
    if rows is None:
        for path in paths:
            path.unlink(missing_ok=True)
        return None
    blocks = proposal.blocks(results, rows)
    (plot,) = (block.svg.encode() for block in blocks if isinstance(block, Picture))
    text = blocks_as_markdown([Heading("Scaling and computing time"), *blocks]).encode()
    data = as_csv(rows.dropna(axis=1, how="all")).encode()
    folder.mkdir(exist_ok=True)
    for path, content in zip(paths, (text + _seal([text, plot, data]), plot, data), strict=True):
        atomic.write_bytes(path, content)
    return None


def _seal(contents: Iterable[bytes]) -> bytes:
    """Return a comment for the end of the text, by which any later edit shows."""
    return f"\n<!-- rankscope {hashlib.sha256(b''.join(contents)).hexdigest()[:16]} -->\n".encode()


def _is_as_written(folder: Path, paths: list[Path]) -> bool:
    if not any(map(os.path.lexists, paths)):
        return folder.is_dir()
    if not all(path.is_file() and not path.is_symlink() for path in paths):
        return False
    sealed, *others = (path.read_bytes() for path in paths)
    text = sealed[: -len(_seal([]))]
    return sealed == text + _seal([text, *others])
