"""All the runs that are open together, and which of them stands for the others."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.series import Series, series_of
from rankscope._pipeline.store.reader import Store
from rankscope._pipeline.store.schema import AT_STEP, Note


@dataclass(frozen=True, eq=False)
class Campaign:
    path: Path
    runs: list[Run]
    notes: list[Note]
    """The notes on files that belong to no run."""
    snapshots: list[Run] = field(default_factory=list)
    """Later windows of recorded runs. They count in no figure of those runs."""
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)
    """The values of its facts: see `derived.py`."""

    @classmethod
    def of(cls, store: Store) -> "Campaign":
        runs = [Run(stored) for stored in store.runs]
        later = [run for run in runs if run.info.snapshot_step is not None]
        return cls(
            store.path, [run for run in runs if run not in later], store.manifest.notes, later
        )

    def snapshots_of(self, run: Run) -> list[Run]:
        return [one for one in self.snapshots if one.name.rpartition(AT_STEP)[0] == run.name]

    def only(self, runs: Iterable[Run]) -> "Campaign":
        """Return the campaign as it would be with just those runs."""
        return Campaign(self.path, list(runs), self.notes, self.snapshots)

    def run(self, name: str) -> Run:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Run]:
        return {run.name: run for run in self.runs}

    @cached_property
    def configs(self) -> dict[str, list[Run]]:
        return grouped(self.runs, lambda run: run.info.config)

    @cached_property
    def series(self) -> list[Series]:
        """The configurations that have timed steps, with their repeats pooled by size."""
        return list(filter(None, map(series_of, self.configs.values())))

    @property
    def main_run(self) -> Run:
        return main_repeats(self.runs)[0]


def main_repeats(runs: Iterable[Run]) -> list[Run]:
    """Return the run that stands for these, and its repeats.

    It is the largest completed run with a timeline, since scaling is hardest there.
    """
    by_standing = grouped(runs, _standing)
    return by_standing[max(by_standing)]


def _standing(run: Run) -> tuple[int, ...]:
    info = run.info
    return (
        *(run.is_measured, run.has_trace and run.traits.has_timeline, info.state == "completed"),
        *(run.size, info.nodes or 0, *(tool in info.tools for tool in ("torch", "perf", "none"))),
    )
