"""Writes a staff page and its tables into a folder that only the chosen readers can open."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rankscope._analysis.report.formats import Derived, csv_of, json_report
from rankscope._analysis.report.markup import as_html
from rankscope._analysis.report.page import Page
from rankscope._base import atomic, outputs
from rankscope.errors import RankscopeError

REPORT_VERSION = 1
FILE_MODES = {"owner": 0o600, "group": 0o640, "all": 0o644}

ACCOUNT, INDEX, GUIDE = "Allocation report", "Allocation reports", "Guidelines"
"""The kinds of page."""
SUMMARY = "Summary"
"""The heading of their one box of answers."""
_TOTALS = "jobs,attempts,node_hours,cpu_hours,gpu_hours,charge,"
_CAUSES = "cause,status,workloads,"
_WASTE = "account,cause,certainty,unit,hours,"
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
        "waste.csv": _WASTE,
        "waste_users.csv": "account,user,cause,certainty,unit,hours,",
        "waste_jobs.csv": "account,user,cluster,job_id,name,cause,",
        "jobs.csv": "account,user,cluster,job_id,name,partition,qos,state,",
    },
    INDEX: {"accounts.csv": f"account,{_TOTALS}", "causes.csv": _CAUSES, "waste.csv": _WASTE},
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
    """Return the files of a kind of page, each with the pattern by which it is known as ours."""
    return {
        "index.html": outputs.page_beginning(kind),
        "report.json": rf'\{{"format_version":\d+,"kind":"{kind}"',
        **_BESIDE_PAGE[kind],
    }


def folder_name(account: str) -> str:
    """Name an account's folder. An unusual name gets a digest, so that no two share a folder."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", account):
        return account
    digest = hashlib.sha256(account.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', account)[:48]}.{digest}"


def page_of(account: str) -> str:
    """Return the address of an account's page, from the index."""
    return f"{folder_name(account)}/index.html"


@dataclass(frozen=True)
class Folder:
    path: Path
    mode: int
    """The permissions of its files."""

    def prepare(self, kind: str) -> None:
        """Create the folder, or refuse it if a user's file would be replaced.

        A folder that holds no report of ours keeps its mode.
        """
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
        page: Page,
        about: Mapping[str, object],
        tables: Mapping[str, pd.DataFrame | Derived],
    ) -> Path:
        """Write `report.json`, a CSV file for each table, and the page. Return the page's path."""
        self.prepare(page.kind)
        # report.json is first, so that no table with names ever lies beside one that denies them.
        head = {"format_version": REPORT_VERSION, "kind": page.kind, **about}
        head["summary"] = page.answers[SUMMARY]
        self.write("report.json", json_report(head, tables))
        for name, table in tables.items():
            self.write(f"{name}.csv", csv_of(table))
        return self.write("index.html", [as_html(page)])

    def _failure(self, error: OSError) -> RankscopeError:
        return RankscopeError(
            f"{self.path}: cannot be written to: {error.strerror}. Choose another --out."
        )
