"""Split a row of sacct into cells, whatever its job's name holds. sacct escapes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from rankscope._pipeline.accounting import bulk, fields
from rankscope._pipeline.readers.delimited.cells import CellTable
from rankscope._pipeline.readers.delimited.dialect import Dialect
from rankscope._pipeline.store.schema import Array

MOST_EXTRA_CELLS = 300
_MOST_READINGS = 16

Cells = Sequence[str]
Known = Callable[[], set[tuple[str, str]]]
"""Returns the accounts, users and the like of nearby rows, each with its column."""


class SplitRow(NamedTuple):
    cells: Cells
    is_doubtful: bool = False
    """The row's text could also be split into other accounts or numbers."""


@dataclass(frozen=True)
class DumpLayout(ABC):
    """The columns of a dump, and how its rows are written."""

    keys: list[str]

    @abstractmethod
    def plain(self, line: str) -> Cells | None:
        """Split a line that needs no repair, without checking its values."""

    @abstractmethod
    def fit(self, text: str, known: Known) -> SplitRow | None:
        """Split the text of one row, which may need repair and may span several lines."""

    @cached_property
    def places(self) -> dict[str, int]:
        """The place of each column in a row."""
        return {key: self.keys.index(key) for key in self.keys}

    def table(self, lines: list[str]) -> tuple[CellTable, Array]:
        """Split lines, and return each one's row in the table, or -1 if it needs repair."""
        table, rows = self._split(lines)
        for place, key in self._anchors:
            split = np.flatnonzero(rows >= 0)
            index, shapes = bulk.shapes(table.column(rows[split], place))
            fits = np.array([fields.fits(key, shape) for shape in shapes], bool)
            rows[split[~fits[index]]] = -1
        return table, rows

    def _split(self, lines: list[str]) -> tuple[CellTable, Array]:
        table, rows, cells = CellTable(), np.full(len(lines), -1), list(map(self.plain, lines))
        rows[list(map(bool, cells))] = table.add(list(filter(None, cells)))
        return table, rows

    @cached_property
    def _anchors(self) -> list[tuple[int, str]]:
        spare = [key for key in fields.SPARE_ANCHORS if key in self.keys]
        anchors = fields.ANCHORS if fields.has_id(self.keys) else spare[:1]
        return [(at, key) for at, key in enumerate(self.keys) if key in anchors]

    def is_anchored(self, cells: Cells) -> bool:
        return len(cells) == len(self.keys) and all(
            fields.fits(key, cells[at]) for at, key in self._anchors
        )


@dataclass(frozen=True)
class Delimited(DumpLayout):
    delimiter: str
    padding: int = 0
    """Empty cells after the last column: one from `sacct -p`, or any number from a spreadsheet."""
    litter: str = ""
    """What a spreadsheet that did not know the delimiter has padded the lines with."""

    @property
    def is_from_sheet(self) -> bool:
        return self.delimiter in ",;\t"

    def plain(self, line: str) -> Cells | None:
        cells = self._unpadded(line.rstrip(self.litter).split(self.delimiter))
        is_quoted = self.is_from_sheet and '"' in line
        return cells if len(cells) == len(self.keys) and not is_quoted else None

    def _split(self, lines: list[str]) -> tuple[CellTable, Array]:
        bare = [line.rstrip(self.litter) for line in lines] if self.litter else lines
        table, width = CellTable(bare, self.delimiter), len(self.keys)
        is_plain = (table.widths >= width) & (table.widths <= width + self.padding)
        is_plain[is_plain] = table.are_empty(table.rows[is_plain], width, table.widths[is_plain])
        if self.is_from_sheet:
            is_plain &= ['"' not in line for line in lines]
        return table, np.where(is_plain, table.rows, -1)

    def fit(self, text: str, known: Known) -> SplitRow | None:
        text, quoted = text.rstrip(self.litter), []
        if '"' in text and len(self.delimiter) == 1:
            quoted = Dialect(self.delimiter).split(text, strict=True)
            first, goes_on, _ = text.partition("\n")
            if goes_on and self.is_from_sheet and not quoted and self._is_quoted_row(first):
                return (
                    None  # A sheet quotes a line end, so the rest belongs to no cell of this row.
                )
        if len(quoted) == 1:  # A spreadsheet took the whole line for one cell.
            quoted = quoted[0].split(self.delimiter)
        for cells in (quoted, text.split(self.delimiter)):
            exact = self._unpadded(cells)
            if self.is_anchored(exact) and ("\n" not in text or cells is quoted):
                return SplitRow(exact)
            if row := self._mended(cells, known):
                return row
        return None

    def _is_quoted_row(self, line: str) -> bool:
        cells = Dialect(self.delimiter).split(line, strict=True)
        return '"' in line and self.is_anchored(self._unpadded(cells))

    def _unpadded(self, cells: list[str]) -> list[str]:
        width = len(self.keys)
        is_padded = width < len(cells) <= width + self.padding and not any(cells[width:])
        return cells[:width] if is_padded else cells

    def _mended(self, cells: list[str], known: Known) -> SplitRow | None:
        """Give the cells that are too many to the columns of free text."""
        if not 0 <= len(cells) - len(self.keys) <= MOST_EXTRA_CELLS:
            return None
        readings = list(self._readings(cells).values())
        if len(readings) < 2:
            return SplitRow(readings[0]) if readings else None
        seen = known()
        scores = [len(seen.intersection(zip(self.keys, row, strict=True))) for row in readings]
        best = [row for row, score in zip(readings, scores, strict=True) if score == max(scores)]
        return SplitRow(max(best, key=self._name_length), is_doubtful=len(best) > 1)

    def _name_length(self, cells: Cells) -> int:
        return len(cells[self.keys.index("jobname")]) if "jobname" in self.keys else 0

    def _readings(self, cells: list[str]) -> dict[Cells, Cells]:
        """Return every way to split that the columns' types allow, by the values that matter."""
        keys = self.keys

        @cache
        def rest(at: int, extra: int) -> dict[Cells, Cells]:
            """Read the columns from `at` on, after free text has taken `extra` cells."""
            free = at
            while free < len(keys) and keys[free] not in fields.FREE_TEXT:
                if not fields.fits(keys[free], cells[free + extra]):
                    return {}
                free += 1
            start, found = free + extra, dict[Cells, Cells]()
            typed = tuple(cells[at + extra : start])
            matters = tuple(compress(typed, map(fields.USED.__contains__, keys[at:free])))
            if free == len(keys):
                is_end = len(cells) - start <= self.padding and not any(cells[start:])
                return {matters: typed} if is_end else {}
            for more in range(len(cells) - len(keys) - extra + 1):
                for values, tail in rest(free + 1, extra + more).items():
                    text = self.delimiter.join(cells[start : start + more + 1])
                    found.setdefault((*matters, *values), (*typed, text, *tail))
            return dict(islice(found.items(), _MOST_READINGS))

        return rest(0, 0)


@dataclass(frozen=True)
class FixedWidth(DumpLayout):
    widths: list[int]

    def plain(self, line: str) -> Cells | None:
        if line.isascii():
            return self._cut(line)
        # sacct pads bytes, and an editor characters.
        cells = self._cut(line.encode(errors="surrogateescape").decode("latin-1"))
        if cells and self.is_anchored(cells):
            return [cell.encode("latin-1").decode(errors="surrogateescape") for cell in cells]
        return self._cut(line)

    def fit(self, text: str, known: Known) -> SplitRow | None:
        cells = self.plain(text)
        return SplitRow(cells) if cells and self.is_anchored(cells) else None

    def _cut(self, text: str) -> list[str] | None:
        """Cut a row at the widths. sacct lets a long number push the other columns on."""
        cells, start = [], 0
        for key, width in zip(self.keys, self.widths, strict=True):
            end = start + width
            if key == "jobname" != self.keys[-1] and len(text) < end:
                return None
            while key not in fields.FREE_TEXT and text[end : end + 1].strip(" "):
                end += 1
            if text[end : end + 1].strip(" "):
                return None
            cells.append(text[start:end].strip(" "))
            start = end + 1
        return None if text[start:].strip() else cells
