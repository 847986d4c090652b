"""Write the reports of `allocation` and the guide of `guidelines`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook, rulebook
from rankscope._analysis.centre import usage
from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.centre.jobs import listing
from rankscope._analysis.centre.join import own_hours
from rankscope._analysis.report.centre import index_page
from rankscope._analysis.report.centre.folder import FILE_MODES, Folder
from rankscope._analysis.report.centre.guide_page import Guide
from rankscope._analysis.report.centre.leftovers import holds_other_files
from rankscope._analysis.report.centre.phrases import impossible_jobs
from rankscope._analysis.report.formats import Derived, csv_of, json_of
from rankscope._app.console import Tell, tell_each
from rankscope._app.sites import load_site
from rankscope._app.summaries import load_studies
from rankscope._app.survey import SurveyRequest, take_survey
from rankscope._pipeline.campaign.sites import Site
from rankscope.errors import RankscopeError


def report_allocations(
    sources: Sequence[Path],
    request: SurveyRequest,
    site: str | None,
    out: Path | None,
    readable_by: str,
    workers: int | None,
    warn: Tell,
) -> tuple[UsageSurvey, Path | None]:
    """Return the survey, and the index of the reports if `out` asks for them."""
    if request.extend and not sources:
        raise RankscopeError("--extend needs findings to extend: give summaries or campaigns.")
    settings, book = _site_and_rules(site)
    studies = load_studies(sources, book, workers, warn, discreet=request.anonymize)
    survey = _at_site(take_survey(request, studies), settings)
    tell_each(warn, [*survey.accounting.warnings, *survey.joined.warnings])
    tell_each(warn, [*index_page.warnings(survey), *impossible_jobs(survey.jobs)])
    if not (len(survey.jobs) or survey.is_uncovered):
        warn("the accounting has no job in this period")
    if not out:
        return survey, None
    index = index_page.write_allocations(survey, book, Folder(out, FILE_MODES[readable_by]))
    if earlier := index_page.earlier_reports(survey, out):
        tell_each(warn, [f"{out} still holds earlier reports, on {', '.join(earlier[:10])}"])
    if request.anonymize and holds_other_files(out):
        tell_each(warn, [f"{out} also holds files of your own, which were not anonymized"])
    return survey, index


def write_guidelines(
    sources: Sequence[Path],
    request: SurveyRequest,
    site: str | None,
    out: Path,
    readable_by: str,
    workers: int | None,
    warn: Tell,
) -> tuple[list[str], Path]:
    """Write the guide, and return its summary and its page."""
    uses_accounting = request.dumps or request.since
    of_accounting = (request.until, request.extend, request.cluster, request.columns)
    if not uses_accounting and any(of_accounting):
        raise RankscopeError(
            "--until, --extend, --cluster and --columns concern the accounting: "
            "give --sacct FILE, or --since to ask Slurm."
        )
    settings, book = _site_and_rules(site)
    studies = load_studies(sources, book, workers, warn)
    survey = _at_site(take_survey(request, studies), settings) if uses_accounting else None
    guide = Guide(studies, survey.joined if survey else own_hours(studies), survey, book)
    doubts = [*survey.accounting.warnings, *survey.accounting.caveats] if survey else []
    tell_each(warn, [*doubts, *guide.joined.warnings])
    page = guide.write(Folder(out, FILE_MODES[readable_by]))
    return list(guide.summary()), page


def usage_table(survey: UsageSurvey, by: str) -> pd.DataFrame:
    """Return a row for each `account`, `user` or `job`, or for each account's `cause` of waste."""
    if by == "cause":
        return survey.waste_by_account
    if by == "user":
        return usage.totals(survey.jobs, ["account", "user"])
    return listing(survey.jobs) if by == "job" else survey.accounts


def job_listing(survey: UsageSurvey, format: str) -> Iterable[str]:
    """Return the jobs as `csv` or `json`, in pieces, since there may be millions."""
    return (csv_of if format == "csv" else json_of)(Derived(survey.jobs, listing))


def _at_site(survey: UsageSurvey, site: Site | None) -> UsageSurvey:
    if site and (rate := site.charge_per_node_hour):
        survey = replace(survey, rate=rate, charge_unit=site.charge_unit)
    if site and site.idle_below is not None:
        survey = replace(survey, idle_below=site.idle_below)
    return survey


def _site_and_rules(name: str | None) -> tuple[Site | None, Rulebook]:
    site = load_site(name) if name else None
    return site, rulebook(site.advice.as_data() if site else {})
