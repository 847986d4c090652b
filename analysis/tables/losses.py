"""The time that each larger size loses against perfect scaling, by part of the step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.tables.collectives import between_ranks, collectives
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store, preferring_torch
from rankscope._analysis.tables.sizes import Series, Size, all_series
from rankscope._analysis.tables.steps import PARTS, steps
from rankscope._base.engine import Engine
from rankscope._base.statistics import margin_of
from rankscope._pipeline.store.reader import Store
from rankscope._pipeline.store.schema import Array

SCHEMA = {
    **dict.fromkeys(("run", "config", "mode"), TEXT),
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

    run: str
    parts_us: Array
    margins_us: Array


@once_per_store
def losses(store: Store, engine: Engine) -> pd.DataFrame:
    several = [series for series in all_series(store, engine) if len(series.sizes) > 1]
    if not several:
        return frame(SCHEMA, [])
    table, shared = steps(store, engine), between_ranks(collectives(store, engine))
    unsplit_us = (
        shared["transfer_us"].where(shared["wait_us"].isna(), 0).groupby(shared["run"]).sum()
    )
    unsplit = set(unsplit_us.index[unsplit_us > shared.groupby("run")["transfer_us"].sum() / 2])
    return frame(SCHEMA, (row for one in several for row in _rows(one, table, unsplit)))


def profiled_steps(size: Size, table: pd.DataFrame) -> pd.DataFrame:
    """The size's rows of `steps`, from one profiler alone."""
    with_steps = set(table["run"].unique())
    runs = preferring_torch([run for run in size.all_runs if run.info.name in with_steps])
    return table[table["run"].isin([run.info.name for run in runs])]


def split(size: Size, table: pd.DataFrame) -> Split | None:
    by_step = profiled_steps(size, table).groupby(["run", "step"], sort=False)[list(PARTS)].mean()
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
    return Split(str(by_run.index[0]), parts, margins)


def _rows(series: Series, table: pd.DataFrame, unsplit: set[str]) -> Iterator[dict[str, Any]]:
    """`unsplit` names the runs in which waiting cannot be told from transfer."""
    base, *larger = series.sizes
    before = split(base, table)
    for size in larger:
        after, more_work = split(size, table), series.work_ratio(size)
        if before is None or after is None or more_work is None:
            continue
        per_rank = more_work * base.ranks / size.ranks
        lost, netted = _net_of_overlap(after.parts_us - per_rank * before.parts_us)
        margins = np.hypot(after.margins_us, per_rank * before.margins_us)
        margins[_COMMUNICATION] = np.hypot(margins, netted)[_COMMUNICATION]
        if unsplit & {before.run, after.run}:
            lost[_COMMUNICATION] = np.nan, lost[_COMMUNICATION].sum()
            margins[_COMMUNICATION] = np.nan, np.hypot(*margins[_COMMUNICATION])
        yield {
            "run": after.run,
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
    """A collective also claims the time in which the host goes on working, which is no loss.

    Also returns how much of the correction is in doubt: wait and transfer share it by their size.
    """
    shrunk, grown = (-lost * _COVERED).clip(min=0), (lost * _COMMUNICATION).clip(min=0)
    hidden = min(shrunk.sum(), grown.sum())
    if not hidden:
        return lost, np.zeros(len(lost))
    given_back = hidden * grown / grown.sum()
    doubt = np.full(len(lost), given_back[_COMMUNICATION].min())
    return lost + hidden * shrunk / shrunk.sum() - given_back, doubt
