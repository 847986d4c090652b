"""Writes a page with its tables, for the eyes of those who were named."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pandas as pd

from rankscope._analysis.report.centre.document import Document, as_html
from rankscope._analysis.report.formats import as_csv, as_json
from rankscope._base import atomic
from rankscope.errors import RankscopeError

REPORT_VERSION = 1
FILE_MODES = {"owner": 0o600, "group": 0o640, "all": 0o644}
_ROWS_AT_ONCE = 20_000
_MARKS = ("index.html", "report.json", "guidelines.md")


@dataclass(frozen=True)
class Derived:
    """A table too large to be held whole in its public form."""

    rows: pd.DataFrame
    public: Callable[[pd.DataFrame], pd.DataFrame]


def pieces(table: pd.DataFrame | Derived) -> Iterator[pd.DataFrame]:
    """At least one, so that an empty table has its header."""
    rows, public = (table.rows, table.public) if isinstance(table, Derived) else (table, None)
    for first in range(0, len(rows) or 1, _ROWS_AT_ONCE):
        piece = rows.iloc[first : first + _ROWS_AT_ONCE]
        yield public(piece) if public else piece


def csv_of(table: pd.DataFrame | Derived) -> Iterator[str]:
    for at, piece in enumerate(pieces(table)):
        text = as_csv(piece)
        yield text.partition("\n")[2] if at else text


def json_of(table: pd.DataFrame | Derived) -> Iterator[str]:
    for at, piece in enumerate(pieces(table)):
        yield ("," if at else "[") + as_json(piece)[1:-2]
    yield "]\n"


def folder_name(account: str) -> str:
    """Any other name gets a digest, so that no two accounts share a folder on any file system."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", account):
        return account
    digest = hashlib.sha256(account.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', account)[:48]}.{digest}"


@dataclass(frozen=True)
class Folder:
    path: Path
    mode: int
    """Of its files."""

    def prepare(self, kind: str) -> None:
        """A folder that is not one of our reports keeps its own mode, and any page that it has."""
        mode = self.mode | (self.mode & 0o444) >> 2
        try:
            is_ours = not self.path.exists() or self._holds(kind)
            if not is_ours and (taken := [name for name in _MARKS if (self.path / name).exists()]):
                raise RankscopeError(
                    f"{self.path}: holds the {taken[0]} of something else. Choose another --out."
                )
            self.path.mkdir(mode, parents=True, exist_ok=True)
            if is_ours and (status := self.path.stat()).st_uid == os.getuid():
                self.path.chmod(mode | status.st_mode & stat.S_ISGID)
        except OSError as error:
            raise self._failure(error) from error

    def _holds(self, kind: str) -> bool:
        with suppress(FileNotFoundError), (self.path / "report.json").open("rb") as file:
            return f'"kind":"{kind}"'.encode() in file.read(100)
        return False

    def write(self, name: str, texts: Iterable[str]) -> Path:
        try:
            with atomic.replacing(self.path / name) as draft:
                draft.touch(0o600, exist_ok=False)
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.writelines(texts)
                draft.chmod(self.mode)
        except OSError as error:
            raise self._failure(error) from error
        return self.path / name

    def publish(
        self,
        page: Document,
        about: Mapping[str, object],
        tables: Mapping[str, pd.DataFrame | Derived],
    ) -> Path:
        """`index.html`, `report.json` and a CSV file for each table. Returns the page's path."""
        self.prepare(page.kind)
        for name, table in tables.items():
            self.write(f"{name}.csv", csv_of(table))
        head = {"format_version": REPORT_VERSION, "kind": page.kind, **about}
        head["summary"] = page.summary
        self.write("report.json", _report(head, tables))
        return self.write("index.html", [as_html(page)])

    def _failure(self, error: OSError) -> RankscopeError:
        return RankscopeError(
            f"{self.path}: cannot be written to: {error.strerror}. Choose another --out."
        )


def _report(
    head: Mapping[str, object], tables: Mapping[str, pd.DataFrame | Derived]
) -> Iterator[str]:
    yield msgspec.json.encode(head).decode()[:-1] + ',"tables":{'
    for at, (name, table) in enumerate(tables.items()):
        yield f'{"," if at else ""}"{name}":'
        yield from json_of(table)
    yield "}}\n"
