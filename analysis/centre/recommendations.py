"""Sum many studies by cause or by rule: the hours at stake, and what trials showed."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import pandas as pd

from rankscope._analysis.centre.jobs import HOURS
from rankscope._analysis.centre.summary import SharedFinding, SharedSize, SharedTrial, Study
from rankscope._analysis.centre.units import is_mostly_gpus

VERDICTS = ("confirmed", "no_effect", "worse", "inconclusive", "failed")
STATUSES = ("verified", "mixed", "predicted", "did_not_help")
"""The statuses of a recommendation, the best-supported first."""

_HELPED_FOR_A_HARM = 4

_Subject = tuple[str, str | None]
"""A cause, and perhaps one of its rules."""


@dataclass
class Recommendation:
    cause: str
    rule: str | None
    hours: dict[str, float]
    """The hours at stake in profiled jobs, by unit."""
    estimated_hours: dict[str, float]
    has_hours: bool = False
    """Whether a saving is known for any job whose length is."""
    studies: set[int] = field(default_factory=set)
    shares: list[float] = field(default_factory=list)
    """The savings that were predicted, one for each size at which it was found."""
    is_bound: bool = False
    """Whether some of the savings are upper bounds."""
    trials: list[SharedTrial] = field(default_factory=list)
    hardware: set[str] = field(default_factory=set)

    @property
    def status(self) -> str:
        return status_of(self.trials)

    def at_stake(self, unit: str) -> float:
        return self.hours[unit] + self.estimated_hours[unit]


def status_of(trials: Sequence[SharedTrial]) -> str:
    """Return one of `STATUSES`. Verified advice helped in most trials, and seldom did harm."""
    verdicts = Counter[str](trial.verdict for trial in trials)
    helped, harmed = verdicts["confirmed"], verdicts["worse"]
    if not helped:
        return "did_not_help" if harmed or verdicts["no_effect"] else "predicted"
    if 2 * helped > len(trials) and helped >= _HELPED_FOR_A_HARM * harmed:
        return "verified"
    return "mixed" if helped >= harmed else "did_not_help"


def unrefuted(size: SharedSize) -> list[SharedFinding]:
    """Return a size's findings, without those against which its own trials speak."""
    evidence = _by_subject(size, {finding.rule or "" for finding in size.findings or []})
    return [
        finding
        for findings, trials in evidence.values()
        if status_of(trials) != "did_not_help"
        for finding in findings
    ]


def _units(hours: pd.DataFrame) -> list[str]:
    return [unit for unit in ("rank_hours", *HOURS) if unit in hours]


def ranking_unit(hours: pd.DataFrame) -> str:
    """Return the unit to rank by: GPU hours, unless most of the work had no GPUs."""
    others = [unit for unit in ("rank_hours", "cpu_hours", "node_hours") if unit in hours]
    if is_mostly_gpus(hours, others[0]):
        return "gpu_hours"
    return next((unit for unit in others if hours[unit].notna().all()), others[0])


def recommendations(
    studies: Sequence[Study],
    hours: pd.DataFrame,
    rules: Container[str] = (),
    *,
    of_all: bool = False,
) -> list[Recommendation]:
    """Return a recommendation for each of `rules`, and one for the rest of each cause.

    The most hours come first. Only sizes that are in `hours` count, unless `of_all`.
    """
    by_size: dict[tuple[int, int], list[dict[Any, Any]]] = defaultdict(list)
    for row in hours.to_dict("records"):
        by_size[row["study"], row["size"]].append(row)
    nothing = dict.fromkeys(_units(hours), 0.0)
    found: dict[_Subject, Recommendation] = {}
    for at, study in enumerate(studies):
        for nth, size in enumerate(study.sizes):
            if not (of_all or (at, nth) in by_size):
                continue
            for subject, (findings, trials) in _by_subject(size, rules).items():
                one = found.setdefault(subject, Recommendation(*subject, {**nothing}, {**nothing}))
                _add(one, findings, by_size.get((at, nth), []))
                one.studies.add(at)
                one.hardware.add(study.hardware)
                one.trials += trials
    unit = ranking_unit(hours)
    host = "rank_hours" if "rank_hours" in nothing else "cpu_hours"

    def place(one: Recommendation) -> tuple[float, float, float, str]:
        first, second = (_known(one.at_stake(name)) for name in (unit, host))
        return -first, -second, -max(one.shares, default=0), one.cause

    return sorted(found.values(), key=place)


def _by_subject(
    size: SharedSize, rules: Container[str]
) -> dict[_Subject, tuple[list[SharedFinding], list[SharedTrial]]]:
    def subject(cause: str, rule: str | None) -> _Subject:
        return cause, rule if rule and rule in rules else None

    evidence: dict[_Subject, tuple[list[SharedFinding], list[SharedTrial]]] = defaultdict(
        lambda: ([], [])
    )
    for finding in size.findings or []:
        evidence[subject(finding.cause, finding.rule)][0].append(finding)
    for trial in size.trials:
        if trial.verdict != "untested":
            # Changes that were tried together name no rule.
            answered = {f.rule for f in size.findings or [] if f.cause == trial.cause}
            rule = trial.rule or (answered.pop() if len(answered) == 1 else None)
            evidence[subject(trial.cause, rule)][1].append(trial)
    return evidence


def _add(to: Recommendation, findings: list[SharedFinding], rows: list[dict[Any, Any]]) -> None:
    """Add the largest saving only, since findings of one cause may be about the same time."""
    largest = max(findings, key=lambda finding: finding.saving_share or 0, default=None)
    if largest is None or largest.saving_share is None:
        return
    to.shares.append(largest.saving_share)
    to.is_bound |= largest.basis == "bound"
    to.has_hours |= bool(rows)
    for row in rows:
        hours = to.estimated_hours if row["is_estimate"] else to.hours
        for unit in hours:
            hours[unit] += row[unit] * row["step_share"] * largest.saving_share


def _known(value: float) -> float:
    return 0.0 if pd.isna(value) else value


def cause_table(
    found: Sequence[Recommendation], units: Sequence[str], extended: bool
) -> pd.DataFrame:
    return rule_table(found, units, extended).drop(columns="rule")


def rule_table(
    found: Sequence[Recommendation], units: Sequence[str], extended: bool
) -> pd.DataFrame:
    """Tabulate recommendations. Hours are null if the saving or every job's length is unknown."""
    rows = [
        {
            "cause": one.cause,
            "rule": one.rule,
            "status": one.status,
            "workloads": len(one.studies),
            **{unit: one.hours[unit] if one.has_hours else None for unit in units},
            **{
                f"estimated_{unit}": one.estimated_hours[unit]
                if one.has_hours and extended
                else None
                for unit in units
            },
            **_spread("saving_share", one.shares),
            **_outcomes(one.trials),
            "hardware": ", ".join(sorted(one.hardware)),
        }
        for one in found
    ]
    hours = [*units, *(f"estimated_{unit}" for unit in units), *_spread("saving_share", [])]
    schema = {"cause": object, "rule": object, "status": object, "workloads": int}
    return _table(
        rows, schema | dict.fromkeys(hours, float) | _OUTCOME_TYPES | {"hardware": object}
    )


def trial_table(found: Sequence[Recommendation]) -> pd.DataFrame:
    """Tabulate the changes that were tried, the one confirmed most often first."""
    rows = []
    for one in found:
        for name in sorted({trial.trial for trial in one.trials}):
            own = [trial for trial in one.trials if trial.trial == name]
            numerics = any(trial.changes_numerics for trial in own)
            names = {"cause": one.cause, "rule": one.rule, "trial": name}
            rows.append(names | {"changes_numerics": numerics} | _outcomes(own))
    schema: dict[str, type] = dict.fromkeys(("cause", "rule", "trial"), object)
    table = _table(rows, schema | {"changes_numerics": bool} | _OUTCOME_TYPES)
    return table.sort_values(["confirmed", "speedup"], ascending=False, ignore_index=True)


def _spread(name: str, values: Sequence[float]) -> dict[str, float | None]:
    return {
        name: median(values) if values else None,
        f"least_{name}": min(values, default=None),
        f"most_{name}": max(values, default=None),
    }


def _outcomes(trials: Sequence[SharedTrial]) -> dict[str, Any]:
    """Count the verdicts, and give the spread of all speed-ups, whatever their verdict."""
    verdicts = Counter[str](trial.verdict for trial in trials)
    return {
        "trials": len(trials),
        **{verdict: verdicts[verdict] for verdict in VERDICTS},
        **_spread("speedup", [trial.speedup.value for trial in trials if trial.speedup]),
    }


_OUTCOME_TYPES: dict[str, type] = {
    name: float if "speedup" in name else int for name in _outcomes([])
}


def _table(rows: list[dict[str, Any]], schema: dict[str, type]) -> pd.DataFrame:
    return pd.DataFrame(
        {name: pd.Series([row[name] for row in rows], dtype=kind) for name, kind in schema.items()}
    )
