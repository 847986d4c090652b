"""Each collective across its ranks: who came last, the wait, the transfer and its bandwidth."""

from collections.abc import Iterator

from rankscope._analysis.core.frames import Piece
from rankscope._analysis.model.collectives import SCHEMA
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table


@run_table(SCHEMA)
def collectives(run: Run) -> Iterator[Piece]:
    yield run.collectives.table
