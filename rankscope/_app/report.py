"""Analyses some sources, and writes their report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rankscope._analysis.advice.finding import Finding
from rankscope._analysis.advice.findings import all_findings
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.graph import compute
from rankscope._analysis.report import terminal
from rankscope._analysis.report.opening import answers, summarise
from rankscope._analysis.report.results import analyse
from rankscope._analysis.report.writer import check_report_folder, write_report
from rankscope._analysis.scaling.forecast.request import Request
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine, LocalEngine
from rankscope._pipeline.campaign.folder import is_campaign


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
    with_details: bool = False,
) -> PublishedReport:
    """Write the report into the folder `out`."""
    check_report_folder(out)
    engine = engine or LocalEngine()
    campaign = open_campaign(sources, engine, warn, site)
    results = analyse(campaign, engine, request or Request())
    answered, summary = answers(results), summarise(results)
    page = write_report(results, answered, summary, out, warn)
    return PublishedReport(
        page,
        compute(all_findings, campaign, engine),
        terminal.failures(results, _folders(sources, campaign)),
        terminal.answer(results, answered),
        terminal.not_checked(results),
        terminal.details(results, summary) if with_details else [],
    )


def _folders(sources: Sequence[Path], campaign: Campaign) -> dict[str, Path]:
    """Find the campaigns' folders: among the sources, inside them, or around a store."""
    names = {run.info.campaign for run in campaign.runs if run.info.campaign}
    return {
        name: folder
        for source in sources
        for top in [source.parent if source.is_file() else source]
        for name in names
        for first, _, inner in [name.partition("/")]
        if first in (top.name, top.resolve().name) and is_campaign(folder := top / inner)
    }
