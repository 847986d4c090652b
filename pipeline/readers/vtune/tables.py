"""Find VTune's tables of functions among any other lines, delimited or laid out as text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rankscope._pipeline.readers.delimited.dialect import Dialect, dialect_of, rule_spans
from rankscope._pipeline.readers.delimited.numbers import is_number
from rankscope._pipeline.readers.stream import Unreadable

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
"""The names of a row with the sum, which people add in a spreadsheet."""

_UNITS = ("s", "sec", "seconds", "-")
_HEADINGS = {name for names in ROLES.values() for name in names}
_UNIT = re.compile(r" ?[(\[](?:s|sec|seconds)[)\]]$")


@dataclass
class FunctionTable:
    columns: dict[str, int]
    """The place of each column, by its role."""
    width: int
    dialect: Dialect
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


def find_tables(lines: Sequence[str]) -> list[FunctionTable]:
    tables: list[FunctionTable] = []
    facts: dict[str, str] = {}
    table, title = None, ""
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if not line.strip(' \t,;|"') or len(rule_spans(line)) > 1:
            continue
        if found := _table_under(line, following, title):
            found.facts = facts
            # A summary has other lists of functions too, such as those of serial code.
            if found.is_summary or not _OTHER_LIST.fullmatch(title):
                tables.append(found)
            table = found
        elif table is None or not _take(table, line):
            if table and (table.is_summary or table.dialect.spans):
                table = None
            if fact := _FACT.search(line):
                if fact[1].lower() == "elapsed time" and is_number(fact[2].rstrip(", ")):
                    facts, table = {}, None
                facts.setdefault(fact[1].lower(), fact[2].rstrip(", "))
        title = line[:200]
    if table and table.rows and _ends_inside_a_row(table):
        table.bad_rows.append(table.dialect.delimiter.join(table.rows.pop()))
    return tables


def _ends_inside_a_row(table: FunctionTable) -> bool:
    """Return whether the last row was cut short, so that its number may have lost digits."""
    last = table.rows[-1]
    if table.cell(last, table.naming).lower().rstrip(":") in ("", *TOTALS):
        return False
    ends_with_cost = not "".join(last[table.columns[table.cost] + 1 :]).strip()
    if table.dialect.spans:  # As text, a time has its unit.
        lacks_unit = table.cost == "seconds" and not table.cell(last, table.cost)[-1].isalpha()
        return ends_with_cost and lacks_unit
    # A summary goes on after its list of functions.
    return len(last) < table.width or (table.is_summary and ends_with_cost)


def _take(table: FunctionTable, line: str) -> bool:
    """Add a line to the table as a row or as a bad row. Return whether it has a cost."""
    row = _cells(table.dialect, line)
    filled = [at for at, cell in enumerate(row) if cell.strip()]
    has_cost = is_number(table.cell(row, table.cost))
    if has_cost and filled[-1] >= table.width:
        raise Unreadable(
            f"a VTune report with more cells than headings in the row {line.strip()[:60]!r}: "
            f"numbers or names that hold {table.dialect.delimiter!r} must be quoted"
        )
    if has_cost:
        table.rows.append(row)
    elif (
        table.dialect.delimiter
        and not table.is_summary
        and not line.startswith(("vtune:", "amplxe:"))
    ):
        is_of_units = not table.rows and table.cell(row, table.cost).strip("[]()") in _UNITS
        if len(filled) > 1 and not is_of_units:
            table.bad_rows.append(line)
    return has_cost


def _table_under(line: str, following: str, title: str) -> FunctionTable | None:
    if "function" not in line.lower():
        return None
    if not (dialect := dialect_of(line, following, lambda cell: _normal(cell) in _HEADINGS)):
        return None
    headings = list(map(_normal, _cells(dialect, line)))
    columns = {
        role: headings.index(name)
        for role, names in ROLES.items()
        for name in reversed(names)
        if name in headings
    }
    if not (columns.keys() & NAMING and columns.keys() & COSTS):
        return None
    if dialect.delimiter == ":" and "effective time" in headings:
        raise Unreadable(
            "a VTune report separated by colons, which its headings hold too; "
            "make it with `-csv-delimiter comma`"
        )
    width = max(at for at, heading in enumerate(headings) if heading) + 1
    return FunctionTable(columns, width, dialect, is_summary=bool(_SUMMARY_TITLE.search(title)))


def _normal(heading: str) -> str:
    words = " ".join(heading.replace("_", " ").lower().split())
    return _UNIT.sub("", words.replace(": ", ":")).replace("inst retired", "inst_retired")


def _cells(dialect: Dialect, line: str) -> list[str]:
    cells, glue = dialect.split(line), ":" if dialect.delimiter == ":" else ","
    return list(_requoted(cells, glue)) if dialect.delimiter and '"' in line else cells


def _requoted(cells: list[str], glue: str) -> Iterator[str]:
    """Put together the names that were torn apart at their commas, and drop their quotes.

    VTune indents a name before its opening quote, so CSV readers and spreadsheets miss the quote.
    """
    rest = iter(cells)
    for cell in rest:
        indent, quote, name = cell.partition('"')
        if not (quote and indent.isspace()):
            yield cell
            continue
        while not name.count('"') % 2 and (more := next(rest, None)) is not None:
            name += glue + more
        yield indent + name.rstrip().removesuffix('"').replace('""', '"')
