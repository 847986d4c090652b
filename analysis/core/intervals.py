"""Sets of instants, as sorted half-open intervals that neither touch nor overlap."""

from dataclasses import dataclass

import numpy as np

from rankscope._pipeline.store.schema import Array


@dataclass(frozen=True)
class Intervals:
    """Build with `cover`. Combine with `|`, `&` and `-`."""

    starts: Array
    ends: Array

    def __or__(self, other: "Intervals") -> "Intervals":
        return cover(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __and__(self, other: "Intervals") -> "Intervals":
        return ~(~self | ~other)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other)

    def __invert__(self) -> "Intervals":
        always = np.iinfo(np.int64)
        return cover(np.append(always.min, self.ends), np.append(self.starts, always.max))

    @property
    def length(self) -> int:
        return int((self.ends - self.starts).sum())

    def length_within(self, starts: Array, ends: Array) -> Array:
        """For each of the given ranges, how much of it is in the set."""
        within: Array = self._length_before(ends) - self._length_before(starts)
        return within

    def _length_before(self, times: Array) -> Array:
        if not len(self.starts):
            return np.zeros(len(times), np.int64)
        begun = np.searchsorted(self.starts, times)
        total: Array = np.append(0, np.cumsum(self.ends - self.starts))[begun]
        total -= np.where(begun > 0, np.maximum(self.ends[begun - 1] - times, 0), 0)
        return total


def cover(starts: Array, ends: Array) -> Intervals:
    """The union of any intervals. Empty and reversed ones add nothing."""
    real = ends > starts
    starts, ends = starts[real].astype(np.int64), ends[real].astype(np.int64)
    if not len(starts):
        return Intervals(starts, ends)
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    gap = starts[1:] > reach[:-1]
    return Intervals(starts[np.append(True, gap)], reach[np.append(gap, True)])


def during(events: Array, *kinds: int) -> Intervals:
    """When any of the events, or any of those of the given kinds, is under way."""
    chosen = events[np.isin(events["kind"], kinds)] if kinds else events
    return cover(chosen["start_ns"], chosen["end_ns"])


def span_of(events: Array) -> Intervals:
    """From the first to the last of the events, in each profiling window."""
    windows = [events[events["window"] == window] for window in np.unique(events["window"])]
    return cover(
        np.array([window["start_ns"].min() for window in windows]),
        np.array([window["end_ns"].max() for window in windows]),
    )
