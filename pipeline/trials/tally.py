"""A trial's rounds so far, and the result that they add up to."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean, geometric_mean
from typing import Any

from rankscope._base.speedups import TRAINING_GAIN
from rankscope._base.wording import percent
from rankscope._pipeline.store.context import CROWDED
from rankscope._pipeline.store.schema import TrialResult
from rankscope._pipeline.trials.measurement import Measurement
from rankscope._pipeline.trials.speedup import FEWEST_ROUNDS, speedup
from rankscope._pipeline.trials.trial import Trial

_SAME_SAMPLES_WITHIN = 0.05
"""Batches differ a little at the end of an epoch."""
_NO_STEPS = "The script ended before any step was timed."
_OTHER_STEPS = "With this change, something else marks the end of a step, so none can be compared."
_NO_SAMPLES = (
    "Samples could not be counted, so a shorter step may just do less. "
    "`rankscope table scaling` says how to declare them."
)
_FEW_ROUNDS = f"A verdict needs at least {FEWEST_ROUNDS} rounds."
_NOTHING_TO_CHANGE = "Capture found nothing in the script that it could change in this way."
_NOT_APPLIED = {
    "variables": "The script or its launcher sets the variable itself.",
    "compile": "The model is compiled already, or torch.compile made no graph of it.",
    "fused_optimizer": "No Adam, AdamW or SGD became fused. Loading a saved state undoes that.",
    "accumulation": "Capture could not foresee which call of a DDP model is a step's last.",
}
_CROWDED = "A rank waited up to {} of a run for a core: the machine is busy, or short of cores."


@dataclass
class TrialTally:
    trial: Trial
    pairs: list[tuple[Measurement, Measurement]] = field(default_factory=list)
    """The baseline and the trial, in each round."""
    ending: tuple[str, str] | None = None
    """The verdict and the reason, once it has been given up."""

    def add(self, baseline: Measurement, measured: Measurement | None) -> None:
        """Count a round, or give the trial up if its run cannot be compared with the baseline's."""
        if measured is None:
            self.ending = ("inconclusive", _NO_STEPS)
        elif missing := self.trial.changes.keys() - measured.applied:
            self.ending = ("untested", _NOT_APPLIED.get(min(missing), _NOTHING_TO_CHANGE))
        elif measured.step_source != baseline.step_source:
            self.ending = ("inconclusive", _OTHER_STEPS)
        else:
            self.pairs.append((baseline, measured))

    def result(self, shortfall: str | None) -> TrialResult:
        """Return the result so far. `shortfall` says why there were not all the rounds."""
        if self.ending:
            return self.trial.result(verdict=self.ending[0], note=self.ending[1])
        if not self.pairs:
            return self.trial.result(note=shortfall)
        sides = list(zip(*map(_as_declared, self.pairs), strict=True))
        samples = [fmean(run.samples or math.nan for run in side) for side in sides]
        # Only what the user has typed can change how much a step does.
        may_differ = self.trial.changes_numerics is None or bool(self.trial.parameters)
        per_sample = may_differ and math.isfinite(sum(samples))
        costs = [
            [run.steps_us / (run.samples if per_sample and run.samples else 1) for run in side]
            for side in sides
        ]
        found = speedup(list(zip(*costs, strict=True)))
        notes = [shortfall, _FEW_ROUNDS if len(self.pairs) < FEWEST_ROUNDS else None]
        if self.trial.parameters and not per_sample:
            found = replace(found, low=None, high=None)
            notes.append(_NO_SAMPLES)
        outcome: dict[str, Any] = {}
        if per_sample and not math.isclose(*samples, rel_tol=_SAME_SAMPLES_WITHIN):
            notes.append(f"A step has {samples[1]:,.0f} samples instead of {samples[0]:,.0f}.")
            outcome["changes_numerics"] = True
        queued = max(run.queued_share for side in sides for run in side)
        if queued >= CROWDED:
            notes.append(_CROWDED.format(percent(queued)))
        # Rounds are averaged as for the speed-up, so that it is the ratio of these two.
        baseline_us, trial_us = (
            geometric_mean(run.steps_us.mean() for run in side) for side in sides
        )
        return self.trial.result(
            verdict=found.verdict(TRAINING_GAIN),
            measured_speedup=found.value,
            speedup_low=found.low,
            speedup_high=found.high,
            compared="throughput" if per_sample else "step_time",
            baseline_step_us=baseline_us,
            trial_step_us=trial_us,
            repeats=len(self.pairs),
            note=" ".join(filter(None, notes)) or None,
            **outcome,
        )


def _as_declared(pair: tuple[Measurement, Measurement]) -> tuple[Measurement, ...]:
    """Use the declared batch where a trial changes it, or where counting has failed."""
    declared = {run.declared_samples for run in pair}
    if None in declared or (len(declared) == 1 and all(run.samples for run in pair)):
        return pair
    return tuple(replace(run, samples=run.declared_samples) for run in pair)
