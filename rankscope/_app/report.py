"""Analyses some sources, and writes their report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rankscope._analysis.advice.finding import Finding
from rankscope._analysis.advice.findings import all_findings
from rankscope._analysis.model.graph import compute
from rankscope._analysis.report import terminal
from rankscope._analysis.report.opening import summarise
from rankscope._analysis.report.results import analyse
from rankscope._analysis.report.writer import check_report_folder, write_report
from rankscope._analysis.scaling.forecast.request import Request
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine, LocalEngine


@dataclass(frozen=True)
class PublishedReport:
    page: Path
    findings: list[Finding]
    failures: list[str]
    answer: list[str]
    not_checked: str
    details: list[str]

    def in_brief(self, more: str) -> list[str]:
        """Return the answer, and a line that ends in how to see `more`."""
        return [*self.answer, f"{self.not_checked} {more}".lstrip()]


def publish(
    sources: Sequence[Path],
    out: Path,
    engine: Engine | None = None,
    site: str | None = None,
    warn: Tell = lambda _: None,
    request: Request | None = None,
) -> PublishedReport:
    """Write the report into the folder `out`."""
    check_report_folder(out)
    engine = engine or LocalEngine()
    campaign = open_campaign(sources, engine, warn, site)
    results = analyse(campaign, engine, request or Request())
    summary = summarise(results)
    page = write_report(results, summary, out, warn)
    return PublishedReport(
        page,
        compute(all_findings, campaign, engine),
        terminal.failures(results),
        terminal.answer(results),
        terminal.not_checked(results),
        terminal.details(results, summary),
    )
