"""What earlier reports have left in a folder, and the removal of those that name people."""

import os
from collections.abc import Iterator
from pathlib import Path

from rankscope._analysis.report.centre.folder import ACCOUNT, INDEX, beginnings
from rankscope._base import atomic, outputs
from rankscope.errors import RankscopeError

ANONYMIZED = {"anonymized": True}
"""The mark that follows the kind in the `report.json` of a report that names nobody."""


def remove_named_reports(out: Path) -> None:
    """Deletes our own files in the accounts' folders. Reports further away are refused instead."""
    named = [folder for folder in _folders_below(out) if _named_files(folder)]
    if any(folder.parent != out or folder.is_symlink() for folder in named):
        raise RankscopeError(
            f"{out}: holds reports that are not anonymized, in a deeper or a linked folder. "
            "Choose another --out."
        )
    for folder in named:
        for path in _named_files(folder):
            path.unlink()
        if not any(folder.iterdir()):
            folder.rmdir()
    for name in beginnings(INDEX):
        for draft in atomic.drafts_of(out / name):
            draft.unlink()


def holds_other_files(out: Path) -> bool:
    """Whether `out` has anything besides the index and the accounts' reports."""
    index, account = beginnings(INDEX), beginnings(ACCOUNT)
    for path in out.iterdir():
        if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            if {file.name for file in path.iterdir()} != set(_our_files(path, account)):
                return True
        elif path.name not in index:
            return True
    return False


def _folders_below(out: Path) -> Iterator[Path]:
    for parent, names, _ in os.walk(out):
        yield from (Path(parent, name) for name in names if os.access(Path(parent, name), os.X_OK))


def _named_files(folder: Path) -> list[Path]:
    """Return our files that may name people, with the drafts that a killed command has left."""
    files = beginnings(ACCOUNT)
    is_anonymized = outputs.is_ours(
        folder / "report.json", files["report.json"] + ',"anonymized":true'
    )
    ours = [] if is_anonymized else [folder / name for name in _our_files(folder, files)]
    drafts = [draft for name in files for draft in atomic.drafts_of(folder / name)]
    # The guide has tables of the same name and form, which name nobody.
    is_account = any(path.name not in ("causes.csv", "trials.csv") for path in [*ours, *drafts])
    return [*ours, *drafts] if is_account else []


def _our_files(folder: Path, files: dict[str, str]) -> list[str]:
    return [name for name, beginning in files.items() if outputs.is_ours(folder / name, beginning)]
