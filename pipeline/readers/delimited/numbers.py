"""Parse numbers as a program prints them, or as a spreadsheet saves them in any locale."""

import re
from collections.abc import Sequence
from unicodedata import normalize

from rankscope._pipeline.readers.stream import Unreadable

_CELL = re.compile(
    r"(-?[\d.,]*\d[.,]?)([eE][-+]?\d{1,2})?(s|sec|ms|msec|us|usec|\N{GREEK SMALL LETTER MU}s)?"
)
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "us": 1e-6, "usec": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6}
_GROUPING = re.compile(r"[\s'\N{RIGHT SINGLE QUOTATION MARK}]")
_WHOLE = re.compile(r"(\d{1,18})[.,]0{1,2}|([1-9]\d{0,2}(?:[,.'\s\u2019]\d{3})+)")
_LONGEST = 100
_WITH_MARK = {
    mark: re.compile(rf"-?(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


def whole_number(cell: str) -> float | None:
    """Return the number in a column of counts, where a mark before three digits groups them."""
    if cell.isdecimal() and len(cell) <= 18:
        return float(cell)
    found = _WHOLE.fullmatch(cell)
    return float(re.sub(r"\D", "", found[1] or found[2])) if found else None


def is_number(cell: str) -> bool:
    return _parsed(cell) is not None


def numbers(cells: Sequence[str], delimiter: str) -> list[float]:
    """Parse cells that pass `is_number`, with one decimal mark for all. Times become seconds."""
    found = list(filter(None, map(_parsed, cells)))
    misfits = {
        mark: next((cell[0] for cell in found if not pattern.fullmatch(cell[1])), None)
        for mark, pattern in _WITH_MARK.items()
    }
    marks = [mark for mark, misfit in misfits.items() if misfit is None]
    if not marks:
        raise Unreadable(
            f"a table whose numbers have no common decimal mark ({misfits['.']} and "
            f"{misfits[',']}): a spreadsheet may have mangled them. Give the original file"
        )
    mark = marks[0]
    if len(marks) > 1 and (doubtful := next((c[0] for c in found if "," in c[1]), None)):
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        if delimiter != ";":
            raise Unreadable(
                f"a table in which {doubtful} may have a decimal comma or a thousands "
                "separator. Save it with decimal points"
            )
        mark = ","
    plain = str.maketrans({".": None, ",": None} | {mark: "."})
    return [float(c[1].translate(plain) + (c[2] or "")) * _SECONDS.get(c[3], 1) for c in found]


def _parsed(cell: str) -> re.Match[str] | None:
    plain = _GROUPING.sub("", normalize("NFKC", cell[:_LONGEST])).removeprefix("+")
    return _CELL.fullmatch(plain) if len(cell) < _LONGEST else None
