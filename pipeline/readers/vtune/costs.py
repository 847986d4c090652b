"""Sum the functions in one of VTune's tables, by rank."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from rankscope._pipeline.readers.delimited.numbers import is_number, numbers
from rankscope._pipeline.readers.tally import Tally
from rankscope._pipeline.readers.vtune.tables import COSTS, TOTALS, FunctionTable
from rankscope._pipeline.store.handover import Hotspots
from rankscope._pipeline.store.schema import NONE

_RANK = re.compile(r"\(rank (\d{1,7})\)", re.IGNORECASE)
_UNKNOWN = ("[Unknown]", "N/A")
_REST = "[Others]"


@dataclass(frozen=True)
class CostRow:
    name: str
    module: str | None
    file: str | None
    indent: int
    cost: float


def rows_by_rank(table: FunctionTable) -> dict[int | None, list[CostRow]]:
    """Return each rank's rows. Those of processes that name no rank are under None."""
    costs = numbers(
        [table.cell(cells, table.cost) for cells in table.rows], table.dialect.delimiter
    )
    found, process = defaultdict(list), ""
    rows = [_row(table, cells, cost) for cells, cost in zip(table.rows, costs, strict=True)]
    indents = sorted({row.indent for row in rows})
    # Below their functions, these two list the callers, with the same time again.
    levels = {"callers": indents[:1], "in_process": indents[1:2]}.get(table.naming)
    for cells, row in zip(table.rows, rows, strict=True):
        is_process = table.naming == "in_process" and row.indent == indents[0]
        process = row.name if is_process else table.cell(cells, "process") or process
        if row.name and (levels is None or row.indent in levels):
            rank = _RANK.search(process)
            found[rank and int(rank[1])].append(row)
    return found


def _row(table: FunctionTable, cells: list[str], cost: float) -> CostRow:
    name = "".join(cells[table.columns[table.naming] :][:1])
    module, file = (table.cell(cells, role) for role in ("module", "file"))
    known = (None if text in _UNKNOWN else text for text in (module, file))
    return CostRow(name.strip(), next(known), next(known), len(name) - len(name.lstrip()), cost)


def hotspots_of(table: FunctionTable, rows: list[CostRow], is_node_wide: bool) -> Hotspots:
    tally, unlisted = Tally(), 0.0
    view: Literal["functions", "tree", "summary"] = "summary" if table.is_summary else "functions"
    if table.naming == "stack":
        view, unlisted = "tree", _add_tree(tally, rows)
    else:
        for row in _without_total(rows):
            if row.name == _REST:
                unlisted += row.cost
            else:
                tally.add(tally.function(row.name, row.module, row.file), row.cost)
    if table.is_summary and not unlisted and is_number(stated := table.facts.get("cpu time", "")):
        unlisted = max(
            0, numbers([stated], table.dialect.delimiter)[0] - sum(row.cost for row in rows)
        )
    return tally.finish(
        COSTS[table.cost],
        view=view,
        unlisted=None if table.bad_rows else unlisted,
        is_node_wide=is_node_wide,
    )


def _add_tree(tally: Tally, rows: list[CostRow]) -> float:
    """Add a top-down tree to the tally. Return the cost of its root, which is no function."""
    path: list[tuple[int, int]] = []
    has_root = rows[0].name == "Total"
    for row in rows[has_root:]:
        while path and path[-1][0] >= row.indent:
            path.pop()
        function = tally.function(row.name, row.module, row.file)
        path.append((row.indent, tally.add_node(path[-1][1] if path else NONE, function, row.cost)))
    return rows[0].cost if has_root else 0.0


def _without_total(rows: list[CostRow]) -> Iterator[CostRow]:
    """Leave out a row of totals, but keep a function that is called `sum`."""
    half = sum(row.cost for row in rows) / 2
    for row in rows:
        is_named_so = row.name.lower().rstrip(":") in TOTALS
        if not (is_named_so and (not row.module or math.isclose(row.cost, half, rel_tol=1e-3))):
            yield row
