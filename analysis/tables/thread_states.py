"""How long each thread ran, waited for a core, and was blocked."""

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.threads import SCHEMA, threads
from rankscope._analysis.tables.definition import run_table


@run_table(SCHEMA, threads)
def thread_states(run: Run) -> Rows:
    if len(table := threads(run)):
        yield dict(table)
