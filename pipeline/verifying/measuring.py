"""What the ranks of one run have recorded about its speed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rankscope.pipeline.campaign.diagnosis import read_records
from rankscope.pipeline.store.schema import Array


@dataclass(frozen=True)
class Measurement:
    steps_us: Array
    """The timed steps of the slowest rank."""
    samples: float | None
    """In a step, over all ranks."""
    step_source: str | None
    applied: set[str]
    """The changes that capture has made on some rank."""


def measure(ranks: Path) -> Measurement | None:
    """None unless every rank has timed some steps."""
    records = read_records(ranks)
    timed = [[step for step in record.steps if step.phase == "timed"] for record in records]
    if not timed or not all(timed) or records[0].step_source == "whole":
        return None
    durations = (np.array([step.duration_ns for step in steps]) / 1000 for steps in timed)
    samples = [np.array([step.samples for step in steps], float).mean() for steps in timed]
    return Measurement(
        steps_us=max(durations, key=lambda steps: steps.mean()),
        samples=float(sum(samples)) if sum(samples) > 0 else None,
        step_source=records[0].step_source,
        applied={name for record in records for name in record.context.get("changes_applied", [])},
    )
