"""The phases in Horovod's own timeline, such as negotiation and copying into the fusion buffer."""

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, Piece, Rows
from rankscope._analysis.core.intervals import during
from rankscope._analysis.model.derived import scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import rows_of_ranks, run_table
from rankscope._pipeline.store.schema import Kind

SCHEMA = {"phase": TEXT, "calls": "int64", "tensors": "int64", "total_us": "float64"}


@scan(lambda run: run.ranks[:1])
def _phases(trace: RankTrace) -> list[Piece]:
    phases = trace.events.load([Kind.HOROVOD_PHASE], "name", "thread")
    names = trace.events.text(phases["name"])
    return [
        {
            "phase": name,
            "calls": len(own := phases[names == name]),
            "tensors": len(np.unique(own["thread"])),
            # Fused tensors each repeat the same span, so a sum would count it many times.
            "total_us": during(own).length / 1000,
        }
        for name in pd.unique(names)
    ]


@run_table(SCHEMA, _phases)
def horovod(run: Run) -> Rows:
    return rows_of_ranks(_phases, run)
