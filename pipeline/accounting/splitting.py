"""One row's text as cells, whatever its job's name holds."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

from rankscope._pipeline.accounting import fields

MOST_EXTRA_CELLS = 300
_MOST_READINGS = 16

Cells = Sequence[str]
Known = Callable[[], set[tuple[str, str]]]
"""The accounts, users and the like of nearby rows, with their columns."""


@dataclass(frozen=True)
class Row:
    cells: Cells
    is_doubtful: bool = False
    """Its text could also be split into other accounts or numbers."""


@dataclass(frozen=True)
class Columns:
    keys: list[str]

    @cached_property
    def anchors(self) -> list[int]:
        """Columns that are never empty, and that no shifted cell would fit."""
        return [at for at, key in enumerate(self.keys) if key in (*fields.IDS, "state")]

    def fits(self, at: int, cell: str) -> bool:
        key = self.keys[at]
        if key in fields.FREE_TEXT:
            return True
        try:
            fields.PARSERS.get(key, str)(cell.strip(" \t\xa0"))
        except ValueError:
            return False
        return "\n" not in cell

    def is_anchored(self, cells: Cells) -> bool:
        return len(cells) == len(self.keys) and all(self.fits(at, cells[at]) for at in self.anchors)


@dataclass(frozen=True)
class Delimited(Columns):
    delimiter: str
    padding: int = 0
    """Empty cells after the last column: one from `sacct -p`, or any number from a spreadsheet."""
    litter: str = ""
    """What a spreadsheet that did not know the delimiter has padded the lines with."""

    def plain(self, line: str) -> Cells | None:
        """The cells of a line that needs no repair."""
        cells = self._unpadded(line.rstrip(self.litter).split(self.delimiter))
        is_quoted = '"' in line and self.delimiter in ",;\t"
        return cells if not is_quoted and self.is_anchored(cells) else None

    def fit(self, text: str, known: Known) -> Row | None:
        text = text.rstrip(self.litter)
        ways = [text.split(self.delimiter)]
        if quoted := self._unquoted(text):
            if len(quoted) == 1:  # a spreadsheet took the whole line for one cell
                quoted = quoted[0].split(self.delimiter)
            ways.insert(0, quoted)
        for cells in ways:
            exact = self._unpadded(cells)
            if self.is_anchored(exact) and ("\n" not in text or cells is quoted):
                return Row(exact)
            if row := self._mended(cells, known):
                return row
        return None

    def _unpadded(self, cells: list[str]) -> list[str]:
        width = len(self.keys)
        is_padded = width < len(cells) <= width + self.padding and not any(cells[width:])
        return cells[:width] if is_padded else cells

    def _unquoted(self, text: str) -> list[str] | None:
        if '"' not in text or len(self.delimiter) > 1:
            return None
        try:
            (cells,) = csv.reader([text], delimiter=self.delimiter, strict=True)
        except (csv.Error, ValueError):
            return None
        return cells

    def _mended(self, cells: list[str], known: Known) -> Row | None:
        """Gives the cells that are too many to the columns of free text."""
        if not 0 <= len(cells) - len(self.keys) <= MOST_EXTRA_CELLS:
            return None
        readings = list(self._readings(cells).values())
        if len(readings) < 2:
            return Row(readings[0]) if readings else None
        seen = known()
        scores = [len(seen.intersection(zip(self.keys, row, strict=True))) for row in readings]
        best = [row for row, score in zip(readings, scores, strict=True) if score == max(scores)]
        return Row(max(best, key=self._name_length), is_doubtful=len(best) > 1)

    def _name_length(self, cells: Cells) -> int:
        return len(cells[self.keys.index("jobname")]) if "jobname" in self.keys else 0

    def _readings(self, cells: list[str]) -> dict[Cells, Cells]:
        """Every way to split that the columns' types allow, by the values that matter."""

        @cache
        def rest(at: int, extra: int) -> dict[Cells, Cells]:
            start = at + extra
            if at == len(self.keys):
                is_end = len(cells) - start <= self.padding and not any(cells[start:])
                return {(): ()} if is_end else {}
            key, found = self.keys[at], dict[Cells, Cells]()
            spare = len(cells) - len(self.keys) - extra if key in fields.FREE_TEXT else 0
            for more in range(spare + 1):
                if not (spare or self.fits(at, cells[start])):
                    break
                if not (tails := rest(at + 1, extra + more)):
                    continue
                cell = self.delimiter.join(cells[start : start + more + 1])
                matters = (cell,) if key in fields.USED and key != "jobname" else ()
                for values, tail in tails.items():
                    found.setdefault((*matters, *values), (cell, *tail))
            return dict(islice(found.items(), _MOST_READINGS))

        return rest(0, 0)


@dataclass(frozen=True)
class FixedWidth(Columns):
    widths: list[int]

    def plain(self, line: str) -> Cells | None:
        # sacct pads bytes, and an editor characters.
        as_bytes = line.encode(errors="surrogateescape").decode("latin-1")
        if cells := self._cut(as_bytes):
            return [cell.encode("latin-1").decode(errors="surrogateescape") for cell in cells]
        return self._cut(line)

    def fit(self, text: str, known: Known) -> Row | None:
        cells = self.plain(text)
        return Row(cells) if cells else None

    def _cut(self, text: str) -> list[str] | None:
        """sacct cuts text to its width, but lets a long number push the other columns on."""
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
        return cells if self.is_anchored(cells) and not text[start:].strip() else None


def words_in(columns: Columns, rows: Iterable[Cells | None]) -> set[tuple[str, str]]:
    places = [(at, key) for at, key in enumerate(columns.keys) if key in fields.WORDS]
    return {(key, cells[at]) for cells in rows if cells for at, key in places}


def widths_of(rule: str) -> list[int] | None:
    """Of the columns over a dashed rule."""
    return [len(dashes) for dashes in rule.split()] if re.fullmatch(r"-+( -+)* *", rule) else None
