"""Runs the checks on the run that stands for each configuration, and ranks what they find."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rankscope._analysis.advice import hangs, in_use
from rankscope._analysis.advice.case import CampaignCase, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks import (
    CAMPAIGN_CHECKS,
    CHECKS,
    accumulation,
    delegates,
    modules,
    whole_job,
)
from rankscope._analysis.advice.finding import Finding
from rankscope._analysis.advice.remedies import USE_CAPTURE, Remedy
from rankscope._analysis.advice.rulebook import CAUSES, Rule, filled
from rankscope._analysis.advice.savings import Range, Saving
from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.campaign import Campaign, main_repeats
from rankscope._analysis.model.derived import per_campaign, per_run
from rankscope._analysis.model.issuers import sampled_origins
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import campaign_table
from rankscope._analysis.tables.losses import losses
from rankscope._analysis.tables.registry import definition_of
from rankscope._base.wording import spans

_USED = (
    *("device_time", "fusion", "groups", "idle", "launches", "memory", "overlap", "stragglers"),
    "thread_states",
)
"""Between them, these tables need every scan that the checks do."""

SCHEMA = {
    **dict.fromkeys(("run", "cause"), TEXT),
    "rank": "Int64",
    **dict.fromkeys(("ranks", "hosts"), TEXT),
    "saving_share": "float64",
    **dict.fromkeys(("evidence", "advice", "change", "title", "basis", "rule", "source"), TEXT),
    **dict.fromkeys(("saving_low", "saving_high"), "float64"),
    "where": TEXT,
}
CHECKS_SCHEMA = dict.fromkeys(("run", "cause", "status", "reason", "remedy"), TEXT)

_MOST_REPEATS = 5
_OF_THE_WHOLE_JOB = (
    *whole_job.CAUSES,
    "startup",
    "checkpoint_io",
    "recompilation",
    "duplicate_data",
    "unused_gpus",
)
"""The causes whose savings are not taken from the window alone."""
_OF_PYTORCH = ("host_overhead", "host_sync", "memory_copy", "precision", "fusion")
"""The causes whose changes are lines of PyTorch."""


@dataclass(frozen=True)
class Examination:
    run: str
    findings: list[Finding]
    unchecked: list[Unchecked]


@per_run(*map(definition_of, _USED), accumulation.backward_passes, in_use.features, sampled_origins)
def _alone(run: Run) -> tuple[list[Symptom], list[Unchecked]]:
    case = Case(run)
    return case.found, _applied(CHECKS, case)


def _examined(campaign: Campaign) -> list[Run]:
    return [run for runs in campaign.configs.values() for run in main_repeats(runs)[:_MOST_REPEATS]]


@per_campaign(_alone, losses, runs=_examined)
def examinations(campaign: Campaign) -> list[Examination]:
    """Examine each configuration by the repeats of its main run."""
    repeats = grouped(_examined(campaign), lambda run: run.info.config).values()
    agreed = [_agreed([_examine(campaign, run) for run in runs]) for runs in repeats]
    return [_with_hangs(campaign, examined) for examined in agreed]


@per_campaign(examinations)
def all_findings(campaign: Campaign) -> list[Finding]:
    """Return the findings of all configurations, the most urgent first."""
    return _ranked([each for examined in examinations(campaign) for each in examined.findings])


@campaign_table(SCHEMA, all_findings)
def findings(campaign: Campaign) -> Rows:
    for finding in all_findings(campaign):
        lists = {"ranks": ",".join(spans(finding.ranks)), "hosts": ",".join(finding.hosts)}
        yield vars(finding) | {name: text or None for name, text in lists.items()}


@campaign_table(CHECKS_SCHEMA, examinations)
def checks(campaign: Campaign) -> Rows:
    for examined in examinations(campaign):
        found = {finding.cause for finding in examined.findings}
        for cause in CAUSES:
            gaps = [gap for gap in examined.unchecked if cause in gap.causes]
            gap = min(gaps, key=lambda gap: gap.remedy is None, default=None)
            status = "passed" if gap is None else "unchecked" if gap.remedy else "not_applicable"
            row = {"run": examined.run, "cause": cause} | (vars(gap) if gap else {})
            yield row | {"status": "found" if cause in found else status}


def _examine(campaign: Campaign, run: Run) -> Examination:
    found, unchecked = _alone(run)
    case = CampaignCase(run, list(found), campaign=campaign)
    if run.with_hotspots and not (run.has_trace or run.is_captured):
        why = "A profile of functions has neither steps nor a timeline."
        unchecked = [
            Unchecked(gap.causes, why, USE_CAPTURE.for_run(run)) if gap.remedy else gap
            for gap in unchecked
        ]
    unchecked = [*unchecked, *_applied(CAMPAIGN_CHECKS, case)]
    return Examination(run.name, _ranked([_worded(case, s) for s in case.found]), unchecked)


def _with_hangs(campaign: Campaign, examined: Examination) -> Examination:
    """Add a finding for each place at which a run of the configuration hung."""
    main, found = campaign.run(examined.run), dict[tuple[object, ...], Finding]()
    for run in campaign.configs[main.info.config]:
        if stall := run.info.stall:
            case, symptom = Case(run), hangs.symptom(stall)
            if case.counts(symptom):
                hosts = sorted({host for party in stall.culprits for host in party.hosts})
                finding = replace(_worded(case, symptom), hosts=hosts)
                found.setdefault((finding.rule, finding.where or run.name), finding)
    unchecked = examined.unchecked
    if main.info.stall and not main.has_trace:
        others = [cause for cause in CAUSES if cause != "hang"]
        unchecked = [Unchecked(others, "The run hung, and has no trace.")]
    elif main.info.model:
        others = [cause for cause in CAUSES if cause not in delegates.CAUSES]
        unchecked = [gap for gap in unchecked if gap.causes == delegates.CAUSES]
        unchecked.append(Unchecked(others, "The run is a benchmark of LiteRT."))
    elif not main.is_captured:
        unchecked = [*unchecked, Unchecked(["hang"], "No rank was seen to stand still.")]
    return Examination(examined.run, [*found.values(), *examined.findings], unchecked)


def _applied(names: Iterable[str], case: Case) -> list[Unchecked]:
    """Add what the checks find to the case, and return what they could not check."""
    unchecked = []
    for module in modules(names):
        for answer in module.check(case):
            if isinstance(answer, Unchecked):
                if isinstance(remedy := answer.remedy, Remedy):
                    remedy = remedy.for_run(case.run)
                unchecked.append(replace(answer, remedy=remedy))
            elif case.counts(answer):
                case.found[:] = [*(s for s in case.found if s is not answer.explains), answer]
    return unchecked


def _agreed(repeats: list[Examination]) -> Examination:
    """Keep the causes that most repeats show, each from the repeat with its middle saving."""
    alike = (own for one in repeats for own in grouped(one.findings, lambda f: f.cause).values())
    by_cause = grouped(alike, lambda own: own[0].cause)
    agreed = [
        finding
        for each in by_cause.values()
        if len(each) > len(repeats) / 2
        for finding in sorted(each, key=lambda own: own[0].saving_share or 0)[(len(each) - 1) // 2]
    ]
    return Examination(repeats[0].run, _ranked(agreed), repeats[0].unchecked)


def _ranked(found: list[Finding]) -> list[Finding]:
    """Put first what ends the job, and then the largest saving."""

    def place(one: Finding) -> tuple[bool, bool, float]:
        return one.cause != "hang", one.rule != "growing_memory", -(one.saving_share or 0)

    return sorted(found, key=place)


def _estimate(rule: Rule, saving: Saving) -> tuple[Range, str]:
    if rule.table:  # Nothing is known of what a site's own change wins.
        return Range(0, saving.share, saving.share), "bound"
    wins = Range(*rule.wins)
    is_whole = saving.basis == "replay" and wins.likely == 1
    return saving.estimate(wins), "replay" if is_whole else "estimate"


def _worded(case: Case, symptom: Symptom) -> Finding:
    rule = case.rules[symptom.rule]
    ranks = list(map(int, case.run.rank_table["rank"] if symptom.ranks is None else symptom.ranks))
    won, basis = _estimate(rule, symptom.saving) if symptom.saving else (None, None)
    is_of_window = rule.cause not in _OF_THE_WHOLE_JOB
    window_share = whole_job.window_share(case.run) if is_of_window else 1
    won = won and Range(*(share * window_share for share in won))
    is_offered = symptom.reaches and not (rule.cause in _OF_PYTORCH and in_use.is_native(case.run))
    return Finding(
        run=case.run.name,
        rule=rule.name,
        cause=rule.cause,
        title=filled(rule.title, symptom.facts),
        rank=ranks[0] if len(ranks) == 1 and symptom.ranks and case.run.size > 1 else None,
        ranks=ranks,
        hosts=sorted({case.run.hosts[rank] for rank in ranks if rank in case.run.hosts}),
        saving_share=won and float(won.likely),
        saving_low=won and float(won.low),
        saving_high=won and float(won.high),
        window_share=window_share,
        basis=basis,
        where=symptom.where or filled(rule.where, symptom.facts) or None,
        evidence=f"{symptom.evidence} {symptom.saving.remark if symptom.saving else ''}".rstrip(),
        advice=filled(rule.advice, symptom.facts),
        change=filled(rule.change, symptom.facts) if is_offered else "",
        source=rule.source,
        facts=symptom.facts,
        env=rule.env,
    )
