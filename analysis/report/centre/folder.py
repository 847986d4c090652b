"""Writes a page with its tables, for the eyes of those who were named."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pandas as pd

from rankscope._analysis.report.centre.document import Document, as_html
from rankscope._analysis.report.formats import as_csv, as_json
from rankscope._base import atomic, outputs
from rankscope.errors import RankscopeError

REPORT_VERSION = 1
FILE_MODES = {"owner": 0o600, "group": 0o640, "all": 0o644}
_ROWS_AT_ONCE = 20_000

ACCOUNT, INDEX, GUIDE = "Allocation report", "Allocation reports", "Guidelines"
"""The kinds of page."""
_TOTALS = "jobs,attempts,node_hours,cpu_hours,gpu_hours,charge,"
_CAUSES = "cause,status,workloads,"
_RULES = "cause,rule,status,workloads,"
_TRIALS = "cause,rule,trial,changes_numerics,"
_BESIDE_PAGE = {
    ACCOUNT: {
        "account.csv": f"account,{_TOTALS}",
        "users.csv": f"account,user,{_TOTALS}",
        "partitions.csv": f"account,partition,{_TOTALS}",
        "outcomes.csv": "account,outcome,attempts,node_hours,",
        "sizes.csv": "account,resource,least,most,attempts,",
        "burn_down.csv": "account,time,node_hours,cpu_hours,gpu_hours,",
        "causes.csv": _CAUSES,
        "changes.csv": _RULES,
        "trials.csv": _TRIALS,
        "jobs.csv": "account,user,cluster,job_id,name,partition,qos,state,",
    },
    INDEX: {"accounts.csv": f"account,{_TOTALS}", "causes.csv": _CAUSES},
    GUIDE: {
        "guidelines.md": r"# Acceleration guide\n\nFrom [\d,]+ workloads?, measured on ",
        "recommendations.csv": _RULES,
        "causes.csv": _CAUSES,
        "trials.csv": _TRIALS,
        "job_sizes.csv": "workload,reduced_per_step,hardware,mode,",
        "frameworks.csv": "workload,hardware,ranks,nodes,pairs,",
    },
}


def beginnings(kind: str) -> dict[str, str]:
    """The files of a page of that kind, each with the pattern by which it is known as ours."""
    return {
        "index.html": outputs.page_beginning(kind),
        "report.json": rf'\{{"format_version":\d+,"kind":"{kind}"',
        **_BESIDE_PAGE[kind],
    }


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
        """Refuses to replace a user's file. A folder that is no report of ours keeps its mode."""
        mode = self.mode | (self.mode & 0o444) >> 2
        files = beginnings(kind)
        try:
            outputs.check_folder(self.path, files)
            is_ours = not self.path.exists() or (self.path / "report.json").exists()
            self.path.mkdir(mode, parents=True, exist_ok=True)
            if is_ours and (status := self.path.stat()).st_uid == os.getuid():
                self.path.chmod(mode | status.st_mode & stat.S_ISGID)
        except OSError as error:
            raise self._failure(error) from error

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
        # report.json is first, so that no table with names ever lies beside one that denies them.
        head = {"format_version": REPORT_VERSION, "kind": page.kind, **about}
        head["summary"] = page.summary
        self.write("report.json", _report(head, tables))
        for name, table in tables.items():
            self.write(f"{name}.csv", csv_of(table))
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
