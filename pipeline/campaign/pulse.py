"""How far a running job has come, by the record of its first rank."""

import time
from pathlib import Path
from typing import NamedTuple

from rankscope._base.wording import duration
from rankscope._pipeline.campaign import diagnosis
from rankscope._pipeline.campaign.folder import RunRecord, ranks_folder
from rankscope._pipeline.store.context import convert_context


class Pulse(NamedTuple):
    last_step: int | None = None
    """The number of steps that it has taken."""
    age_s: float | None = None
    """Since the last of them, while it runs. A rank reports at least once a minute."""
    recent_step_us: float | None = None

    @property
    def is_running(self) -> bool:
        return self.age_s is not None

    @property
    def in_words(self) -> str:
        if self.last_step is None:
            return ""
        speed = f" of {duration(self.recent_step_us)}" if self.recent_step_us else ""
        age = "" if self.age_s is None else f", the last {duration(1e6 * self.age_s)} ago"
        return f"{self.last_step:,}{speed}{age}"


def pulse_of(folder: Path, run: RunRecord) -> Pulse:
    record = diagnosis.read_record(ranks_folder(folder, run.name) / "rank0.record.json")
    journal = record and convert_context(record.context)[0].journal
    if not (record and journal and journal.steps):
        return Pulse()
    age_s = max(time.time() - journal.last_step_at_ns / 1e9, 0)
    is_running = record.outcome == "running" and (run.is_active or bool(run.launcher))
    return Pulse(journal.steps, age_s if is_running else None, journal.recent_ns / 1000 or None)
