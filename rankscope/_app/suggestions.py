"""Hands the trials what the analyses have found, as plain records."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path

from rankscope._analysis.advice.finding import Finding
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine
from rankscope._pipeline.campaign.folder import RunRecord, read_runs
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.trials import selection
from rankscope._pipeline.trials.agenda import Subject
from rankscope._pipeline.trials.clues import Suggestion
from rankscope._pipeline.trials.selection import Wishes


def suggestion_of(finding: Finding) -> Suggestion:
    return Suggestion(**{field.name: getattr(finding, field.name) for field in fields(Suggestion)})


def subjects(
    folder: Path, plan: Plan, runs: list[RunRecord], findings: Sequence[Finding], wishes: Wishes
) -> list[Subject]:
    """Return the runs on which the findings and the user's wishes are tried, with their trials."""
    suggestions = list(map(suggestion_of, findings))
    return selection.subjects(folder, plan, runs, suggestions, wishes, partial(main_run, folder))


def invitation(folder: Path, plan: Plan, findings: Sequence[Finding]) -> list[str]:
    """Return the lines that point to `verify`, if any of the findings can be tried."""
    everything = subjects(folder, plan, read_runs(folder), findings, Wishes(numerics=True))
    numerics = [trial.changes_numerics for subject in everything for trial in subject.tried]
    if not numerics:
        return []
    command = f"rankscope verify {shlex.quote(str(folder))}{' --numerics' * all(numerics)}"
    return [f"To measure the gain without changing the script: {command}"]


def main_run(folder: Path, records: Iterable[RunRecord]) -> RunRecord:
    """Choose among a campaign's runs as its report would."""
    by_name, campaign = {r.name: r for r in records}, open_campaign([folder], LocalEngine())
    return by_name[campaign.only(map(campaign.run, by_name)).main_run.name]
