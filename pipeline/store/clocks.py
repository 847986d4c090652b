"""Estimates each host's clock against the lowest rank's, from collectives that synchronise.

All ranks leave such a collective at nearly the same moment, so the median difference of the ends
is the offset. And none can leave before all have entered, which bounds it for certain.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rankscope._pipeline.store.collectives.anchor import MAX_DRIFT
from rankscope._pipeline.store.collectives.match import Collective
from rankscope._pipeline.store.operations import SYNCHRONISING
from rankscope._pipeline.store.schema import Array

# One rank may always leave a little before another, and no amount of data shows it. So the error
# is at least a fixed time, and at least a share of the transfer: on a device (True) and on a host.
_LEAST_ERROR_NS = {True: 10_000, False: 2_000_000}
_LEAST_SHARE_OF_TRANSFER = {True: 0.01, False: 0.1}
# Behind a slow link, some of gloo's ranks leave a whole stage of the ring before the others, which
# looks like an offset. Only ends that coincide as they are speak against both.
_SHARE_OF_TRANSFER_IF_APART = {True: 0.01, False: 0.5}
_MOST_POINTS_IN_FIT = 128
_MOST_DRIFT_BELIEVED = 5 * MAX_DRIFT


@dataclass(frozen=True)
class Clock:
    island: int
    """Clocks that can be compared have the same number: that of the one they are measured by."""
    offset_ns: int = 0
    """How far this clock is ahead when it shows `pivot_ns`."""
    pivot_ns: int = 0
    drift: float = 0.0
    error_ns: int = 0

    def corrected(self, time_ns: int) -> int:
        return time_ns - self.offset_ns - round(self.drift * (time_ns - self.pivot_ns))


class _Presence(NamedTuple):
    """The time during which all of a clock's ranks were inside one collective."""

    start_ns: int
    end_ns: int


def align(
    collectives: Iterable[Collective], clock_of: Mapping[int, int], middles_ns: Mapping[int, int]
) -> dict[int, Clock]:
    """Estimate every clock, given each rank's clock and the middle of each clock's traces."""
    shared: list[tuple[bool, dict[int, _Presence]]] = []
    seen_by: dict[int, list[int]] = defaultdict(list)
    for collective in collectives:
        present = _presences(collective, clock_of)
        if collective.op in SYNCHRONISING and len(present) > 1:
            for number in present:
                seen_by[number].append(len(shared))
            shared.append((next(iter(collective.calls.values())).on_device, present))

    clocks: dict[int, Clock] = {}
    for root in sorted(set(clock_of.values())):
        if root in clocks:
            continue
        clocks[root], newest = Clock(island=root), [root]
        while newest:
            # Collectives that an aligned clock took part in reach the clocks of other groups.
            reached: dict[int, list[tuple[int, ...]]] = defaultdict(list)
            for at in sorted({at for number in newest for at in seen_by[number]}):
                on_device, present = shared[at]
                via = min(present.keys() & clocks.keys(), key=lambda n: (clocks[n].error_ns, n))
                known = (*map(clocks[via].corrected, present[via]), clocks[via].error_ns)
                for number in present.keys() - clocks.keys():
                    reached[number].append((on_device, *known, *present[number]))
            for number, rows in reached.items():
                clocks[number] = _estimate(np.array(rows, np.int64), root, middles_ns[root])
            newest = list(reached)
    return clocks


def _presences(collective: Collective, clock_of: Mapping[int, int]) -> dict[int, _Presence]:
    present: dict[int, _Presence] = {}
    for rank, call in collective.calls.items():
        start, end = present.get(clock_of[rank], (call.start_ns, call.end_ns))
        present[clock_of[rank]] = _Presence(max(start, call.start_ns), min(end, call.end_ns))
    return present


def _estimate(rows: Array, island: int, middle_ns: int) -> Clock:
    on_device = bool(rows[:, 0].any())
    _, known_start, known_end, known_error, start, end = rows[rows[:, 0] == on_device].T
    # Floats hold only what is left once the bulk of the offset is taken out.
    bulk_ns = int(np.sort(end - known_end)[len(end) // 2])
    start, end = start - bulk_ns, end - bulk_ns
    time = (known_end - middle_ns).astype(float)
    drift = _significant_drift(time, (end - known_end).astype(float))

    apart = end - known_end - drift * time
    offset = float(np.median(apart))
    transfer = float(np.median(np.minimum(end - start, known_end - known_start)))
    error = max(
        3 * float(np.median(np.abs(apart - offset))),
        _LEAST_ERROR_NS[on_device] * (1 if len(apart) > 2 else 2),
        _LEAST_SHARE_OF_TRANSFER[on_device] * transfer,
    )
    if abs(bulk_ns + offset) > error:
        error = max(error, _SHARE_OF_TRANSFER_IF_APART[on_device] * transfer)
    low, high = offset - error, offset + error
    earliest = float(np.max(start - known_end - drift * time))
    latest = float(np.min(end - known_start - drift * time))
    # Bounds that contradict each other come from a faulty timestamp, and are not used.
    if earliest <= latest:
        offset = min(max(offset, earliest), latest)
        low, high = max(offset - error, earliest), min(offset + error, latest)
    inherited = float(np.median(known_error))
    low, high = low - inherited, high + inherited
    if low <= -bulk_ns <= high:
        offset = -bulk_ns
    offset_ns = bulk_ns + round(offset)
    error_ns = round(max(high - offset, offset - low))
    return Clock(island, offset_ns, middle_ns + offset_ns, drift / (1 + drift), error_ns)


def _significant_drift(time: Array, apart: Array) -> float:
    """Return the Theil-Sen slope, or 0 if its 99.7% interval (Sen, 1968) holds 0."""
    every = -(-len(time) // _MOST_POINTS_IN_FIT)
    time, apart = time[::every], apart[::every]
    first, second = np.triu_indices(len(time), 1)
    elapsed = time[second] - time[first]
    slopes = (apart[second] - apart[first])[elapsed != 0] / elapsed[elapsed != 0]
    points = len(time)
    deviation = np.sqrt(points * (points - 1) * (2 * points + 5) / 18)
    if abs(np.sign(slopes).sum()) <= 3 * deviation:
        return 0.0
    slope = float(np.median(slopes))
    return slope if abs(slope) <= _MOST_DRIFT_BELIEVED else 0.0
