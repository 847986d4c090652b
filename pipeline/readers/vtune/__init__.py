"""Read VTune's hotspots, top-down and summary reports, as CSV or text, also within a job's log."""

import re
from collections.abc import Iterator
from pathlib import Path

from rankscope._base.wording import counted, printable, rounded
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.text import cut_short, lines_by_task
from rankscope._pipeline.readers.vtune.costs import hotspots_of, rows_by_rank
from rankscope._pipeline.readers.vtune.tables import COSTS, FunctionTable, find_tables
from rankscope._pipeline.store.handover import Header, Hotspots
from rankscope._pipeline.store.schema import Note

_SIGNS = re.compile(
    rb"(?:^|\r)(?: *\d+: )?(?:vtune|amplxe): [A-Z]|Collection and Platform Info|Top Hotspots"
    rb"|Hierarchy Level\W+Metric Name|^\W?Function Stack\b|Function \(Full\)",
    re.MULTILINE,
)
_COST_HEADING = re.compile(rb"cpu[ _]time|instructions retired|hardware event count")
_OTHER_HEADING = re.compile(rb"function|time: ?effective time")
_ERROR = re.compile(r"(?:vtune|amplxe): Error: (.*?)(?:\. |\.?$)")
_REMEDY = "`vtune -report hotspots -group-by process,function -format csv -r RESULT`"


def recognises(head: bytes) -> bool:
    lines = head.lower().splitlines()
    return _SIGNS.search(head) is not None or any(
        _OTHER_HEADING.search(line) for line in filter(_COST_HEADING.search, lines)
    )


def read(path: Path) -> Iterator[Hotspots | Header]:
    content = Content(path)
    tasks = lines_by_task(content)
    found = [
        profile
        for task, lines in tasks.items()
        for table in _joined(find_tables(lines))
        for profile in _profiles(table, task, content)
    ]
    if not found:
        raise Unreadable(_why_none([line for lines in tasks.values() for line in lines]))
    for hotspots, header in found:
        yield hotspots
        yield header


def _joined(tables: list[FunctionTable]) -> list[FunctionTable]:
    """Join tables with the same heading, unless they list the same functions again."""
    joined: list[FunctionTable] = []
    seen: set[tuple[str, ...]] = set()
    for table in tables:
        roles = ("process", table.naming, "module")
        keys = {tuple(table.cell(row, role) for role in roles) for row in table.rows}
        is_alike = bool(joined) and joined[-1].columns == table.columns
        if is_alike and not table.is_summary and seen.isdisjoint(keys):
            joined[-1].rows += table.rows
            joined[-1].bad_rows += table.bad_rows
            seen |= keys
        else:
            joined.append(table)
            seen = keys
    return joined


def _profiles(
    table: FunctionTable, task: int | None, content: Content
) -> Iterator[tuple[Hotspots, Header]]:
    ranks, notes = rows_by_rank(table), []
    if bad := table.bad_rows:
        message = (
            f"left out {counted(len(bad), 'row')} without a readable cost, "
            f"such as {bad[0].strip()[:60]!r}"
        )
        notes.append(Note("unreadable_lines", message, len(bad)))
    if content.is_cut:
        notes.append(cut_short("rows at its end may be missing"))
    if len(ranks) > 1 and (others := ranks.pop(None, None)):
        cost = f"{rounded(sum(row.cost for row in others))} {COSTS[table.cost]}"
        message = f"left out {cost} of processes that are no rank, such as the launcher"
        notes.append(Note("other_processes", message, level="info"))
    facts = table.facts if table.is_summary else {}
    named, host = facts.get("mpi process rank", ""), facts.get("computer name", "")
    of_node = int(named) if re.fullmatch("[0-9]{1,7}", named) else None
    for rank, rows in ranks.items():
        hotspots = hotspots_of(table, rows, is_node_wide=of_node is not None)
        if len(hotspots.functions["function"]):
            header = Header(
                format="vtune",
                is_trace=False,
                rank=next((known for known in (rank, of_node, task) if known is not None), None),
                host=host if host.strip("0123456789") else None,  # A level, if columns were moved.
                checksum=content.checksum,
                notes=notes,
            )
            yield hotspots, header
            notes = []


def _why_none(lines: list[str]) -> str:
    if error := next(filter(None, map(_ERROR.search, lines)), None):
        return f"a log in which VTune failed, so it holds no profile: {printable(error[1][:300])}"
    text = "\n".join(lines).lower()
    if "elapsed time" in text or "hierarchy level" in text:
        return (
            "a VTune summary without a list of functions, as of an analysis other than hotspots. "
            f"Make one with {_REMEDY}"
        )
    if "function stack" in text:
        return (
            "a VTune top-down report without any `CPU Time:Self` in seconds. "
            f"Keep that column, or use {_REMEDY}"
        )
    return (
        "not a VTune report with rows under the headings `Function` and `CPU Time`. "
        f"Make one with {_REMEDY}"
    )
