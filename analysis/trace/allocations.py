"""Memory in use over time, from the events of PyTorch's allocators."""

from dataclasses import dataclass

import msgspec
import numpy as np

from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.schema import NONE, Array, Kind

MEMORY_EVENTS = (Kind.ALLOCATION, Kind.RELEASE)


class _Totals(msgspec.Struct):
    allocated: int
    reserved: int


@dataclass(frozen=True)
class Usage:
    """The memory in use on one device, or on the host."""

    device: int
    events: Array
    """The allocations and releases, in order of time. `correlation` is the address."""
    level_bytes: Array
    """The bytes in use after each event."""
    peak: int
    """The row of the event that reached the peak."""
    reserved_bytes: int | None
    is_total: bool
    """Whether it also counts what was allocated before the profiler ran."""

    @property
    def peak_bytes(self) -> int:
        return int(self.level_bytes[self.peak])

    def live_at_peak(self) -> Array | None:
        """Return the window's allocations that are live at the peak, if addresses are known."""
        so_far = self.events[: self.peak + 1]
        so_far = so_far[so_far["window"] == so_far["window"][-1]]
        if (so_far["correlation"] == NONE).any():
            return None
        latest = so_far[::-1][np.unique(so_far["correlation"][::-1], return_index=True)[1]]
        live: Array = latest[latest["kind"] == Kind.ALLOCATION]
        return live


def usages(events: Events) -> list[Usage]:
    rows = events.load(MEMORY_EVENTS, "thread", "device", "correlation", "bytes", "detail")
    rows = rows[np.argsort(rows["start_ns"], kind="stable")]
    return [
        _usage(events, device, rows[rows["device"] == device])
        for device in np.unique(rows["device"]).tolist()
    ]


def _usage(events: Events, device: int, rows: Array) -> Usage:
    change = np.where(rows["kind"] == Kind.RELEASE, -rows["bytes"], rows["bytes"])
    level = np.cumsum(change)
    marked = np.flatnonzero(rows["detail"] != NONE)
    # Before PyTorch 1.10 there were only sizes. The host's totals count only under a profiler, and
    # so keep for ever what one recording allocated and none saw released.
    if not len(marked) or device == NONE:
        for window in np.unique(rows["window"]):
            own = rows["window"] == window
            grown = np.cumsum(change[own])
            level[own] = grown - min(0, grown.min())  # The lowest point stands for nothing in use.
        return Usage(device, rows, level, int(level.argmax()), None, is_total=False)
    totals = [msgspec.json.decode(t, type=_Totals) for t in events.text(rows["detail"][marked])]
    allocated = np.array([total.allocated for total in totals])
    latest = (np.searchsorted(marked, np.arange(len(rows)), "right") - 1).clip(min=0)
    level += (allocated - level[marked])[latest]
    return Usage(
        device,
        rows,
        # Events of two threads with one timestamp may be in the wrong order.
        level.clip(0, allocated.max()),
        int(marked[allocated.argmax()]),
        max(0, *(total.reserved for total in totals)) or None,
        is_total=True,
    )
