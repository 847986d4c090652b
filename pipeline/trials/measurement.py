"""What the ranks of one run have recorded about its speed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rankscope._pipeline.campaign.diagnosis import read_records
from rankscope._pipeline.campaign.folder import RunRecord
from rankscope._pipeline.readers.rank_record import RankRecord
from rankscope._pipeline.store.context import convert_context
from rankscope._pipeline.store.replicas import sharing_of
from rankscope._pipeline.store.samples import counted_once, declared_once
from rankscope._pipeline.store.schema import Array


@dataclass(frozen=True)
class Measurement:
    steps_us: Array
    """The timed steps of the slowest rank."""
    samples: float | None
    """In a step, over all ranks, with each counted once."""
    step_source: str | None
    applied: set[str]
    """The changes that capture has made on some rank."""
    queued_share: float = 0.0
    """Of those steps, which the rank that waited most spent in line for a core."""
    declared_samples: float | None = None
    """In a step, by the campaign's `batch_size`."""


def measure(ranks: Path, run: RunRecord) -> Measurement | None:
    """Read a run's speed from its records. None unless every rank has timed some steps."""
    records = read_records(ranks)
    timed = [[step for step in record.steps if step.phase == "timed"] for record in records]
    if not timed or not all(timed) or records[0].step_source == "whole":
        return None
    durations = (np.array([step.duration_ns for step in steps]) / 1000 for steps in timed)
    means = [float(np.array([step.samples for step in steps], float).mean()) for steps in timed]
    counts = {record.rank: mean for record, mean in zip(records, means, strict=True) if mean > 0}
    facts = {record.rank: convert_context(record.context)[0] for record in records}
    replicas = sharing_of(facts, run.ranks).replicas
    return Measurement(
        steps_us=max(durations, key=lambda steps: steps.mean()),
        samples=counted_once(counts, replicas),
        step_source=records[0].step_source,
        applied={name for record in records for name in record.context.get("changes_applied", [])},
        queued_share=max(map(_queued_share, records)),
        declared_samples=declared_once(run.samples_per_step, run.mode, counts, replicas),
    )


def _queued_share(record: RankRecord) -> float:
    queued_ns = dict(enumerate(record.context.get("pauses", {}).get("queued_ns", [])))
    timed = [step for step in record.steps if step.phase == "timed"]
    total_ns = max(sum(step.duration_ns for step in timed), 1)
    return float(sum(queued_ns.get(step.step, 0) for step in timed) / total_ns)
