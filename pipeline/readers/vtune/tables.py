"""Finds VTune's tables of functions among any other lines, delimited or laid out as text."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.vtune.numbers import is_number

ROLES = {
    "function": ("function", "source function"),
    "stack": ("function stack", "source function stack"),
    "callers": ("function / call stack", "source function / function / call stack"),
    "in_process": ("process / function", "process / function / call stack"),
    "seconds": ("cpu time:self", "cpu time"),
    "instructions": (
        "instructions retired:self",
        "instructions retired",
        "hardware event count:inst_retired.any:self",
        "hardware event count:inst_retired.any",
    ),
    "module": ("module",),
    "file": ("source file",),
    "process": ("process",),
}
"""The headings that a column may have, the best first."""
NAMING = ("function", "stack", "callers", "in_process")
COSTS = {"seconds": "s", "instructions": "instructions"}

TOTALS = ("total", "totals", "sum", "grand total")
"""In a spreadsheet, people add a row with the sum."""

_UNITS = ("s", "sec", "seconds", "-")
_DELIMITERS = ("\t", ",", ";", "|")
_AFTER_A_HEADING = re.compile(r'(?:Function(?: Stack)?|Process)"?([^\w\s"(]+)')
_RULE = re.compile(r" *-+(?: +-+)+ *")
_UNIT = re.compile(r" ?[(\[](?:s|sec|seconds)[)\]]$")
_STAND_IN = "\x1f"
_MOST_CELLS = 4096


@dataclass
class Table:
    columns: dict[str, int]
    """By role."""
    width: int
    delimiter: str | None
    split: Callable[[str], list[str]]
    is_summary: bool
    rows: list[list[str]] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    """What the summary around it says, such as `computer name`."""

    @property
    def naming(self) -> str:
        return next(role for role in NAMING if role in self.columns)

    @property
    def cost(self) -> str:
        return next(role for role in COSTS if role in self.columns)

    def cell(self, row: list[str], role: str) -> str:
        at = self.columns.get(role, len(row))
        return row[at].strip() if at < len(row) else ""


_FACT = re.compile(
    r"(Elapsed Time|CPU Time|Computer Name|MPI Process Rank)\"?[ ]*[:,;|\t]\s*\"?([^\t;|\"]+)",
    re.IGNORECASE,
)
_SUMMARY_TITLE = re.compile(r"\bTop Hotspots[\s\"]*(?:[,;|:\t]|$)", re.IGNORECASE)
_OTHER_LIST = re.compile(r"\W*\d?\W*Top \w[^,;\t]*\W*", re.IGNORECASE)


def find_tables(lines: Sequence[str]) -> list[Table]:
    tables: list[Table] = []
    facts: dict[str, str] = {}
    table, title = None, ""
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if not line.strip(' \t,;|"') or _RULE.fullmatch(line):
            continue
        if found := _table_under(line, following, title):
            found.facts = facts
            # A summary has other lists of functions too, such as those of serial code.
            if found.is_summary or not _OTHER_LIST.fullmatch(title):
                tables.append(found)
            table = found
        elif table is None or not _take(table, line):
            if table and (table.is_summary or table.delimiter is None):
                table = None
            if fact := _FACT.search(line):
                if fact[1].lower() == "elapsed time" and is_number(fact[2].rstrip(", ")):
                    facts, table = {}, None
                facts.setdefault(fact[1].lower(), fact[2].rstrip(", "))
        title = line[:200]
    if table and table.rows and _ends_inside_a_row(table):
        table.bad_rows.append((table.delimiter or "").join(table.rows.pop()))
    return tables


def _ends_inside_a_row(table: Table) -> bool:
    """Its number may have lost digits."""
    last = table.rows[-1]
    if table.cell(last, table.naming).lower().rstrip(":") in ("", *TOTALS):
        return False
    ends_with_cost = not "".join(last[table.columns[table.cost] + 1 :]).strip()
    if table.delimiter is None:  # As text, a time has its unit.
        lacks_unit = table.cost == "seconds" and not table.cell(last, table.cost)[-1].isalpha()
        return ends_with_cost and lacks_unit
    # A summary goes on after its list of functions.
    return len(last) < table.width or (table.is_summary and ends_with_cost)


def _take(table: Table, line: str) -> bool:
    """Whether the line is a row of the table, even a damaged one."""
    row = table.split(line)
    filled = [at for at, cell in enumerate(row) if cell.strip()]
    has_cost = is_number(table.cell(row, table.cost))
    if has_cost and filled[-1] >= table.width:
        raise Unreadable(
            f"a VTune report with more cells than headings in the row {line.strip()[:60]!r}: "
            f"numbers or names that hold {table.delimiter!r} must be quoted"
        )
    if has_cost:
        table.rows.append(row)
    elif table.delimiter and not table.is_summary and not line.startswith(("vtune:", "amplxe:")):
        is_of_units = not table.rows and table.cell(row, table.cost).strip("[]()") in _UNITS
        if len(filled) > 1 and not is_of_units:
            table.bad_rows.append(line)
    return has_cost


def _table_under(line: str, following: str, title: str) -> Table | None:
    if "function" not in line.lower():
        return None
    for delimiter, split in _ways_to_split(line, following):
        headings = [_normal(cell) for cell in split(line)]
        columns = {
            role: headings.index(name)
            for role, names in ROLES.items()
            for name in reversed(names)
            if name in headings
        }
        if columns.keys() & NAMING and columns.keys() & COSTS:
            if delimiter == ":" and "effective time" in headings:
                raise Unreadable(
                    "a VTune report separated by colons, which its headings hold too; "
                    "make it with `-csv-delimiter comma`"
                )
            width = max(at for at, heading in enumerate(headings) if heading) + 1
            is_summary = bool(_SUMMARY_TITLE.search(title))
            return Table(columns, width, delimiter, split, is_summary)
    return None


def _normal(heading: str) -> str:
    words = " ".join(heading.replace("_", " ").lower().split())
    return _UNIT.sub("", words.replace(": ", ":")).replace("inst retired", "inst_retired")


def _ways_to_split(
    heading: str, following: str
) -> Iterator[tuple[str | None, Callable[[str], list[str]]]]:
    if _RULE.fullmatch(following):
        starts = [dashes.start() for dashes in re.finditer("-+", following)]
        spans = list(zip(starts, [*starts[1:], None], strict=True))
        yield None, lambda line: [line[start:end] for start, end in spans]
    others = _AFTER_A_HEADING.findall(heading)[:2]
    for delimiter in dict.fromkeys([*_DELIMITERS, *others, " "]):
        if delimiter in heading:
            yield delimiter, _splitter(delimiter)


def _splitter(delimiter: str) -> Callable[[str], list[str]]:
    single = delimiter if len(delimiter) == 1 else _STAND_IN

    def split(line: str) -> list[str]:
        try:
            cells = next(csv.reader([line.replace(delimiter, single)], delimiter=single))
        except csv.Error:
            return []
        cells = [cell.replace(single, delimiter) for cell in cells[:_MOST_CELLS]]
        return list(_requoted(cells, ":" if delimiter == ":" else ",")) if '"' in line else cells

    return split


def _requoted(cells: list[str], glue: str) -> Iterator[str]:
    """VTune indents a name before its opening quote, so CSV readers, and spreadsheets too, leave
    the quotes in and tear the name apart at its commas."""
    rest = iter(cells)
    for cell in rest:
        indent, quote, name = cell.partition('"')
        if not (quote and indent.isspace()):
            yield cell
            continue
        while not name.count('"') % 2 and (more := next(rest, None)) is not None:
            name += glue + more
        yield indent + name.rstrip().removesuffix('"').replace('""', '"')
