"""Each kernel with its family, the operator that launched it and the phase of training."""

import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.kernels.hardware.families import library, uses_tensor_cores
from rankscope._analysis.kernels.hardware.operator_work import operator_work
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._pipeline.store.schema import NONE

SCHEMA = {
    **dict.fromkeys(("family", "name", "op", "phase", "library"), TEXT),
    "tensor_cores": "boolean",
    "calls": "int64",
    **dict.fromkeys(("total_us", "share", "modelled_us"), "float64"),
    "ranks": "int64",
}


@run_table(SCHEMA, operator_work)
def families(run: Run) -> Rows:
    if not (work := operator_work(run)):
        return
    pieces = pd.concat([rank.timing.pieces for rank in work.ranks])
    pieces["total_us"] = pieces["total_ns"] / 1000
    pieces["modelled_us"] = pieces["total_us"].where(pieces["group"] != NONE, 0.0)
    alike = pieces.groupby(["family", "name", "op", "phase"], as_index=False, dropna=False)
    table = alike[["calls", "total_us", "modelled_us"]].sum()
    table = table.sort_values(["total_us", "name"], ascending=[False, True])
    yield table.assign(
        library=table["name"].map(library),
        tensor_cores=table["name"].map(uses_tensor_cores) if work.peaks.on_gpu else None,
        share=table["total_us"] / table["total_us"].sum(),
        ranks=len(work.ranks),
    )
