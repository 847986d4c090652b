"""What many studies say of each cause: the hours at stake, and what trials have shown."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import pandas as pd

from rankscope.analysis.centre.summary import Finding, Size, Study, Trial

VERDICTS = ("confirmed", "no_effect", "worse", "inconclusive", "failed")


@dataclass
class Recommendation:
    cause: str
    hours: dict[str, float]
    """By unit, in profiled jobs."""
    estimated_hours: dict[str, float]
    studies: set[int] = field(default_factory=set)
    shares: list[float] = field(default_factory=list)
    """The savings that were predicted, one for each size at which it was found."""
    is_bound: bool = False
    """Whether some of them are upper bounds."""
    rules: Counter[str] = field(default_factory=Counter)
    """At how many sizes each rule found it."""
    trials: list[Trial] = field(default_factory=list)
    hardware: set[str] = field(default_factory=set)

    @property
    def is_verified(self) -> bool:
        return any(trial.verdict == "confirmed" for trial in self.trials)

    def at_stake(self, unit: str) -> float:
        return self.hours[unit] + self.estimated_hours[unit]


def ranking_unit(hours: pd.DataFrame) -> str:
    """GPU hours would leave a job without GPUs out of the ranking."""
    has_gpus = hours["gpu_hours"] > 0
    if has_gpus.any() and (has_gpus | (hours.select_dtypes(float).sum(axis=1) == 0)).all():
        return "gpu_hours"
    others = [unit for unit in ("rank_hours", "cpu_hours", "node_hours") if unit in hours]
    return next((unit for unit in others if hours[unit].notna().all()), others[0])


def recommendations(
    studies: Sequence[Study], hours: pd.DataFrame, *, of_all: bool = False
) -> list[Recommendation]:
    """The most hours first. Only sizes that are in `hours` count, unless `of_all`."""
    units = [name for name in hours.columns if hours[name].dtype == float]
    by_size: dict[tuple[int, int], list[dict[Any, Any]]] = defaultdict(list)
    for row in hours.to_dict("records"):
        by_size[row["study"], row["size"]].append(row)
    found: dict[str, Recommendation] = {}
    for at, study in enumerate(studies):
        for place, size in enumerate(study.sizes):
            if not (of_all or (at, place) in by_size):
                continue
            for cause, findings in _by_cause(size).items():
                if cause not in found:
                    nothing = dict.fromkeys(units, 0.0)
                    found[cause] = Recommendation(cause, nothing, dict(nothing))
                _add(found[cause], findings, by_size.get((at, place), []))
                found[cause].studies |= {at} if findings else set()
                found[cause].hardware.add(study.hardware)
                found[cause].trials += [t for t in _tried(size) if t.cause == cause]
    unit = ranking_unit(hours)
    return sorted(
        found.values(),
        key=lambda one: (-_known(one.at_stake(unit)), -max(one.shares, default=0), one.cause),
    )


def _tried(size: Size) -> list[Trial]:
    return [trial for trial in size.trials if trial.verdict != "untested"]


def _by_cause(size: Size) -> dict[str, list[Finding]]:
    causes = [found.cause for found in size.findings or []] + [t.cause for t in _tried(size)]
    return {cause: [f for f in size.findings or [] if f.cause == cause] for cause in causes}


def _add(to: Recommendation, findings: list[Finding], rows: list[dict[Any, Any]]) -> None:
    """Findings of one cause may be about the same time, so only the largest counts."""
    to.rules.update(dict.fromkeys(finding.rule for finding in findings if finding.rule).keys())
    largest = max(findings, key=lambda finding: finding.saving_share or 0, default=None)
    if largest is None or largest.saving_share is None:
        return
    to.shares.append(largest.saving_share)
    to.is_bound |= largest.basis == "bound"
    for row in rows:
        hours = to.estimated_hours if row["is_estimate"] else to.hours
        for unit in hours:
            hours[unit] += row[unit] * largest.saving_share


def _known(value: float) -> float:
    return 0.0 if pd.isna(value) else value


def cause_table(
    found: Sequence[Recommendation], units: Sequence[str], extended: bool
) -> pd.DataFrame:
    """A cause whose saving is unknown has null hours."""
    rows = [
        {
            "cause": one.cause,
            "status": "verified" if one.is_verified else "predicted",
            "workloads": len(one.studies),
            **{unit: one.hours[unit] if one.shares else None for unit in units},
            **{
                f"estimated_{unit}": one.estimated_hours[unit] if one.shares and extended else None
                for unit in units
            },
            **_spread("saving_share", one.shares),
            **_outcomes(one.trials),
            "hardware": ", ".join(sorted(one.hardware)),
        }
        for one in found
    ]
    hours = [*units, *(f"estimated_{unit}" for unit in units), *_spread("saving_share", [])]
    schema = {"cause": object, "status": object, "workloads": int} | dict.fromkeys(hours, float)
    return _table(rows, schema | _OUTCOME_TYPES | {"hardware": object})


def trial_table(found: Sequence[Recommendation]) -> pd.DataFrame:
    """Each change that was tried, the one confirmed most often first."""
    rows = []
    for one in found:
        for name in sorted({trial.trial for trial in one.trials}):
            own = [trial for trial in one.trials if trial.trial == name]
            numerics = any(trial.changes_numerics for trial in own)
            rows.append(
                {"cause": one.cause, "trial": name, "changes_numerics": numerics} | _outcomes(own)
            )
    table = _table(
        rows, {"cause": object, "trial": object, "changes_numerics": bool} | _OUTCOME_TYPES
    )
    return table.sort_values(["confirmed", "speedup"], ascending=False, ignore_index=True)


def _spread(name: str, values: Sequence[float]) -> dict[str, float | None]:
    return {
        name: median(values) if values else None,
        f"least_{name}": min(values, default=None),
        f"most_{name}": max(values, default=None),
    }


def _outcomes(trials: Sequence[Trial]) -> dict[str, Any]:
    """The speed-ups are of all that were measured, whatever their verdict."""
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
    return pd.DataFrame(rows, columns=list(schema)).astype(schema)
