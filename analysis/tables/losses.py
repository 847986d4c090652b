"""The time that each larger size loses against perfect scaling, by part of the step."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.series import Series, Size
from rankscope._analysis.model.step_parts import PARTS, step_parts
from rankscope._analysis.tables.definition import campaign_table
from rankscope._base.statistics import margin_of
from rankscope._pipeline.store.schema import Array

SCHEMA = {
    **dict.fromkeys(("config", "mode"), TEXT),
    "ranks": "int64",
    "nodes": "Int64",
    "part": TEXT,
    **dict.fromkeys(("lost_us", "low_us", "high_us", "share"), "float64"),
    **dict.fromkeys(("total_lost_us", "ideal_us", "step_us"), "float64"),
}

_COMMUNICATION = np.isin(PARTS, ("wait_us", "transfer_us"))
_COVERED = np.isin(PARTS, ("copy_us", "input_us", "host_us"))
"""The parts that give way to an open collective."""
_HOST = PARTS.index("host_us")


@dataclass(frozen=True)
class Split:
    """A size's unprofiled step, shared out as its profiled steps are."""

    run: Run
    parts_us: Array
    margins_us: Array


@campaign_table(SCHEMA, step_parts)
def losses(campaign: Campaign) -> Rows:
    for series in campaign.series:
        yield from _rows(series) if len(series.sizes) > 1 else ()


def _split(size: Size) -> Split | None:
    if not (runs := size.profiled):
        return None
    means = [run.steps.parts.groupby("step", sort=False)[list(PARTS)].mean() for run in runs]
    by_step = pd.concat(means, keys=range(len(runs)), names=["run"])
    if not by_step.to_numpy().sum() > 0:
        return None
    by_run = by_step.groupby("run", sort=False).mean()
    parts = by_run.mean().to_numpy(copy=True)
    samples = [rows.to_numpy() for rows in (by_step, by_run) if len(rows) > 1]
    margins = np.full(len(PARTS), np.nan)
    noise_us = size.margin_us or 0.0
    if samples:
        margins = np.max([[margin_of(part) for part in rows.T] for rows in samples], axis=0)
        noise_us = float(np.hypot(noise_us, margin_of(samples[0].sum(axis=1))))

    # The profiler slows the host. What noise or the host cannot explain is shared by all parts.
    measured = parts.copy()
    parts[_HOST] -= np.clip(parts.sum() - size.step_us - noise_us, 0, parts[_HOST])
    parts *= size.step_us / parts.sum() if parts.sum() else 0
    own_noise = (size.margin_us or 0.0) * parts / size.step_us
    margins = np.sqrt(margins**2 + own_noise**2 + (parts - measured) ** 2)
    return Split(runs[0], parts, margins)


def _rows(series: Series) -> Rows:
    base, *larger = series.sizes
    before = _split(base)
    for size in larger:
        after, more_work = _split(size), series.work_ratio(size)
        if before is None or after is None or more_work is None:
            continue
        per_rank = more_work * base.ranks / size.ranks
        lost, netted = _net_of_overlap(after.parts_us - per_rank * before.parts_us)
        margins = np.hypot(after.margins_us, per_rank * before.margins_us)
        margins[_COMMUNICATION] = np.hypot(margins, netted)[_COMMUNICATION]
        if before.run.collectives.hold_waiting or after.run.collectives.hold_waiting:
            lost[_COMMUNICATION] = np.nan, lost[_COMMUNICATION].sum()
            margins[_COMMUNICATION] = np.nan, np.hypot(*margins[_COMMUNICATION])
        yield {
            "run": after.run.name,
            "config": series.config,
            "mode": series.mode,
            "ranks": size.ranks,
            "nodes": size.nodes,
            "part": [part.removesuffix("_us") for part in PARTS],
            "lost_us": lost,
            "low_us": lost - margins,
            "high_us": lost + margins,
            "share": lost / size.step_us,
            "total_lost_us": size.step_us - per_rank * base.step_us,
            "ideal_us": per_rank * base.step_us,
            "step_us": size.step_us,
        }


def _net_of_overlap(lost: Array) -> tuple[Array, Array]:
    """Give back the time in which the host works on beside a collective, which is no loss."""
    # The second result is how much of that is in doubt: wait and transfer share it by their size.
    shrunk, grown = (-lost * _COVERED).clip(min=0), (lost * _COMMUNICATION).clip(min=0)
    hidden = min(shrunk.sum(), grown.sum())
    if not hidden:
        return lost, np.zeros(len(lost))
    given_back = hidden * grown / grown.sum()
    doubt = np.full(len(lost), given_back[_COMMUNICATION].min())
    return lost + hidden * shrunk / shrunk.sum() - given_back, doubt
