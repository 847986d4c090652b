"""Find the layout of a dump from its header, or else from the columns that the user names."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rankscope._pipeline.accounting import fields
from rankscope._pipeline.accounting.layouts import Delimited, DumpLayout, FixedWidth
from rankscope._pipeline.readers.delimited.dialect import USUAL_DELIMITERS, dialect_of, rule_spans
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.accounting import FULL_COMMAND, FULL_FORMAT

MOST_COLUMNS = 256
MOST_LINES_ABOVE = 50

_ID_HEADING = re.compile(r"job\W*_?id", re.IGNORECASE)
_DEFAULT_WIDTHS = ([12, 10, 10, 10, 10, 10, 8], [15, 10, 10, 10, 10, 10, 8])


def find_layout(head: list[str], names: Sequence[str]) -> tuple[DumpLayout, int]:
    """Return the layout of a dump that starts with `head`, and the number of lines above its rows.

    `names` are the columns of a dump that has no header.
    """
    if found := _under_header(head, needs_id=True):
        return found
    for guess in _without_header(names):
        rows = [cells for line in head if (cells := guess.plain(line)) and guess.is_anchored(cells)]
        if rows and all(map(fields.fits, guess.keys, rows[0])):
            return guess, 0
    if found := _under_header(head, needs_id=False):
        return found
    raise Unreadable(_complaint(head, names))


def _under_header(head: list[str], needs_id: bool) -> tuple[DumpLayout, int] | None:
    for above, (line, following) in enumerate(zip(head, [*head[1:], ""], strict=False), 1):
        if layout := layout_under(line, following, needs_id):
            return layout, above + isinstance(layout, FixedWidth)
    return None


def layout_under(line: str, following: str, needs_id: bool) -> DumpLayout | None:
    """Return the layout of the rows under a line, if that line is a header."""
    if needs_id and not _ID_HEADING.search(line):
        return None
    is_usable = fields.has_id if needs_id else _tells_rows
    if widths := [end - start for start, end in rule_spans(following)]:
        keys = list(map(fields.key, line.split()))
        if len(keys) == len(widths) and is_usable(keys):
            return FixedWidth(keys, widths)
    bare = line.rstrip(",;")
    dialect = dialect_of(bare, "", lambda cell: fields.key(cell) in fields.USED)
    if not dialect or dialect.delimiter == " ":
        return None
    litter = line[-1] if line != bare and line[-1] not in dialect.delimiter else ""
    keys = list(map(fields.key, line.rstrip(litter).split(dialect.delimiter)))
    width = max((at + 1 for at, key in enumerate(keys) if key), default=0)
    # A title may say `by Account/JobID`.
    is_sure = dialect.delimiter in USUAL_DELIMITERS or len(fields.USED.intersection(keys)) > 1
    if is_sure and 1 < width <= MOST_COLUMNS and is_usable(keys):
        return Delimited(keys[:width], dialect.delimiter, len(keys) - width, litter)
    return None


def _tells_rows(keys: Iterable[str]) -> bool:
    known = fields.USED.intersection(keys)
    return len(known) > 1 and not known.isdisjoint(fields.SPARE_ANCHORS)


def _without_header(names: Sequence[str]) -> Iterator[DumpLayout]:
    """Yield the layouts to try. Values cannot name a column: User, Account and QOS look alike."""
    for columns in [names] if names else [FULL_FORMAT, FULL_FORMAT[:-1], fields.DEFAULT]:
        keys = list(map(fields.key, columns))
        if not (fields.has_id(keys) or _tells_rows(keys)):
            raise Unreadable("--columns needs JobID, or else State, Elapsed or AllocCPUS")
        yield from (Delimited(keys, delimiter, padding=1) for delimiter in USUAL_DELIMITERS)
        if tuple(columns) == fields.DEFAULT:
            yield from (FixedWidth(keys, widths) for widths in _DEFAULT_WIDTHS)


def _complaint(head: list[str], names: Sequence[str]) -> str:
    text = "\n".join(head).lstrip()
    remedy = f"Make the dump with: {FULL_COMMAND}"
    if not text:
        return f"the file is empty. {remedy}"
    if text.startswith(("PK\x03\x04", "\udcd0\udccf")):
        return "a workbook or an archive. Save the sheet as CSV, or unpack it"
    if text.startswith(("---\n", "%YAML")):
        return "YAML, which is not read. Give sacct --json in place of --yaml"
    if re.search(r'^\{\s*"', text, re.MULTILINE):
        return "other text stands before the JSON. Remove that"
    if names:
        return f"no row has the {len(names)} columns of --columns. Give sacct's own --format"
    return (
        "no header with sacct's columns. For output of sacct --noheader, give its --format as "
        f"--columns JobID,Account,... {remedy}"
    )
