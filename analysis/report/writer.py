"""Writes the job report: `index.html`, which needs nothing but a browser, and `report.json`."""

from collections.abc import Callable
from pathlib import Path

from rankscope._analysis.core.listings import listing
from rankscope._analysis.report import opening
from rankscope._analysis.report.chapters import chapters
from rankscope._analysis.report.formats import json_report
from rankscope._analysis.report.markup import as_html
from rankscope._analysis.report.page import Page
from rankscope._analysis.report.proposal_folder import write_proposal
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.advice import verdicts
from rankscope._base import atomic, outputs
from rankscope._base.wording import counted
from rankscope.errors import RankscopeError

REPORT_VERSION = 1
_KIND = "rankscope"
_BEGINNINGS = {
    "index.html": outputs.page_beginning(_KIND),
    "report.json": r'\{"format_version":\d+,"answers":',
}


def check_report_folder(out: Path) -> None:
    """Refuse a folder in which the report would replace anything but an earlier report."""
    outputs.check_folder(out, _BEGINNINGS)


def write_report(
    results: Results,
    answers: dict[str, list[str]],
    summary: list[str],
    out: Path,
    warn: Callable[[str], None],
) -> Path:
    """Write the files into `out`, and return the page's path."""
    page = _page(results, answers)
    head = {
        "format_version": REPORT_VERSION,
        "answers": page.answers,
        "verdicts": list(verdicts(results)),
        "summary": summary,
    }
    html = as_html(page)
    check_report_folder(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(out / "report.json") as draft, draft.open("wb") as file:
            file.writelines(map(str.encode, json_report(head, results.tables)))
        atomic.write_bytes(out / "index.html", html.encode())
        if warning := write_proposal(results, out):
            warn(warning)
    except OSError as error:
        raise RankscopeError(
            f"{out}: the report could not be written: {error.strerror}. Choose another --out."
        ) from error
    return out / "index.html"


def _page(results: Results, answers: dict[str, list[str]]) -> Page:
    names = dict.fromkeys(
        run.info.campaign or (run.name if run.ranks else run.info.config)
        for run in results.campaign.runs
    )
    return Page(
        _KIND,
        ", ".join(list(names)[:3]) + (" and more" if len(names) > 3 else ""),
        _subtitle(results),
        answers,
        chapters(results),
        opening.failures(results),
        opening.overview(results),
        listing("report/terms.yaml"),
        opening.lines(results),
    )


def _subtitle(results: Results) -> str:
    runs, ranks = results.tables["runs"], results.tables["ranks"]
    sizes = runs["ranks"].fillna(runs["run"].map(ranks["run"].value_counts())).dropna()
    facts = [counted(len(runs), "run")] if len(runs) > 1 else []
    if len(sizes):
        smallest = f"{sizes.min():,} to " if sizes.min() < sizes.max() else ""
        facts.append(smallest + counted(int(sizes.max()), "rank"))
    facts += list(ranks["device_name"].dropna().unique()[:2])
    if profilers := [name for name in runs["profiler"].dropna().unique() if name != "none"]:
        facts.append(f"profiler: {', '.join(profilers)}")
    return " · ".join(facts)
