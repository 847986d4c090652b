"""Each profiled step of each rank, split into six parts that add up to it."""

from collections.abc import Iterator

from rankscope._analysis.core.frames import Piece
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.step_parts import SCHEMA, step_parts
from rankscope._analysis.tables.definition import run_table


@run_table(SCHEMA, step_parts)
def steps(run: Run) -> Iterator[Piece]:
    yield run.steps.parts
