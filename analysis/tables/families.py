"""Each kernel with its family, the operator that launched it and the phase of training."""

import pandas as pd

from rankscope._analysis.hardware.families import library, uses_tensor_cores
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._analysis.tables.operator_work import RunWork, operator_work
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Store
from rankscope._pipeline.store.schema import NONE

SCHEMA = {
    **dict.fromkeys(("run", "family", "name", "op", "phase", "library"), TEXT),
    "tensor_cores": "boolean",
    "calls": "int64",
    **dict.fromkeys(("total_us", "share", "modelled_us"), "float64"),
    "ranks": "int64",
}


@once_per_store
def families(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, map(_of_run, operator_work(store, engine)))


def _of_run(work: RunWork) -> pd.DataFrame:
    pieces = pd.concat([rank.timing.pieces for rank in work.ranks])
    pieces["total_us"] = pieces["total_ns"] / 1000
    pieces["modelled_us"] = pieces["total_us"].where(pieces["group"] != NONE, 0.0)
    table = (
        pieces.groupby(["family", "name", "op", "phase"], as_index=False, dropna=False)[
            ["calls", "total_us", "modelled_us"]
        ]
        .sum()
        .sort_values(["total_us", "name"], ascending=[False, True])
    )
    return table.assign(
        run=work.run.info.name,
        library=table["name"].map(library),
        tensor_cores=table["name"].map(uses_tensor_cores) if work.peaks.on_gpu else None,
        share=table["total_us"] / table["total_us"].sum(),
        ranks=len(work.ranks),
    )
