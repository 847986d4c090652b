"""Finds the header of sacct's output, and gathers its lines into rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice

from rankscope._pipeline.accounting import fields
from rankscope._pipeline.accounting.splitting import (
    Cells,
    Delimited,
    FixedWidth,
    Known,
    widths_of,
    words_in,
)
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.text import MAX_LINE_BYTES
from rankscope._pipeline.store.accounting import FULL_COMMAND, FULL_FORMAT

BLOCK_LINES = 20_000
BLOCK_CHARACTERS = 32 << 20
MOST_COLUMNS = 256
MOST_LINES_ABOVE = 50
MOST_LINES_OF_A_ROW = 200

Layout = Delimited | FixedWidth

_DELIMITERS = ("\x1f", "|", "\t", ";", ",")
_DEFAULT_WIDTHS = ([12, 10, 10, 10, 10, 10, 8], [15, 10, 10, 10, 10, 10, 8])


@dataclass
class Block:
    """Some rows with the same columns."""

    layout: Layout
    rows: list[Cells] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    """Lines that belong to no row."""
    doubtful: list[int] = field(default_factory=list)
    headers: list[int] = field(default_factory=list)
    """Lines at which another dump starts."""


def blocks(lines: Iterable[str], names: Sequence[str] = ()) -> Iterator[Block]:
    """`names` are the columns of output that has no header."""
    lines = iter(lines)
    head = list(islice(lines, MOST_LINES_ABOVE))
    layout, first = _layout(head, names)
    return gathered(chain(head[first:], lines), layout, first)


def gathered(lines: Iterator[str], layout: Layout, above: int = 0) -> Iterator[Block]:
    rows, numbered = _Rows(layout), enumerate(lines, above + 1)
    while some := list(_some_of(numbered)):
        plain = [layout.plain(line) for _, line in some]
        known = cache(partial(words_in, layout, plain))
        for (number, line), cells in zip(some, plain, strict=True):
            rows.add(number, line, cells, known)
            if len(rows.block.skipped) > MOST_LINES_OF_A_ROW:  # so that garbage is refused early
                yield rows.take()
        yield rows.take()
    rows.finish()
    yield rows.take()


def _some_of(numbered: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    characters = 0
    for number, line in islice(numbered, BLOCK_LINES):
        yield number, line
        if (characters := characters + len(line)) > BLOCK_CHARACTERS:
            return


class _Rows:
    """A row is held back until the next one starts, since further lines may belong to it."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.block = layout, Block(layout)
        self.held: tuple[int, str, Cells] | None = None
        self.loose: list[tuple[int, str]] = []
        self.openings: list[int] = []
        """The places of the loose lines with which a row of several lines could start."""
        self.known: Known = set

    def add(self, number: int, line: str, cells: Cells | None, known: Known) -> None:
        if cells is not None and not self.loose:
            self._hold((number, line, cells))
            return
        self.known = known
        if cells is None and self._is_heading(line):
            self.block.headers.append(number)
            return
        self.loose.append((number, line))
        last = len(self.loose) - 1
        for start in [*self.openings, last] if line else self.openings:
            first, text = self.loose[start][0], _as_row([line for _, line in self.loose[start:]])
            if row := self.layout.fit(text, known):
                del self.loose[start:]
                self._settle()
                self._hold((first, text, row.cells))
                self.block.doubtful += [first] * row.is_doubtful
                return
        if self._may_open(line):
            self.openings.append(last)
        if len(self.loose) > MOST_LINES_OF_A_ROW:
            self._settle()

    def finish(self) -> None:
        self._settle()
        self._hold(None)

    def take(self) -> Block:
        block, self.block = self.block, Block(self.layout)
        return block

    def _hold(self, row: tuple[int, str, Cells] | None) -> None:
        if self.held:
            self.block.lines.append(self.held[0])
            self.block.rows.append(self.held[2])
        self.held = row

    def _may_open(self, line: str) -> bool:
        """Whether a row of several lines can start so."""
        return bool(line.strip()) and (
            self.layout.keys[0] not in fields.IDS or line.lstrip(' "')[:1].isdigit()
        )

    def _is_heading(self, line: str) -> bool:
        """Dumps that were joined repeat their header."""
        if isinstance(self.layout, FixedWidth):
            is_header = list(map(fields.key, line.split())) == self.layout.keys
            return is_header or widths_of(line) == self.layout.widths
        found = _delimited(line.lstrip("\ufeff")) if "id" in line.lower() else None
        if not found or self.openings:
            return False
        if found.keys == self.layout.keys:
            return True
        # A job may be named like a header.
        if len(fields.USED.intersection(found.keys)) > 2 and not self.layout.fit(line, self.known):
            raise Unreadable(
                "a second header has other columns. Give each dump with a --sacct of its own"
            )
        return False

    def _settle(self) -> None:
        """Loose lines are the end of the row before them, or else lost."""
        loose, self.loose, self.openings = self.loose, [], []
        lost = [number for number, line in loose if re.search(r"\w", line)]
        if lost and self.held:
            first, text, cells = self.held
            text = _as_row([text, *(line for _, line in loose)])
            if row := self.layout.fit(text, self.known):
                self.held = (first, text, row.cells)
                self.block.doubtful += [first] * row.is_doubtful
                # A comment in the last column would also swallow a row that was cut short.
                is_tail = row.cells[:-1] == tuple(cells[:-1])
                lost = [number for number, line in loose if is_tail and _is_rowlike(line)]
        self.block.skipped += lost


def _as_row(lines: list[str]) -> str:
    text = "\n".join(lines)
    if len(text) > MAX_LINE_BYTES:
        raise Unreadable(
            f"a row of several lines is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
        )
    return text


def _is_rowlike(line: str) -> bool:
    return bool(re.match(r"\d[\w.+]*([|\x1f\t;,])(.*?\1){2}", line))


def _layout(head: list[str], names: Sequence[str]) -> tuple[Layout, int]:
    """And the number of lines before the first row."""
    for at, line in enumerate(head):
        widths = widths_of(head[at + 1]) if at + 1 < len(head) else None
        keys = list(map(fields.key, line.split()))
        if widths and len(keys) == len(widths) and _has_id(keys):
            return FixedWidth(keys, widths), at + 2
        if found := _delimited(line):
            return found, at + 1
    for guess in _without_header(names):
        rows = [cells for line in head if (cells := guess.plain(line))]
        if rows and all(guess.fits(*pair) for pair in enumerate(rows[0])):
            return guess, 0
    raise Unreadable(_complaint(head, names))


def _has_id(keys: Sequence[str]) -> bool:
    return any(key in keys for key in fields.IDS)


def _delimited(line: str) -> Delimited | None:
    """--delimiter takes any text, so what follows the first heading is tried first."""
    for delimiter in (*re.findall(r"^\w+([^\w\s\"]+)\w", line), *_DELIMITERS):
        litter = line[-1] if line.endswith((",", ";")) and line[-1] not in delimiter else ""
        keys = list(map(fields.key, line.rstrip(litter).split(delimiter)))
        width = max((at + 1 for at, key in enumerate(keys) if key), default=0)
        if 1 < width <= MOST_COLUMNS and _has_id(keys):
            return Delimited(keys[:width], delimiter, len(keys) - width, litter)
    return None


def _without_header(names: Sequence[str]) -> Iterator[Layout]:
    """Columns are never guessed from their values: User, Account and QOS look alike."""
    for columns in [names] if names else [FULL_FORMAT, fields.DEFAULT]:
        keys = list(map(fields.key, columns))
        if names and not _has_id(keys):
            raise Unreadable("--columns has neither JobID nor JobIDRaw, and one is needed")
        for delimiter in _DELIMITERS:
            yield Delimited(keys, delimiter, padding=1)
        if tuple(columns) == fields.DEFAULT:
            yield from (FixedWidth(keys, widths) for widths in _DEFAULT_WIDTHS)


def _complaint(head: list[str], names: Sequence[str]) -> str:
    text = "\n".join(head).lstrip()
    remedy = f"Make the dump with: {FULL_COMMAND}"
    if not text:
        return f"the file is empty. {remedy}"
    if text.startswith(("PK\x03\x04", "\udcd0\udccf")):
        return "a workbook or an archive. Save the sheet as CSV, or unpack it"
    if text.startswith(("{", "[", "---")):
        return f"JSON or YAML, in which sacct's CPU times cannot be trusted. {remedy}"
    if names:
        return f"no row has the {len(names)} columns of --columns. Give sacct's own --format"
    return (
        "no header with JobID or JobIDRaw. For output of sacct --noheader, give its --format as "
        f"--columns JobID,Account,... {remedy}"
    )
