"""Where the ranks of a run stood when it hung."""

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._pipeline.store.stalls.wording import rows

SCHEMA = {
    "culprit": "bool",
    **dict.fromkeys(("role", "ranks", "hosts", "where", "collective", "sign", "stack"), TEXT),
}


@run_table(SCHEMA)
def stacks(run: Run) -> Rows:
    yield from rows(run.info.stall) if run.info.stall else ()
