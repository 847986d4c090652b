"""A job from its start to its last step, as one rank's journal tells it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from rankscope._pipeline.store.context import Journal
from rankscope._pipeline.store.schema import Array

_KINDS = ("plain", "evaluating", "rolling", "stalled", "profiled")
_COUNTS = {"evaluation": "evaluating_steps", "rollout": "rolling_steps", "checkpoint": "saves"}
STEP_PARTS = ("training", "rollout", "evaluation", "checkpoint", "stall")
_COLUMNS = {
    *(f"{kind}_{unit}" for kind in _KINDS for unit in ("steps", "ns")),
    *("saves", "checkpoint_ns", "input_ns", "queued_ns", "private_bytes", "gpu_bytes"),
    *("samples", "tokens", "counted_steps"),
}
_MOST_STEPS = 0.9


def median_around(times: "pd.Series[float]", blocks: int = 11) -> "pd.Series[float]":
    """Return for each block the time that is usual among its neighbours."""
    return times.rolling(blocks, center=True, min_periods=1).median()


class Pause(NamedTuple):
    each_us: float
    period: float
    """The steps from one to the next."""

    @property
    def per_step_us(self) -> float:
        return self.each_us / self.period


@dataclass(frozen=True)
class Life:
    journal: Journal

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """For each block of steps: `first_step`, `steps`, and the microseconds of each part."""
        given = pd.DataFrame(self.journal.blocks).astype(float)
        steps = given[[f"{kind}_steps" for kind in _KINDS]].sum(axis=1)
        plain_us = (given["plain_ns"] / given["plain_steps"] / 1000).where(given["plain_steps"] > 0)
        usual_us = plain_us.fillna(median_around(plain_us)).ffill().bfill()
        extra = {
            kind: (given[f"{kind}_ns"] / 1000 - given[f"{kind}_steps"] * usual_us).clip(lower=0)
            for kind in _KINDS[1:]
        }
        return given.assign(
            steps=steps,
            first_step=self.journal.steps - steps[::-1].cumsum(),
            plain_us=plain_us,
            training_us=given[[f"{kind}_ns" for kind in _KINDS]].sum(axis=1) / 1000
            - sum(extra.values()),
            rollout_us=extra["rolling"],
            evaluation_us=extra["evaluating"],
            checkpoint_us=given["checkpoint_ns"] / 1000,
            stall_us=extra["stalled"],
            profiler_us=extra["profiled"],
        )

    @property
    def startup_us(self) -> float:
        """From Python's start to the end of the steps that allocate and compile."""
        return self.journal.marks_ns["warm"] / 1000

    @property
    def once_us(self) -> float:
        return self.startup_us + self.journal.is_whole * self.journal.since_ns / 1000

    def held_bytes(self, column: str) -> "pd.Series[float]":
        """Return the `private_bytes` or `gpu_bytes` by step, where they were read."""
        blocks = self.blocks[self.blocks[column] > 0]
        return blocks[column].set_axis(blocks["first_step"] + blocks["steps"])

    def mean_count(self, name: str) -> float | None:
        """Return the rank's `samples` or `tokens` in a mean step, if nearly all were counted."""
        total = self.blocks[[name, "counted_steps", "steps"]].sum()
        is_known = total[name] and total["counted_steps"] >= _MOST_STEPS * total["steps"]
        return float(total[name] / total["counted_steps"]) if is_known else None

    @cached_property
    def parts_us(self) -> dict[str, float]:
        total = self.blocks.sum()
        return {
            "startup": self.startup_us,
            **{part: total[f"{part}_us"] for part in STEP_PARTS},
            "profiler": total["profiler_us"] + self.journal.own_ns / 1000,
            "ending": self.journal.since_ns / 1000,
        }

    @cached_property
    def block_steps_us(self) -> "pd.Series[float]":
        """Each block's mean step with its pauses, as it would have been without the profiler."""
        parts = [f"{part}_us" for part in STEP_PARTS]
        return self.blocks[parts].sum(axis=1) / self.blocks["steps"]

    @property
    def steps_us(self) -> Array:
        return np.repeat(self.block_steps_us.to_numpy(), self.blocks["steps"].to_numpy(int))

    @property
    def training_step_us(self) -> float:
        return float(self.parts_us["training"] / self.blocks["steps"].sum())

    def pause(self, kind: str) -> Pause | None:
        """Return the `evaluation`, `rollout` or `checkpoint`, if it is known how often it comes."""
        seen = self.journal.pauses.get(kind)
        count = self.blocks[_COUNTS[kind]].sum() if kind in _COUNTS else 0
        if not (seen and seen.count and count):
            return None
        each_us = self.parts_us[kind] / count
        # What came in the first steps, such as a check before the training, sets no rhythm.
        is_regular = seen.count > 1 and (count > 1 or not seen.period)
        period = (seen.last - seen.first) / (seen.count - 1) if is_regular else seen.period
        if self.journal.is_whole:
            # The last one may have come after the last step. A longer lull lowers the rate.
            steps = self.blocks["steps"].sum()
            period = max(period, steps / (count + 1)) if period else steps / count
        return Pause(each_us, period) if period else None

    @cached_property
    def long_run_step_us(self) -> float | None:
        """The mean step with all pauses, unless the job was stopped before any of them recurred."""
        known = {kind: pause for kind in _COUNTS if (pause := self.pause(kind))}
        if not (known or self.journal.is_whole):
            return None
        rest = set(STEP_PARTS).difference(known) if self.journal.is_whole else {"training"}
        rest_us = sum(self.parts_us[part] for part in rest) / self.blocks["steps"].sum()
        return float(rest_us + sum(pause.per_step_us for pause in known.values()))


def life_of(journal: Journal | None) -> Life | None:
    """Return the life, unless the journal has no plain step or is damaged."""
    if not journal or "warm" not in journal.marks_ns or not journal.blocks.keys() >= _COLUMNS:
        return None
    is_even = len(set(map(len, journal.blocks.values()))) == 1
    return Life(journal) if is_even and sum(journal.blocks["plain_steps"]) > 0 else None
