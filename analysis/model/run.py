"""One execution of a program at one size, and everything that its ranks recorded."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.model.collectives import Collectives
from rankscope._analysis.model.layout import ParallelLayout, layout_of
from rankscope._analysis.model.profiler_traits import TRAITS, ProfilerTraits
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.steps import Steps
from rankscope._pipeline.store.reader import StoredRun
from rankscope._pipeline.store.schema import THREAD_STATES, Array, Columns, Kind, RunInfo

MOST_RANKS_IN_DEPTH = 8


@dataclass(frozen=True, eq=False)
class Run:
    stored: StoredRun
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)
    """The values of its facts: see `derived.py`."""

    @property
    def number(self) -> int:
        return self.stored.number

    @property
    def info(self) -> RunInfo:
        return self.stored.info

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def traits(self) -> ProfilerTraits:
        return TRAITS.get(self.info.tools[0], ProfilerTraits())

    @cached_property
    def steps(self) -> Steps:
        return Steps(self)

    @cached_property
    def collectives(self) -> Collectives:
        return Collectives(self)

    @property
    def layout(self) -> ParallelLayout:
        return layout_of(self)

    @cached_property
    def rank_table(self) -> Columns:
        """The store's columns on each rank, which docs/reference/store.md lists."""
        return self.stored.table("ranks")

    @cached_property
    def ranks(self) -> list[Rank]:
        """The ranks that left any file, in order."""
        table, marks = self.rank_table, self.steps.marks
        rows, stored = pd.Series(marks["rank"]).groupby(marks["rank"]).indices, self.stored.ranks()
        columns = (table[name].tolist() for name in ("rank", "host", "island", "events"))
        return [
            Rank(
                *(number, host, island, events > 0, bool(has_hotspots)),
                {name: column[rows.get(number, [])] for name, column in marks.items()},
                stored[number],
            )
            for number, host, island, events, has_hotspots in zip(
                *columns, table["has_hotspots"], strict=True
            )
        ]

    def rank(self, number: int) -> Rank:
        return self.ranks[int(np.searchsorted(self.rank_table["rank"], number))]

    @property
    def traced(self) -> list[Rank]:
        return [rank for rank in self.ranks if rank.has_trace]

    @cached_property
    def with_hotspots(self) -> list[Rank]:
        return [rank for rank in self.ranks if rank.has_hotspots]

    @cached_property
    def with_states(self) -> list[Rank]:
        """The ranks whose threads' states were recorded."""
        return self.with_kinds(THREAD_STATES)

    def with_kinds(self, kinds: Collection[Kind]) -> list[Rank]:
        """Return the ranks that have such events."""
        has_any = not set(self.info.kinds).isdisjoint(kinds)
        return [rank for rank in self.ranks if has_any and rank.count(kinds)]

    @cached_property
    def sample(self) -> list[Rank]:
        """The traced ranks on which analyses of every operator run."""
        return self.sample_of(self.traced)

    def sample_of(
        self, ranks: Sequence[Rank], most: int = MOST_RANKS_IN_DEPTH, suspects: Iterable[int] = ()
    ) -> list[Rank]:
        """Choose the suspects, and then an even spread of the rest, which shows what is usual."""
        chosen = set(suspects)
        rest = [rank.number for rank in ranks if rank.number not in chosen]
        places = np.linspace(0, len(rest) - 1, min(len(rest), most - len(chosen)))
        return [self.rank(number) for number in sorted(chosen | {rest[round(p)] for p in places})]

    @property
    def size(self) -> int:
        """The number of ranks that it ran on, or failing that of those that left a file."""
        return self.info.ranks or len(self.rank_table["rank"])

    @cached_property
    def hosts(self) -> dict[int, str]:
        """The host of each rank that names one."""
        pairs = zip(self.rank_table["rank"].tolist(), self.rank_table["host"], strict=True)
        return {rank: host for rank, host in pairs if host}

    @property
    def nodes(self) -> int | None:
        """The number of nodes. Hosts count only if every rank is there to name its own."""
        if self.info.nodes:
            return self.info.nodes
        is_whole = len(self.hosts) == len(self.rank_table["rank"]) == self.info.ranks
        return len(set(self.hosts.values())) if is_whole else None

    @property
    def is_captured(self) -> bool:
        """Whether rankscope recorded it, and not the user's own profiler."""
        return bool(self.info.campaign or len(self.steps.timings))

    @property
    def has_trace(self) -> bool:
        return bool(self.rank_table["events"].any())

    @cached_property
    def has_device_work(self) -> bool:
        return bool(self.rank_table["device_events"].any())

    @property
    def is_measured(self) -> bool:
        """Whether it has a trace, or any step that capture timed."""
        return self.has_trace or bool(len(self.steps.timings))

    def of_ranks(self, column: str, ranks: Array | int) -> Array:
        """Look up a column of `rank_table` for each of the ranks."""
        return np.asarray(self.rank_table[column][np.searchsorted(self.rank_table["rank"], ranks)])

    def on_common_clock(self, times_ns: Array, ranks: Array | int) -> Array:
        """Convert times from the clocks of their ranks to that of the ranks' island."""
        offset, pivot, drift = (self.of_ranks(c, ranks) for c in ("offset_ns", "pivot_ns", "drift"))
        return np.asarray(times_ns - offset - np.rint(drift * (times_ns - pivot)).astype(np.int64))


def preferring_torch(runs: list[Run]) -> list[Run]:
    """Keep the runs under torch.profiler if there are any, since profilers differ in overhead."""
    return [run for run in runs if "torch" in run.info.tools] or runs
