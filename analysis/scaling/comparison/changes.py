"""Pairs the runs of two stores, and judges each difference against the noise and a threshold."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, frame
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.graph import prepare
from rankscope._analysis.model.run import Run
from rankscope._analysis.scaling.comparison.samples import Side, families, per_step, sides
from rankscope._analysis.scaling.comparison.summary import summary
from rankscope._base.engine import Engine
from rankscope._base.statistics import difference_margin
from rankscope._base.wording import counted, rounded
from rankscope._pipeline.store.schema import Array, RunInfo
from rankscope.errors import RankscopeError

SCHEMA = {
    **dict.fromkeys(("run", "before_run", "scope", "name"), TEXT),
    **dict.fromkeys(("before_us", "after_us", "change_us", "noise_us", "change_share"), "float64"),
    "beyond_noise": "boolean",
    "verdict": TEXT,
}

MOST_NAMES = 10
_WORTH_LISTING = 0.005
_SAME_SAMPLES_WITHIN = 0.05
_BY_PLACE = re.compile(r"value\d+x*")

Typed = Mapping[str, Mapping[str, str]]
"""The real values of each configuration's parameters, where they can be had."""


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    warnings: list[str]
    lost_runs: list[str]
    """Runs that were measured before, and have failed since."""

    @property
    def regressed(self) -> bool:
        return bool((self.table.loc[self.table["scope"] == "step", "verdict"] == "slower").any())

    @property
    def conclusions(self) -> list[str]:
        lines = [summary(own) for _, own in self.table.groupby("run", sort=False)]
        return lines + [f"{run}: measured before, but not now." for run in self.lost_runs]


@dataclass(frozen=True)
class _Pair:
    before: Side
    after: Side

    @property
    def per_sample(self) -> float:
        """The factor that brings a later step to the samples of an earlier one."""
        before, after = (side.timed and side.timed.samples for side in (self.before, self.after))
        ratio = before / after if before and after else 1.0
        return ratio if abs(ratio - 1) > _SAME_SAMPLES_WITHIN else 1.0


def compare(
    before: Campaign,
    after: Campaign,
    engine: Engine,
    threshold: float,
    typed: Sequence[Typed] = ({}, {}),
) -> Comparison:
    """Compare two campaigns. A change must exceed `threshold`, as a share of the earlier step."""
    for campaign in (before, after):
        traced = (run for side in sides(campaign) for run in side.traced)
        prepare([per_step], campaign.only(traced), engine)
    earlier, later = sides(before), sides(after)
    for found, which in ((earlier, "BEFORE"), (later, "AFTER")):
        if not found:
            raise RankscopeError(
                f"{which} has no completed run with steps, and runs are compared step by step. "
                "`rankscope table runs` shows why."
            )
    pairs = _paired(earlier, later, typed)
    rows: list[dict[str, Any]] = []
    warnings = []
    for pair in pairs:
        own = list(_rows(pair, threshold))
        rows += own
        warnings += [f"{pair.after.first.name}: {text}" for text in _doubts(pair, own)]
    paired = {id(side) for pair in pairs for side in (pair.before, pair.after)}
    for found, which in ((earlier, "BEFORE"), (later, "AFTER")):
        if alone := [side.first.name for side in found if id(side) not in paired]:
            warnings.append(f"only {which} has a measurement of {', '.join(alone)}")
    remedy = "Name one run on each side, such as DIR/runs/NAME/ranks."
    if any(
        id(side) not in paired and _config(side.first, own) is None
        for found, own in zip((earlier, later), typed, strict=True)
        for side in found
    ):
        remedy = "A store does not say what `value1` stands for, so give the campaigns' folders."
        warnings.append(remedy)
    if not rows:
        raise RankscopeError(
            "the two have nothing in common to compare: no configuration was timed, or traced, at "
            f"the same size in both. {remedy}"
        )
    # As in pairing, names count only where there are several.
    is_named = any(len({run.info.config for run in one.runs}) > 1 for one in (before, after))
    gone = [side.first for side in earlier if id(side) not in paired]
    lost = [
        info.name
        for info in (run.info for run in after.runs if run.info.state != "completed")
        if any(
            info.ranks == old.ranks
            and (_config(info, typed[1]) == _config(old, typed[0]) or not is_named)
            for old in gone
        )
    ]
    return Comparison(frame(SCHEMA, rows), warnings, lost)


def between_traces(before: Run, after: Run, threshold: float) -> Iterator[dict[str, Any]]:
    """Yield the rows for two runs' profiled steps, whatever their unprofiled ones were."""
    earlier, later = (
        Side((run.info.config, run.size, run.nodes), None, [run]) for run in (before, after)
    )
    return _rows(_Pair(earlier, later), threshold)


def _paired(earlier: list[Side], later: list[Side], typed: Sequence[Typed]) -> list[_Pair]:
    """Pair by configuration and size. Where there is no choice, these need not agree."""
    if len(earlier) == len(later) == 1:
        return [_Pair(earlier[0], later[0])]
    configs = [{side.key[0] for side in found} for found in (earlier, later)]
    first = 0 if max(map(len, configs)) > 1 else 1
    keys = [
        [(_config(side.first, own) or object(), *side.key[1:])[first:] for side in found]
        for found, own in zip((earlier, later), typed, strict=True)
    ]
    return [
        _Pair(earlier[keys[0].index(key)], side)
        for key, side in zip(keys[1], later, strict=True)
        if keys[0].count(key) == keys[1].count(key) == 1
    ]


def _config(run: RunInfo, typed: Typed) -> str | None:
    """Name a configuration as another store would, or return None if that cannot be known."""
    if not run.campaign:  # Traces are named by their path from the source, which is left out.
        return run.config.partition("/")[2] or run.config
    # `value2` is a place in this campaign's list, and means nothing in another's.
    hidden = [name for name, value in run.parameters.items() if _BY_PLACE.fullmatch(value)]
    if hidden and run.config not in typed:
        return None
    values = {name: typed[run.config][name] for name in hidden}
    return repr((_BY_PLACE.sub("", run.config), sorted(values.items()))) if hidden else run.config


def _rows(pair: _Pair, threshold: float) -> Iterator[dict[str, Any]]:
    names = {"run": pair.after.first.name, "before_run": pair.before.first.name}
    both = (pair.before, pair.after)
    timed = [[times.steps_us for times in side.timed.times] for side in both if side.timed]
    if len(timed) == 2:
        row = _difference(timed[0], timed[1], pair.per_sample)
        yield names | {"scope": "step", "name": "step"} | _judged(row, row, threshold)
    if not all(side.traced for side in both):
        return
    before, after = ([per_step(run) for run in side.traced] for side in both)

    def difference(column: tuple[str, str]) -> dict[str, Any]:
        earlier, later = (
            [run[column].to_numpy() if column in run else np.zeros(len(run)) for run in runs]
            for runs in (before, after)
        )
        return _difference(earlier, later, pair.per_sample)

    step = difference(("step", "profiled step"))
    # A change of precision or of library renames kernels, and only their family can be compared.
    named = {k: v for side in both for run in side.traced for k, v in families(run).items()}
    members = Counter(named.values())
    for scope, name in _most_changed(before, after, pair.per_sample):
        if scope == "family" and members[name] < 2:
            continue
        row = names | {"scope": scope, "name": name}
        row |= _judged(difference((scope, name)), step, threshold)
        if scope == "step":
            yield from [row] if len(timed) < 2 else []
        elif abs(row["change_share"]) >= min(threshold, _WORTH_LISTING):
            is_minor = row["verdict"] == "unchanged" and row["beyond_noise"]
            yield row | {"verdict": "minor"} if is_minor else row


def _most_changed(
    before: list[pd.DataFrame], after: list[pd.DataFrame], per_sample: float
) -> Iterator[tuple[str, str]]:
    earlier, later = (pd.concat(runs).fillna(0).mean() for runs in (before, after))
    change = (later * per_sample).sub(earlier, fill_value=0).abs()
    ordered = list(change.sort_values(ascending=False, kind="stable").index)
    for scope in ("step", "part", "collective", "family", "kernel"):
        yield from [column for column in ordered if column[0] == scope][:MOST_NAMES]


def _difference(
    before: Sequence[Array], after: Sequence[Array], per_sample: float
) -> dict[str, Any]:
    after = [steps * per_sample for steps in after]
    earlier, later = (float(np.mean([run.mean() for run in runs])) for runs in (before, after))
    return {
        "before_us": earlier,
        "after_us": later,
        "change_us": later - earlier,
        "noise_us": difference_margin(before, after),
    }


def _judged(row: dict[str, Any], step: dict[str, Any], threshold: float) -> dict[str, Any]:
    """Add a verdict to the row. A single step has no known noise, so the threshold decides."""
    change, noise = row["change_us"], row["noise_us"]
    share = change / step["before_us"] if step["before_us"] else 0.0
    beyond_noise = None if noise is None else abs(change) > noise
    verdict = "unchanged"
    if abs(share) > threshold:
        verdict = "inconclusive" if beyond_noise is False else "slower" if change > 0 else "faster"
    return row | {"change_share": share, "beyond_noise": beyond_noise, "verdict": verdict}


def _doubts(pair: _Pair, rows: list[dict[str, Any]]) -> Iterator[str]:
    if not rows:
        yield "one side was only timed and the other only traced, so they cannot be compared"
        return
    if pair.per_sample != 1:
        yield (
            f"a step holds {rounded(1 / pair.per_sample)} times the samples, so its times are "
            "divided by that"
        )
    if None not in (sizes := (pair.before.key[1], pair.after.key[1])) and len(set(sizes)) > 1:
        yield f"it has {counted(sizes[1] or 0, 'rank')}, and the earlier run {sizes[0]}"
    if rows[0]["noise_us"] is None:
        yield "a single step shows no noise, so the threshold alone decides"
    if rows[0]["verdict"] == "inconclusive":
        yield "the step differs by more than the threshold, but within the noise. Add repeats"
