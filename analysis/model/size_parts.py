"""Shares out a size's timed step among the six parts, by what its profiled steps show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.model.run import Run
from rankscope._analysis.model.series import Size
from rankscope._analysis.model.step_parts import PARTS
from rankscope._base.statistics import margin_of
from rankscope._pipeline.store.schema import Array

MOST_OVERHEAD_SHARE = 0.7
"""The most of the host's time that the profiler can plausibly have added."""

_HOST = PARTS.index("host_us")


@dataclass(frozen=True)
class SizeParts:
    run: Run
    parts_us: Array
    margins_us: Array


def size_parts(size: Size) -> SizeParts | None:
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
    added_us = max(parts.sum() - size.step_us - noise_us, 0)
    parts[_HOST] -= added_us if added_us <= parts[_HOST] else MOST_OVERHEAD_SHARE * parts[_HOST]
    parts *= size.step_us / parts.sum() if parts.sum() else 0
    own_noise = (size.margin_us or 0.0) * parts / size.step_us
    margins = np.sqrt(margins**2 + own_noise**2 + (parts - measured) ** 2)
    return SizeParts(runs[0], parts, margins)
