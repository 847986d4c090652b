"""What the ranks of one run have recorded about its speed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rankscope._pipeline.campaign.diagnosis import read_records
from rankscope._pipeline.readers.rank_record import RankRecord
from rankscope._pipeline.store.schema import Array


@dataclass(frozen=True)
class Measurement:
    steps_us: Array
    """The timed steps of the slowest rank."""
    samples: float | None
    """In a step, over all ranks."""
    step_source: str | None
    applied: set[str]
    """The changes that capture has made on some rank."""
    queued_share: float = 0.0
    """Of those steps, which the rank that waited most spent in line for a core."""
    declared_samples: int | None = None
    """In a step, by the campaign's `batch_size`."""


def measure(ranks: Path, declared_samples: int | None = None) -> Measurement | None:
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
        queued_share=max(map(_queued_share, records)),
        declared_samples=declared_samples,
    )


def _queued_share(record: RankRecord) -> float:
    queued_ns = dict(enumerate(record.context.get("pauses", {}).get("queued_ns", [])))
    timed = [step for step in record.steps if step.phase == "timed"]
    total_ns = max(sum(step.duration_ns for step in timed), 1)
    return float(sum(queued_ns.get(step.step, 0) for step in timed) / total_ns)
