"""Loads the events that an analysis asks for, and no others."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import h5py
import numpy as np

from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.schema import EVENT_COLUMNS, NONE, Array, Kind

_CODED = ("name", "thread", "detail")
_ROWS_AT_ONCE = 16 * hdf.CHUNK_ROWS


@dataclass(frozen=True)
class Events:
    """The events of one rank, from one or more parts of an open file."""

    parts: Sequence[h5py.Group]
    bases_ns: Sequence[int]

    def load(self, kinds: Collection[Kind], *columns: str, before_ns: int | None = None) -> Array:
        """A record array of `start_ns`, `end_ns`, `kind`, `window` and the given columns.

        Times are on the rank's own clock. `window` numbers the parts. With `before_ns`, only
        events that start earlier are kept.
        """
        fields = [("start_ns", np.int64), ("end_ns", np.int64), ("window", np.int32)]
        dtype = np.dtype(fields + [(name, EVENT_COLUMNS[name]) for name in ("kind", *columns)])
        pieces = [np.empty(0, dtype)]
        for window, part in enumerate(self.parts):
            table = part["events"]
            for first in range(0, len(table["kind"]), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                kind = table["kind"][rows]
                wanted = np.flatnonzero(np.isin(kind, list(kinds)))
                if not len(wanted):
                    continue
                rows = slice(first + wanted[0], first + wanted[-1] + 1)
                piece = np.empty(len(wanted), dtype)
                piece["kind"], piece["window"] = kind[wanted], window
                wanted -= wanted[0]
                piece["start_ns"] = table["start_ns"][rows][wanted] + self.bases_ns[window]
                piece["end_ns"] = piece["start_ns"] + table["duration_ns"][rows][wanted]
                for name in columns:
                    values = table[name][rows][wanted]
                    if name in _CODED:
                        values[values != NONE] += self._first_codes[window]
                    piece[name] = values
                if before_ns is not None:
                    piece = piece[piece["start_ns"] < before_ns]
                pieces.append(piece)
        return np.concatenate(pieces)

    def start_of_nth(self, kinds: Collection[Kind], n: int) -> int | None:
        """When the event starts that has `n` such events before it. None if there is none."""
        if sum(len(part["events/kind"]) for part in self.parts) <= n:
            return None
        earliest = np.empty(0, np.int64)
        for part, base_ns in zip(self.parts, self.bases_ns, strict=True):
            table = part["events"]
            for first in range(0, len(table["kind"]), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                if (wanted := np.isin(table["kind"][rows], list(kinds))).any():
                    earliest = np.append(earliest, table["start_ns"][rows][wanted] + base_ns)
                if len(earliest) > n:
                    earliest = np.partition(earliest, n)[: n + 1]
        return int(earliest.max()) if len(earliest) > n else None

    def text(self, codes: Array) -> Array:
        """The string for each code, and None for `NONE`."""
        distinct, positions = np.unique(codes, return_inverse=True)
        strings: list[str | None] = [None] * int((distinct == NONE).sum())
        for window, part in enumerate(self.parts):
            first, after = self._first_codes[window : window + 2]
            own = distinct[(distinct >= first) & (distinct < after)]
            strings += hdf.read_strings(part["strings"], own - first)
        return np.array(strings, object)[positions]

    @cached_property
    def _first_codes(self) -> list[int]:
        sizes = [len(part["strings/lengths"]) for part in self.parts]
        return [sum(sizes[:window]) for window in range(len(sizes) + 1)]


def launches_of(work: Array, runtime_calls: Array) -> Array:
    """For each piece of device work, the row of the runtime call that launched it, or `NONE`."""
    found = np.full(len(work), NONE)
    # Correlation ids are unique within a process, and a rank's windows may come from several.
    for window in np.unique(work["window"]):
        calls = np.flatnonzero(
            (runtime_calls["window"] == window) & (runtime_calls["correlation"] != NONE)
        )
        if not len(calls):
            continue
        calls = calls[np.argsort(runtime_calls["correlation"][calls], kind="stable")]
        ids, mine = runtime_calls["correlation"][calls], np.flatnonzero(work["window"] == window)
        at = np.searchsorted(ids, work["correlation"][mine]).clip(max=len(ids) - 1)
        found[mine] = np.where(ids[at] == work["correlation"][mine], calls[at], NONE)
    return found
