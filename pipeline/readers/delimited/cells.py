"""Split many lines at once, and hand out their cells by columns."""

from collections.abc import Sequence

import numpy as np

from rankscope._pipeline.store.schema import Array

END = "\r"
"""Ends each cell of a column. No cell holds it, since `lines_of` takes it for a line end."""
_WIDEST = 256
"""Cells up to this width are copied as one right-aligned matrix, so the data has this margin."""


class CellTable:
    """The cells of lines without quoting, kept as bytes: most are never needed as strings.

    A row is known by a number from `rows` or `add`.
    """

    def __init__(self, lines: Sequence[str] = (), delimiter: str = END) -> None:
        text = "\n".join(["\0" * _WIDEST, *lines, ""])
        self._data = _as_bytes(text.replace(delimiter, END))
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

    def holds(self, text: bytes) -> bool:
        """Return whether any cell has that text in it, which is quicker than reading a column."""
        return text in self._data.tobytes()

    def are_empty(self, rows: Array, first: int, end: int | Array) -> Array:
        """Return for each row whether its cells from place `first` to before `end` are empty."""
        spanned: Array = self._ends.take(np.add(rows, end)) - self._ends.take(rows + first)
        return np.asarray(spanned == end - first)

    def column(self, rows: Array, place: int) -> bytes:
        """Return the rows' cells at that place, each followed by `END`."""
        ends = self._ends.take(rows + (place + 1))
        lengths = ends - self._ends.take(rows + place)
        if (width := int(lengths.max(initial=1))) > _WIDEST:
            cells = (self._data[end + 1 - n : end] for end, n in zip(ends, lengths, strict=True))
            return b"".join(cell.tobytes() + END.encode() for cell in cells)
        # NumPy copies single items of `width` bytes several times as fast as rows of as many.
        windows: Array = np.ndarray(len(self._data) + 1 - width, f"V{width}", self._data, 0, (1,))
        aligned: Array = windows[ends + 1 - width].view(np.uint8).reshape(-1, width)
        aligned[:, -1] = ord(END)
        if lengths.min(initial=width) == width:
            return aligned.tobytes()
        is_kept = np.tri(width + 1, width, -1, bool)[:, ::-1].take(lengths, axis=0)
        return bytes(aligned[is_kept])

    def texts(self, rows: Array, place: int) -> list[str]:
        return self.column(rows, place).decode(errors="replace").split(END)[:-1]


def _as_bytes(text: str) -> Array:
    return np.frombuffer(text.encode(errors="surrogateescape"), np.uint8)
