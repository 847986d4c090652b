"""Runs the checks on the run that stands for each configuration, and ranks what they find."""

from collections import defaultdict
from dataclasses import asdict, dataclass

import pandas as pd

from rankscope._analysis.advice.case import Case, Symptom, Unchecked
from rankscope._analysis.advice.checks import (
    accumulation,
    communication,
    copies,
    cores,
    fusion,
    host,
    idle_device,
    interruptions,
    late_ranks,
    loader,
    memory,
    network,
    precision,
    scaling,
    shapes,
    site_rules,
)
from rankscope._analysis.advice.finding import Finding
from rankscope._analysis.advice.rulebook import CAUSES, filled
from rankscope._analysis.model.main_run import main_repeats
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._base.engine import Engine
from rankscope._base.wording import spans
from rankscope._pipeline.store.reader import Run, Store

CHECKS = (
    *(cores, loader, interruptions, late_ranks, network, accumulation, communication),
    *(host, idle_device, precision, fusion, copies, shapes, memory, scaling, site_rules),
)
"""Roots before their symptoms: each sees what those before it have found."""

SCHEMA = {
    **dict.fromkeys(("run", "cause"), TEXT),
    "rank": "Int64",
    **dict.fromkeys(("ranks", "hosts"), TEXT),
    "saving_share": "float64",
    **dict.fromkeys(("evidence", "advice", "change", "title", "basis", "rule", "source"), TEXT),
}
CHECKS_SCHEMA = dict.fromkeys(("run", "cause", "status", "reason", "remedy"), TEXT)

_MOST_REPEATS = 5


@dataclass(frozen=True)
class Examination:
    run: Run
    findings: list[Finding]
    unchecked: list[Unchecked]


def findings(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(
        SCHEMA,
        (
            asdict(finding)
            | {"ranks": ",".join(spans(finding.ranks)) or None}
            | {"hosts": ",".join(finding.hosts) or None}
            for finding in all_findings(store, engine)
        ),
    )


def checks(store: Store, engine: Engine) -> pd.DataFrame:
    rows = []
    for examined in examinations(store, engine):
        found = {finding.cause for finding in examined.findings}
        for cause in CAUSES:
            gaps = [gap for gap in examined.unchecked if cause in gap.causes]
            gap = min(gaps, key=lambda gap: gap.remedy is None, default=None)
            status = "passed" if gap is None else "unchecked" if gap.remedy else "not_applicable"
            rows.append(
                {"run": examined.run.info.name, "cause": cause}
                | {"status": "found" if cause in found else status}
                | {"reason": gap and gap.reason, "remedy": gap and gap.remedy}
            )
    return frame(CHECKS_SCHEMA, rows)


def all_findings(store: Store, engine: Engine) -> list[Finding]:
    """The largest saving first."""
    return _ranked([each for examined in examinations(store, engine) for each in examined.findings])


@once_per_store
def examinations(store: Store, engine: Engine) -> list[Examination]:
    """One for each configuration."""
    configs = defaultdict(list)
    for run in store.runs:
        configs[run.info.config].append(run)
    return [
        _agreed([examine(store, engine, run) for run in main_repeats(runs)[:_MOST_REPEATS]])
        for runs in configs.values()
    ]


def examine(store: Store, engine: Engine, run: Run) -> Examination:
    case, unchecked = Case(store, engine, run), []
    for module in CHECKS:
        for answer in module.check(case):
            if isinstance(answer, Unchecked):
                unchecked.append(answer)
            elif case.counts(answer):
                case.found[:] = [*(s for s in case.found if s is not answer.explains), answer]
    return Examination(run, _ranked([_worded(case, s) for s in case.found]), unchecked)


def _agreed(repeats: list[Examination]) -> Examination:
    """The causes that most repeats show, each as the repeat with its middle saving does."""
    by_cause: dict[str, list[list[Finding]]] = defaultdict(list)
    for examined in repeats:
        for cause in dict.fromkeys(finding.cause for finding in examined.findings):
            by_cause[cause].append([f for f in examined.findings if f.cause == cause])
    agreed = [
        finding
        for each in by_cause.values()
        if len(each) > len(repeats) / 2
        for finding in sorted(each, key=lambda own: own[0].saving_share or 0)[(len(each) - 1) // 2]
    ]
    return Examination(repeats[0].run, _ranked(agreed), repeats[0].unchecked)


def _ranked(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: -(finding.saving_share or 0))


def _worded(case: Case, symptom: Symptom) -> Finding:
    rule = case.rules[symptom.rule]
    ranks = [int(rank) for rank in (case.ranks if symptom.ranks is None else symptom.ranks)]
    return Finding(
        run=case.run.info.name,
        rule=rule.name,
        cause=rule.cause,
        title=filled(rule.title, symptom.facts),
        rank=ranks[0] if len(ranks) == 1 and symptom.ranks and case.size > 1 else None,
        ranks=ranks,
        hosts=sorted({case.hosts[rank] for rank in ranks if rank in case.hosts}),
        saving_share=float(symptom.saving.share) if symptom.saving else None,
        basis=symptom.saving.basis if symptom.saving else None,
        evidence=symptom.evidence,
        advice=filled(rule.advice, symptom.facts),
        change=filled(rule.change, symptom.facts),
        source=rule.source,
        facts=symptom.facts,
        env=rule.env,
    )
