"""Finds one collective that two ranks certainly share, though their windows and clocks differ.

Training repeats itself, so operations and sizes agree at every shift by a whole step. Kernels of
one collective end together, so on GPUs the ends vote for an offset. Where that settles nothing, and
on CPUs, each shift is tried on a short run of calls. One that has a rank finish before the other
starts is impossible. Among the rest, clocks, step numbers and the timing of the ends decide.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankscope._pipeline.store.operations import SAME_SIZE_EVERYWHERE, SYNCHRONISING
from rankscope._pipeline.store.schema import NONE, Array, CommCall

MAX_DRIFT = 200e-6
SLACK_NS = {True: 50_000, False: 1_000_000}
"""How wrong a timestamp may be, on a device (True) and on a host."""

_RUN_LENGTHS = (32, 6)
_TIGHT_NS = 30_000
_LOOSE_NS = 1_000_000
_LEAST_VOTES = 4
_MOST_SHIFT = 8192
"""Calls by which two windows may start apart. It bounds the memory."""
_OPS = sorted(SYNCHRONISING)


@dataclass(frozen=True)
class SharedCall:
    first: int
    second: int
    offset_ns: int
    """How far the second rank's clock is ahead of the first's."""
    basis: str


@dataclass(frozen=True)
class CallSequence:
    """A rank's calls in one process group."""

    calls: list[CommCall]

    @cached_property
    def synchronising(self) -> list[int]:
        return [at for at, call in enumerate(self.calls) if call.op in SYNCHRONISING]

    @cached_property
    def columns(self) -> Array:
        """The synchronising calls as records, with their place from either end of their step."""
        calls = [self.calls[at] for at in self.synchronising]
        total, seen = Counter(call.step for call in calls), Counter[int | None]()
        rows = []
        for call in calls:
            seen[call.step] += 1
            sized = call.op in SAME_SIZE_EVERYWHERE and call.payload is not None
            rows.append(
                (
                    *(call.start_ns, call.end_ns, _OPS.index(call.op)),
                    *(call.payload if sized else NONE, NONE if call.step is None else call.step),
                    *(seen[call.step], total[call.step] - seen[call.step]),
                )
            )
        names = ("start", "end", "op", "size", "step", "from_start", "from_end")
        return np.array(rows, [(name, np.int64) for name in names])


def find_anchor(first: CallSequence, second: CallSequence, same_clock: bool) -> SharedCall | None:
    """Find a shared call, by its index among each rank's synchronising calls.

    A lost record spoils a run of calls, so several runs are tried.
    """
    if not first.synchronising or not second.synchronising:
        return None
    on_device = first.calls[first.synchronising[0]].on_device
    a, b = first.columns, second.columns
    if on_device and (anchor := _by_vote(a, b, same_clock, 2 * _TIGHT_NS)):
        return anchor
    for length in _RUN_LENGTHS:
        for from_end in (False, True):
            if choice := _choose(
                _try_shifts(a, b, length, from_end, on_device), on_device, same_clock
            ):
                best, basis = choice
                return SharedCall(
                    int(best["first"]), int(best["second"]), int(best["offset"]), basis
                )
    return _by_vote(a, b, same_clock, _LOOSE_NS) if on_device else None


def _by_vote(a: Array, b: Array, same_clock: bool, width_ns: int) -> SharedCall | None:
    """Find the most common time between the ranks' ends, which lost records do not change."""
    first, second = np.nonzero(_alike(a[:, None], b[None, : _RUN_LENGTHS[0]]))
    apart = b["end"][second] - a["end"][first]
    unskewed = np.abs(apart) <= width_ns // 2
    same_step = (a["step"][first] == b["step"][second]) & (a["step"][first] != NONE)
    # A job as regular as clockwork votes for many shifts. Then clocks or step numbers decide.
    for basis, voters, margin in (
        ("timing", np.ones(len(apart), bool), 2),
        ("clock", np.abs(apart) <= _TIGHT_NS, 1),
        ("step", same_step, 1),
    ):
        order = np.flatnonzero(voters)[np.argsort(apart[voters])]
        votes = np.searchsorted(apart[order], apart[order] + width_ns) - np.arange(len(order))
        if votes.max(initial=0) < _LEAST_VOTES:
            continue
        best = order[votes.argmax() + votes.max() // 2]
        rivals = votes[np.abs(apart[order] - apart[best]) > 2 * width_ns]
        if votes.max() > margin * rivals.max(initial=0) and (unskewed[best] or not same_clock):
            basis = "clock" if unskewed[best] else basis
            return SharedCall(int(first[best]), int(second[best]), int(apart[best]), basis)
    return None


def _try_shifts(a: Array, b: Array, length: int, from_end: bool, on_device: bool) -> Array:
    """Return a record for each shift at which the first pair of calls is alike."""
    shift = np.arange(1 - min(len(b), _MOST_SHIFT), min(len(a), _MOST_SHIFT))
    low, high = np.maximum(shift, 0), np.minimum(len(a), len(b) + shift)
    edge = high - 1 if from_end else low
    alike = _alike(a[edge], b[edge - shift])
    shift, low, high, edge = (column[alike, None] for column in (shift, low, high, edge))
    at = edge + np.arange(length) * (-1 if from_end else 1)
    inside = (at >= low) & (at < high)
    at = at.clip(low, high - 1)
    x, y = a[at], b[at - shift]
    in_run = np.logical_and.accumulate(inside & _alike(x, y), axis=1)
    count = in_run.sum(axis=1)

    def ranked(values: Array, place: Array) -> Array:
        ordered = np.sort(np.where(in_run, values, 2**62), axis=1)
        return np.take_along_axis(ordered, place[:, None], axis=1)[:, 0]

    apart = y["end"] - x["end"]
    median = ranked(apart, (count - 1) // 2)
    typical = np.argmax(in_run & (apart == median[:, None]), axis=1)[:, None]
    elapsed = np.abs(x["end"] - np.take_along_axis(x["end"], typical, axis=1))
    drift = (elapsed * MAX_DRIFT).astype(np.int64)
    outliers = count // 8
    earliest = -ranked(x["end"] - y["start"] + drift, outliers)
    latest = ranked(y["end"] - x["start"] + drift, outliers)
    scatter = np.maximum(np.abs(apart - median[:, None]) - drift, 0)
    x0, y0 = x[:, 0], y[:, 0]
    same_place = (x0["from_start"] == y0["from_start"]) | (x0["from_end"] == y0["from_end"])
    same_steps = ((x["step"] == y["step"]) | ~in_run).all(axis=1) & same_place
    first = np.take_along_axis(at, typical, axis=1)[:, 0]
    slack = SLACK_NS[on_device]
    columns = {
        "first": first,
        "second": first - shift[:, 0],
        "count": count,
        "unbroken": count == inside.sum(axis=1),
        "offset": median if on_device else median.clip(earliest, latest),
        "scatter": ranked(scatter, count * 3 // 4),
        "possible": earliest <= latest + slack,
        "possible_unskewed": (earliest <= slack) & (latest >= -slack),
        "same_steps": same_steps & (x0["step"] != NONE),
        "same_order": same_steps & (shift[:, 0] == 0) & (len(a) == len(b)),
    }
    shifts = np.empty(len(count), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        shifts[name] = values
    return shifts


def _alike(x: Array, y: Array) -> Array:
    unsized = (x["size"] == NONE) | (y["size"] == NONE)
    alike: Array = (x["op"] == y["op"]) & (unsized | (x["size"] == y["size"]))
    return alike


def _choose(shifts: Array, on_device: bool, same_clock: bool) -> tuple[Array, str] | None:
    enough = min(4, shifts["count"].max(initial=0))
    shifts = shifts[shifts["possible"] & (shifts["possible_unskewed"] | (not same_clock))]
    if on_device:
        shifts = shifts[~_outdone(shifts)]
    tight = on_device & (shifts["scatter"] <= _TIGHT_NS)
    long = shifts["count"] >= enough
    by_timing = tight & (shifts["count"] >= _LEAST_VOTES)
    stands_alone = by_timing.sum() == 1 and not (tight & shifts["same_steps"] & ~by_timing).any()
    for basis, fits in (
        ("clock", tight & (np.abs(shifts["offset"]) <= _TIGHT_NS)),
        ("clock", shifts["same_steps"] & same_clock),
        ("timing", by_timing & shifts["unbroken"] & (shifts["count"] >= 8) & stands_alone),
        ("step", shifts["same_steps"]),
        ("clock", shifts["possible_unskewed"] & same_clock),
        ("overlap", shifts["possible_unskewed"] & long),
        ("order", shifts["same_order"] & long),
    ):
        if fits.any():
            found = shifts[fits]
            order = np.lexsort((np.abs(found["offset"]), found["scatter"], -found["count"]))
            return found[order[0]], basis
    return None


def _outdone(shifts: Array) -> Array:
    """Mark the shifts whose ends scatter far more than another's, over no longer a run."""
    weight = np.minimum(shifts["count"], 8)
    best = np.array([shifts["scatter"][weight >= w].min(initial=2**60) for w in range(9)])
    outdone: Array = (best[weight] <= _TIGHT_NS) & (
        shifts["scatter"] > 4 * best[weight] + _TIGHT_NS
    )
    return outdone
