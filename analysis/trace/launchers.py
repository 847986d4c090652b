"""What the threads that feed a GPU did while it waited for their next launch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import NEVER, Intervals, cover
from rankscope._analysis.trace.states import STATES, states_in, thread_ids
from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.schema import OS_CALLS, Array, Kind

_MOST_NAMES = 20


@dataclass(frozen=True)
class Doing:
    """A stretch of time, and what is known of the thread that held the GPU up in it."""

    during: Intervals
    thread: int
    state: str | None = None
    os_call: str | None = None
    holder: str | None = None


class System:
    """The operating system's record of a rank's threads."""

    def __init__(self, events: Events) -> None:
        calls = events.load(OS_CALLS, "thread", "name")
        calls = calls[np.lexsort((-calls["end_ns"], calls["start_ns"]))]
        self._states = states_in(events)
        self._calls = pd.DataFrame(
            {name: calls[name] for name in ("start_ns", "end_ns")}
            | {"thread": thread_ids(events, calls["thread"]), "name": events.text(calls["name"])}
        )

    def doings(self, starts: Array, ends: Array, launchers: Array, feeding: Array) -> list[Doing]:
        """Divide the gaps, each of which a thread among `launchers` ended. The rest is unknown."""
        if not len(self._states) + len(self._calls):
            return []
        found: list[Doing] = []
        for launcher in np.unique(launchers).tolist():
            gaps = cover(starts[launchers == launcher], ends[launchers == launcher])
            blocked = gaps & _during(self._of(launcher, Kind.BLOCKED))
            found += self._divided(launcher, gaps - blocked)
            # Autograd's thread and the main one take turns, and each sleeps while the other works.
            for other in np.setdiff1d(feeding, launcher).tolist():
                awake = blocked & _during(self._of(other, Kind.RUNNING, Kind.WAITING_FOR_CORE))
                found += self._divided(other, awake)
                blocked -= awake
            found += self._divided(launcher, blocked)
        return found

    def _of(self, thread: int, *kinds: Kind) -> pd.DataFrame:
        states = self._states
        return states[(states["thread"] == thread) & states["kind"].isin(kinds)]

    def _divided(self, thread: int, left: Intervals) -> Iterator[Doing]:
        own_calls = self._calls[self._calls["thread"] == thread]
        is_outermost = ~own_calls["end_ns"].cummax().duplicated()
        calls = list(_by_name(own_calls[is_outermost], "name", left))
        parts: list[tuple[str | None, str | None, Intervals]] = []
        for kind, state in STATES.items():
            rows = self._of(thread, kind)
            own = left & _during(rows)
            parts += [(state, holder, during) for holder, during in _by_name(rows, "holder", own)]
            left -= own
        for known, holder, during in [*parts, (None, None, left)]:
            for call, inside in calls:
                if (known or call) and (both := during & inside).length:
                    yield Doing(both, thread, known, call, holder)


def _during(rows: pd.DataFrame) -> Intervals:
    return cover(rows["start_ns"].to_numpy(), rows["end_ns"].to_numpy())


def _by_name(
    rows: pd.DataFrame, column: str, left: Intervals
) -> Iterator[tuple[str | None, Intervals]]:
    """Divide a time among the names that fill most of it, and then None."""
    within = {str(name): left & _during(own) for name, own in rows.groupby(column)}
    named = NEVER
    for name in sorted(within, key=lambda name: -within[name].length)[:_MOST_NAMES]:
        yield name, within[name] - named
        named |= within[name]
    yield None, left - named
