"""The states of a rank's threads over a stretch of time, in lanes that a page can draw."""

import numpy as np
import pandas as pd

from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.threads import main_thread
from rankscope._analysis.trace.states import states_in
from rankscope._pipeline.store.schema import NONE, STATE_NAMES, Kind

_MOST_LANES = 48
"""Of all ranks together."""
COLUMNS = ["rank", "lane", "start_ns", "end_ns", "part", "name"]


class Lanes:
    """Collects each rank's main thread and its busiest others, on the common clock."""

    def __init__(self, run: Run, ranks: int, most_stretches: int) -> None:
        self._run = run
        self._most_lanes, self._most_stretches = _MOST_LANES // ranks, most_stretches // ranks
        self._tables: list[pd.DataFrame] = []
        self.left_out = 0
        """The number of threads that ran, and have no lane."""

    @property
    def table(self) -> pd.DataFrame:
        return pd.concat(self._tables or [pd.DataFrame(columns=COLUMNS)], ignore_index=True)

    def add(self, trace: RankTrace, since_ns: int, until_ns: int) -> None:
        if not any(part.count(STATE_NAMES) for part in trace.parts):
            return
        states, main = states_in(trace.events, since_ns, until_ns), main_thread(trace)
        awake_ns = (states["end_ns"] - states["start_ns"]) * (states["kind"] != Kind.BLOCKED)
        sums = awake_ns.groupby(states["thread"]).agg(["sum", "size"])
        sums = sums[(sums["sum"] > 0) | (sums.index == main)]
        sums = sums.take(np.lexsort((-sums["sum"], sums.index != main)))
        shown = sums.index[sums["size"].cumsum() <= self._most_stretches][: self._most_lanes]
        self.left_out += len(sums) - len(shown)
        if not len(own := states.set_index("thread").loc[shown].reset_index()):
            return
        rank, details = trace.rank.number, ["kind", "core", "holder", "estimated", "until_running"]
        takes_steps = (own["thread"] == main) & trace.rank.has_steps
        tasks = own["task"].fillna("thread").mask(takes_steps, "main")
        table = own.assign(
            **{
                e: self._run.on_common_clock(own[e].to_numpy(), rank)
                for e in ("start_ns", "end_ns")
            },
            rank=rank,
            lane=tasks.astype(str) + " " + own["thread"].astype(str),
            part=own["kind"].map(STATE_NAMES),
            name=[_described(*row) for row in own[details].itertuples(index=False)],
        )
        self._tables.append(table[COLUMNS])


def _described(kind: int, core: int, holder: str | None, estimated: bool, hides: bool) -> str:
    if kind == Kind.BLOCKED:
        return "asleep, or woken and in line for a core" if hides else "asleep"
    facts = (
        "" if core == NONE else f"core {core}",
        holder and f"taken by {holder}",
        estimated and "after waking: its length is estimated",
    )
    return ", ".join(fact for fact in facts if fact)
