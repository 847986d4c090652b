"""Gather the lines of a dump into rows, a block of columns at a time.

Nearly every line is a whole row, and those are split together. Only the others are looked at one
by one: a name or a comment may hold the delimiter or a line end.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Protocol

import numpy as np

from rankscope._pipeline.accounting import fields
from rankscope._pipeline.accounting.header import layout_under
from rankscope._pipeline.accounting.layouts import Cells, DumpLayout, FixedWidth, Known
from rankscope._pipeline.readers.delimited.cells import CellTable
from rankscope._pipeline.readers.delimited.dialect import rule_spans
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.text import MAX_LINE_BYTES
from rankscope._pipeline.store.accounting import FULL_COMMAND
from rankscope._pipeline.store.schema import Array

BLOCK_LINES = 20_000
BLOCK_CHARACTERS = 8 << 20
MOST_LINES_OF_A_ROW = 200
_FEW_LINES = 3
_LINES_AT_ONCE = 32
_ROWLIKE = re.compile(r"\d[\w.+]*([|\x1f\t;,])(.*?\1){2}")


@dataclass(frozen=True)
class RowBlock:
    table: CellTable
    rows: Array
    lines: Array
    """The line at which each row starts."""


class Rows(Protocol):
    """What `DumpRows` shares with the rows of JSON."""

    skipped: list[int]
    doubtful: list[int]
    headers: list[int]

    @property
    def layout(self) -> DumpLayout: ...

    def __iter__(self) -> Iterator[RowBlock]: ...


class DumpRows:
    """The rows of a dump, to be iterated once. The lists of line numbers fill meanwhile."""

    def __init__(self, lines: Iterable[str], layout: DumpLayout, above: int = 0) -> None:
        self.layout, self._lines, self._above = layout, iter(lines), above
        self.skipped: list[int] = []
        """Lines that belong to no row."""
        self.doubtful: list[int] = []
        """Rows that can be split in several ways."""
        self.headers: list[int] = []
        """Lines at which another dump starts."""
        self._count = 0
        self._starts: list[int] = []
        """The first lines of the rows that have not been yielded."""
        self._mended: dict[int, Cells] = {}
        """The cells of those rows that are not in the block's table."""
        self._last = ""
        """The text of the last row, to which further lines may belong."""
        self._loose: list[tuple[int, str]] = []
        self._openings: list[int] = []
        """The places of the loose lines with which a row of several lines could start."""
        self._known: Known = set

    def __iter__(self) -> Iterator[RowBlock]:
        while lines := self._next_lines():
            table, rows = self.layout.table(lines)
            self._known = cache(partial(self._words_in, table, rows[rows >= 0]))
            first, self._above = self._above + 1, self._above + len(lines)
            self._add_lines(first, lines, np.flatnonzero(rows < 0).tolist())
            if self._starts:  # The last row waits, since further lines may belong to it.
                self._mended[self._starts[-1]] = self._last_cells()
                yield self._take(len(self._starts) - 1, table, rows, first)
        self._settle()
        self._check_most_fit(_FEW_LINES)
        if self._starts:
            yield self._take(len(self._starts), CellTable(), np.array([-1]), self._starts[0])
        elif self.skipped:
            raise Unreadable(
                f"line {self.skipped[0]} does not fit the header, and there is no whole row"
            )

    def _add_lines(self, first: int, lines: list[str], odd: list[int]) -> None:
        """Take the lines from number `first` on. Those at the `odd` places are no whole rows."""
        at = 0
        for end in [*odd, len(lines)]:
            while at < end and self._loose:
                self._add_loose(first + at, lines[at])
                at += 1
            if at < end:
                self._starts += range(first + at, first + end)
                self._last = lines[end - 1]
            if end < len(lines) and not self._is_header(first + end, lines[end]):
                self._add_loose(first + end, lines[end])
            at = end + 1

    def _next_lines(self) -> list[str]:
        lines: list[str] = []
        characters = 0
        while len(lines) < BLOCK_LINES and characters < BLOCK_CHARACTERS:
            if not (some := list(islice(self._lines, min(BLOCK_LINES, _LINES_AT_ONCE)))):
                break
            lines += some
            characters += sum(map(len, some))
        return lines

    def _take(self, count: int, table: CellTable, rows: Array, first: int) -> RowBlock:
        """Return the next rows. `rows` are those in the table of the lines from `first` on."""
        lines = np.array(self._starts[:count], int)
        del self._starts[:count]
        self._count += count
        rows, is_mended = rows[(lines - first).clip(0)], np.isin(lines, list(self._mended))
        rows[is_mended] = table.add(list(map(self._mended.pop, lines[is_mended].tolist())))
        return RowBlock(table, rows, lines)

    def _last_cells(self) -> Cells:
        return self._mended.get(self._starts[-1]) or self.layout.plain(self._last) or ()

    def _words_in(self, table: CellTable, rows: Array) -> set[tuple[str, str]]:
        places = [(key, at) for key, at in self.layout.places.items() if key in fields.WORDS]
        return {(key, word) for key, at in places for word in set(table.texts(rows, at))}

    def _add_loose(self, number: int, line: str) -> None:
        """Take a line that is no row by itself. It may end a row of several lines."""
        self._loose.append((number, line))
        last = len(self._loose) - 1
        for start in [*self._openings, last] if line else self._openings:
            first, text = self._loose[start][0], _joined(line for _, line in self._loose[start:])
            if row := self.layout.fit(text, self._known):
                del self._loose[start:]
                self._settle()
                self._starts.append(first)
                self._last, self._mended[first] = text, row.cells
                self.doubtful += [first] * row.is_doubtful
                return
        has_id_first = self.layout.keys[0] in fields.IDS
        if line.lstrip(' "')[:1].isdigit() if has_id_first else line.strip():
            self._openings.append(last)
        if len(self._loose) > MOST_LINES_OF_A_ROW:
            self._settle()

    def _is_header(self, number: int, line: str) -> bool:
        """Note a line that repeats the header, as in dumps that were joined."""
        needs_id = fields.has_id(self.layout.keys)
        if isinstance(self.layout, FixedWidth):
            is_rule = [end - start for start, end in rule_spans(line)] == self.layout.widths
            is_same = is_rule or list(map(fields.key, line.split())) == self.layout.keys
        elif not self._openings and (found := layout_under(line.lstrip("\ufeff"), "", needs_id)):
            is_same = found.keys == self.layout.keys
            is_other = not is_same and len(fields.USED.intersection(found.keys)) > 2
            # A job may be named like a header.
            if is_other and not self.layout.fit(line, self._known):
                raise Unreadable(
                    "a second header has other columns. Give each dump with a --sacct of its own"
                )
        else:
            return False
        self.headers += [number] * is_same
        return is_same

    def _settle(self) -> None:
        """Add the loose lines to the row before them, or else give them up."""
        loose, self._loose, self._openings = self._loose, [], []
        lost = [number for number, line in loose if re.search(r"\w", line)]
        if lost and self._starts:
            text = _joined([self._last, *(line for _, line in loose)])
            if row := self.layout.fit(text, self._known):
                # A comment in the last column would also swallow a row that was cut short.
                is_tail = tuple(row.cells[:-1]) == tuple(self._last_cells()[:-1])
                lost = [number for number, line in loose if is_tail and _ROWLIKE.match(line)]
                self._last, self._mended[self._starts[-1]] = text, row.cells
                self.doubtful += self._starts[-1:] * row.is_doubtful
        self.skipped += lost
        self._check_most_fit(MOST_LINES_OF_A_ROW)

    def _check_most_fit(self, slack: int) -> None:
        if len(self.skipped) > self._count + len(self._starts) + slack:
            raise Unreadable(
                f"line {self.skipped[0]} and most others do not fit the header. "
                f"Make the dump with: {FULL_COMMAND}"
            )


def _joined(lines: Iterable[str]) -> str:
    if len(text := "\n".join(lines)) > MAX_LINE_BYTES:
        raise Unreadable(
            f"a row of several lines is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
        )
    return text
