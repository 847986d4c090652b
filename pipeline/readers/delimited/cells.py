"""Split many lines at once, and hand out their cells by columns."""

from collections.abc import Sequence

import numpy as np

from rankscope._pipeline.store.schema import Array

END = "\r"
"""Ends each cell of a column. No cell holds it, since `lines_of` takes it for a line end."""


class CellTable:
    """The cells of lines without quoting, kept as bytes: most are never needed as strings.

    A row is known by a number from `rows` or `add`.
    """

    def __init__(self, lines: Sequence[str] = (), delimiter: str = END) -> None:
        self._data = _as_bytes("\n".join(["", *lines, ""]).replace(delimiter, END))
        self._ends: Array = np.flatnonzero((self._data == ord(END)) | (self._data == ord("\n")))
        line_ends = np.flatnonzero(self._data[self._ends] == ord("\n"))
        self.rows, self.widths = line_ends[:-1], np.diff(line_ends)

    def add(self, rows: Sequence[Sequence[str]]) -> Array:
        """Add rows that were split in some other way, and return their numbers."""
        more = _as_bytes("".join(END.join(cells) + END for cells in rows))
        numbers = np.cumsum([len(self._ends) - 1, *map(len, rows)])[:-1]
        self._ends = np.append(self._ends, len(self._data) + np.flatnonzero(more == ord(END)))
        self._data = np.append(self._data, more)
        return numbers

    def are_empty(self, rows: Array, first: int, end: int | Array) -> Array:
        """Return for each row whether its cells from place `first` to before `end` are empty."""
        spanned: Array = self._ends.take(np.add(rows, end)) - self._ends.take(rows + first)
        return np.asarray(spanned == end - first)

    def column(self, rows: Array, place: int) -> bytes:
        """Return the rows' cells at that place, each followed by `END`."""
        before, ends = self._ends[rows + place], self._ends[rows + place + 1]
        stops = np.cumsum(ends - before)
        sources = np.repeat(ends + 1 - stops, ends - before)
        sources += np.arange(len(sources))
        column: Array = self._data[sources]
        column[stops - 1] = ord(END)
        return column.tobytes()

    def texts(self, rows: Array, place: int) -> list[str]:
        return self.column(rows, place).decode(errors="replace").split(END)[:-1]


def _as_bytes(text: str) -> Array:
    return np.frombuffer(text.encode(errors="surrogateescape"), np.uint8)
