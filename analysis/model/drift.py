"""Whether a job's steps have become slower, or its memory keeps growing."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rankscope._analysis.model.life import Life, median_around
from rankscope._pipeline.store.context import Counters
from rankscope._pipeline.store.schema import Array

_FEWEST_BLOCKS = 8
"""On each side of a change."""
_SLOWER = 1.1
_OUTLIER = 2
_SURE = 5
"""The change, in standard errors."""
_LEAST_LOSS_US = 1e6
_LEAST_GROWTH_BYTES = 64 << 20


class Slowdown(NamedTuple):
    step: int
    before_us: float
    after_us: float
    is_gradual: bool
    lost_us: float
    input_us: float
    """Of the growth of a step, what is spent waiting for a loader."""
    queued_us: float
    """The same, for waiting for a core."""


def slowdown_of(life: Life) -> Slowdown | None:
    """Fit one jump to the plain steps, or a straight line if that fits them better."""
    blocks = life.blocks.dropna(subset="plain_us")
    # One very long step would otherwise hide any change in the scatter, or spoil a mean.
    around_us = median_around(blocks["plain_us"])
    blocks = blocks.assign(plain_us=blocks["plain_us"].clip(upper=_OUTLIER * around_us))
    blocks["plain_ns"] = 1000 * blocks["plain_us"] * blocks["plain_steps"]
    times_us, count = blocks["plain_us"].to_numpy(), len(blocks)
    if count < 2 * _FEWEST_BLOCKS:
        return None
    # A median of neighbours keeps single slow steps from passing for a change.
    smooth_us = median_around(blocks["plain_us"], 5).to_numpy()
    at, sums = np.arange(_FEWEST_BLOCKS, count - _FEWEST_BLOCKS + 1), np.cumsum(smooth_us)
    jumps_us = (sums[-1] - sums[at - 1]) / (count - at) - sums[at - 1] / at
    explained = np.sign(jumps_us) * jumps_us**2 * at * (count - at) / count
    split, jump_us = int(at[explained.argmax()]), jumps_us[explained.argmax()]
    by_line = (
        np.cov(np.arange(count), smooth_us, bias=True)[0, 1] ** 2 * 12 * count / (count**2 - 1)
    )
    is_gradual, tenth = by_line > explained.max(), max(count // 10, _FEWEST_BLOCKS // 2)
    early, late = (
        (blocks[:tenth], blocks[-tenth:]) if is_gradual else (blocks[:split], blocks[split:])
    )
    before, after = (part.sum() / part["plain_steps"].sum() / 1000 for part in (early, late))
    noise_us = np.sqrt(times_us[:split].var() / split + times_us[split:].var() / (count - split))
    lasts = np.median(times_us[-tenth:]) > _SLOWER * before["plain_ns"]
    slower = blocks if is_gradual else late
    lost_us = float((slower["plain_us"] - before["plain_ns"]) @ slower["steps"])
    is_sure = jump_us > _SURE * noise_us and after["plain_ns"] > _SLOWER * before["plain_ns"]
    if not (is_sure and lasts and lost_us >= _LEAST_LOSS_US):
        return None
    slower_by = after["plain_ns"] / before["plain_ns"]
    if _work(late) > _work(early) * (1 + slower_by) / 2:
        return None
    grown = after - before
    step = int(blocks["first_step"].iloc[0 if is_gradual else split])
    return Slowdown(
        step,
        before["plain_ns"],
        after["plain_ns"],
        is_gradual,
        lost_us,
        grown["input_ns"],
        grown["queued_ns"],
    )


def stolen_growth_us(life: Life, found: Slowdown, samples: Counters) -> float:
    """Return how much of a step's growth a virtual machine's hypervisor has taken."""
    known = [(ns, s) for ns, s in zip(samples.time_ns, samples.stolen_s, strict=False) if s]
    if len(known) < _FEWEST_BLOCKS:
        return 0
    steps_us = life.steps_us
    later = len(steps_us) // 2 if found.is_gradual else life.journal.steps - found.step
    ago_ns = 1000 * np.array([steps_us.sum(), steps_us[-later:].sum(), 0])
    stolen_s = np.interp(life.journal.last_step_at_ns - ago_ns, *np.transpose(known))
    before, after = np.diff(stolen_s) * 1e9 / -np.diff(ago_ns)
    return float((after - before) * found.after_us)


def _work(blocks: pd.DataFrame) -> float:
    """Return the tokens or samples of a step, since a batch that grows on purpose is no fault."""
    return float((blocks["tokens"].sum() or blocks["samples"].sum()) / blocks["steps"].sum())


def growth_per_step(life: Life, column: str) -> float | None:
    """Return the bytes by which a memory grows, if it keeps one pace after the job's start."""
    known = life.held_bytes(column)
    if len(known) < 2 * _FEWEST_BLOCKS:
        return None
    steps, held = known.index.to_numpy(), known.to_numpy()
    sixths = np.array_split(np.arange(len(held)), 6)[1:]
    # A jump, as when a trace is saved, is in only one of the slopes.
    slopes = np.diff(_medians(held, sixths)) / np.diff(_medians(steps, sixths))
    rate = float(np.median(slopes))
    is_steady = slopes.min() > 0.3 * rate and slopes[-1] > 0.6 * rate
    is_large = rate * (steps[-1] - steps[0]) >= _LEAST_GROWTH_BYTES
    return rate if is_steady and is_large else None


def _medians(values: Array, parts: list[Array]) -> Array:
    return np.array([np.median(values[part]) for part in parts])
