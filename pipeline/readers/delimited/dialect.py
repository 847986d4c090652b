"""Find how the lines of a table are divided, and split them into cells."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

USUAL_DELIMITERS = ("\x1f", "|", "\t", ";", ",")

_STAND_IN = "\uffff"
"""Takes the place of a delimiter of several characters, which `csv` does not accept."""
_BETWEEN_WORDS = re.compile(r'(?<=[\w")])[^\w\s"()]+(?=[\w"])')
_MOST_UNUSUAL = 4
_MOST_CELLS = 4096


@dataclass(frozen=True)
class Dialect:
    """A delimiter, or else the places of the dashes in the rule under the headings."""

    delimiter: str = ""
    spans: tuple[tuple[int, int], ...] = ()

    def split(self, text: str, *, strict: bool = False) -> list[str]:
        """Return a row's cells without their quotes, or no cells if the row is malformed."""
        if self.spans:
            starts = [start for start, _ in self.spans]
            return [text[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
        single = self.delimiter if len(self.delimiter) == 1 else _STAND_IN
        rows = csv.reader([text.replace(self.delimiter, single)], delimiter=single, strict=strict)
        try:
            return [cell.replace(single, self.delimiter) for cell in next(rows)[:_MOST_CELLS]]
        except csv.Error:
            return []


def dialect_of(line: str, following: str, is_heading: Callable[[str], bool]) -> Dialect | None:
    """Return the dialect that finds the most headings in a line, or None if none finds any.

    Of two that find as many, the longer delimiter wins, so that `||` is not taken for `|`.
    """
    unusual = list(dict.fromkeys(_BETWEEN_WORDS.findall(line)))[:_MOST_UNUSUAL]
    delimiters = sorted(dict.fromkeys([*USUAL_DELIMITERS, *unusual, " "]), key=len, reverse=True)
    dialects = [Dialect(spans=spans)] if (spans := rule_spans(following)) else []
    dialects += [Dialect(delimiter) for delimiter in delimiters if delimiter in line]
    found = [sum(map(is_heading, dialect.split(line))) for dialect in dialects]
    return dialects[found.index(max(found))] if any(found) else None


def rule_spans(line: str) -> tuple[tuple[int, int], ...]:
    """Return where each run of dashes starts and ends, if the line holds nothing else."""
    return () if line.strip("- ") else tuple(run.span() for run in re.finditer("-+", line))
