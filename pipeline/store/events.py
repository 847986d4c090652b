"""Loads the events that an analysis asks for, and no others."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import h5py
import numpy as np

from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.handover import Hotspots
from rankscope._pipeline.store.hotspots import read_hotspots
from rankscope._pipeline.store.schema import EVENT_COLUMNS, NONE, Array, CommCall, Kind, is_among

_CODED = ("name", "thread", "detail")
_ROWS_AT_ONCE = 16 * hdf.CHUNK_ROWS
_MOST_REMEMBERED = 64
"""Columns of at most 2 MiB each. A part has 11."""


@dataclass(frozen=True)
class Events:
    """The events of one rank, from one or more parts of an open file."""

    parts: Sequence[h5py.Group]
    bases_ns: Sequence[int]
    columns: dict[tuple[int, str], hdf.Column] = field(default_factory=dict, repr=False)
    """Those that are at hand, by the number of their part and their path in it."""

    def load(
        self,
        kinds: Collection[Kind],
        *columns: str,
        since_ns: int | None = None,
        before_ns: int | None = None,
    ) -> Array:
        """Return a record array of `start_ns`, `end_ns`, `kind`, `window` and the given columns.

        Times are on the rank's own clock. `window` numbers the parts. Events that end before
        `since_ns` are left out, and so are those that do not start before `before_ns`.
        """
        fields = [("start_ns", np.int64), ("end_ns", np.int64), ("window", np.int32)]
        dtype = np.dtype(fields + [(name, EVENT_COLUMNS[name]) for name in ("kind", *columns)])
        pieces = []
        for window, rows in self._find(kinds):
            starts_ns = self._take(window, "start_ns", rows) + self.bases_ns[window]
            if before_ns is not None:
                is_kept = starts_ns < before_ns
                rows, starts_ns = rows[is_kept], starts_ns[is_kept]
            ends_ns = starts_ns + self._take(window, "duration_ns", rows)
            if since_ns is not None:
                is_kept = ends_ns >= since_ns
                rows, starts_ns, ends_ns = rows[is_kept], starts_ns[is_kept], ends_ns[is_kept]
            piece = np.empty(len(rows), dtype)
            piece["start_ns"], piece["end_ns"], piece["window"] = starts_ns, ends_ns, window
            for name in ("kind", *columns):
                values = self._take(window, name, rows)
                if window and name in _CODED:
                    values[values != NONE] += self._first_codes[window]
                piece[name] = values
            pieces.append(piece)
        return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, dtype), *pieces])

    def start_of_nth(self, kinds: Collection[Kind], n: int) -> int | None:
        """Return the start of the event that has `n` such events before it, if there is one."""
        if sum(len(self._column(at, "events/kind")) for at in range(len(self.parts))) <= n:
            return None
        earliest = np.empty(0, np.int64)
        for window, rows in self._find(kinds):
            starts_ns = self._take(window, "start_ns", rows) + self.bases_ns[window]
            earliest = np.append(earliest, starts_ns)
            if len(earliest) > n:
                earliest = np.partition(earliest, n)[: n + 1]
        return int(earliest.max()) if len(earliest) > n else None

    def text(self, codes: Array) -> Array:
        """Return the string for each code, and None for `NONE`."""
        distinct, positions = np.unique(codes, return_inverse=True)
        strings: list[str | None] = [None] * int((distinct == NONE).sum())
        for window, (first, after) in enumerate(pairwise(self._first_codes)):
            if len(own := distinct[(distinct >= first) & (distinct < after)]):
                text, lengths = (self._column(window, f"strings/{n}") for n in ("utf8", "lengths"))
                with hdf.damage_reported(self._path):
                    strings += hdf.decode_strings(text, lengths[:], own - first)
        return np.array(strings, object)[positions]

    def match(self, codes: Array, pattern: re.Pattern[str]) -> Array:
        """Return, for each code, whether its string holds the pattern."""
        distinct = np.unique(codes)
        found = np.array([bool(pattern.search(text or "")) for text in self.text(distinct)], bool)
        return np.isin(codes, distinct[found])

    def issue_times_ns(self) -> dict[int, int]:
        """Map the start of each collective to the time at which the host asked for it."""
        with hdf.damage_reported(self._path):
            return {
                call.start_ns + base_ns: call.issue_ns + base_ns
                for part, base_ns in zip(self.parts, self.bases_ns, strict=True)
                for call in hdf.read_document(part, "calls", list[CommCall])
            }

    def hotspots(self, *, with_calls: bool = True) -> Hotspots | None:
        """Read the untimed costs, if any. Without calls, `arcs` and `stacks` are left empty."""
        with hdf.damage_reported(self._path):
            return read_hotspots(self.parts, with_calls)

    def _find(self, kinds: Collection[Kind]) -> Iterator[tuple[int, Array]]:
        """Yield the part and the matching rows of each stretch that holds such events."""
        for window in range(len(self.parts)):
            for first in range(0, len(self._column(window, "events/kind")), _ROWS_AT_ONCE):
                kind = self._read(window, "events/kind", slice(first, first + _ROWS_AT_ONCE))
                wanted = np.flatnonzero(is_among(kind, kinds))
                if len(wanted):
                    yield window, first + wanted

    def _take(self, window: int, name: str, rows: Array) -> Array:
        """Read a column of the events at ascending rows."""
        first, after = (rows[0], rows[-1] + 1) if len(rows) else (0, 0)
        return self._read(window, f"events/{name}", slice(first, after)).take(rows - first)

    def _read(self, window: int, path: str, rows: slice) -> Array:
        column = self._column(window, path)
        with hdf.damage_reported(self._path):
            return np.asarray(column[rows])

    def _column(self, window: int, path: str) -> hdf.Column:
        if (column := self.columns.get((window, path))) is None:
            with hdf.damage_reported(self._path):
                column = hdf.open_column(self.parts[window], path)
            if len(self.columns) < _MOST_REMEMBERED:
                self.columns[window, path] = column
        return column

    @cached_property
    def _path(self) -> str:
        return str(self.parts[0].file.filename)

    @cached_property
    def _first_codes(self) -> list[int]:
        sizes = (len(self._column(at, "strings/lengths")) for at in range(len(self.parts)))
        return [0, *accumulate(sizes)]


def launches_of(work: Array, runtime_calls: Array) -> Array:
    """Return, for each piece of device work, the row of the call that launched it, or `NONE`."""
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
