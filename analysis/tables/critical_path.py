"""The work that decides how long a step takes, by rank, part of the step and name."""

import pandas as pd

from rankscope._analysis.replay.model import Model, sound_model
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Store

SCHEMA = {
    "run": TEXT,
    "rank": "int64",
    **dict.fromkeys(("part", "name"), TEXT),
    **dict.fromkeys(("path_us", "share"), "float64"),
}
MOST_NAMES = 100
OTHERS = "(others)"


@once_per_store
def critical_path(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(
        SCHEMA,
        (
            _of_model(model).assign(run=run.info.name)
            for run in store.runs
            if (model := sound_model(store, run))
        ),
    )


def _of_model(model: Model) -> pd.DataFrame:
    path = model.critical_path()
    length_ns = path["end_ns"] - path["start_ns"]
    named = path["name"].isin(length_ns.groupby(path["name"]).sum().nlargest(MOST_NAMES).index)
    path = path.assign(share=length_ns / length_ns.sum(), name=path["name"].where(named, OTHERS))
    rows = path.groupby(["rank", "part", "name"], as_index=False)[["share"]].sum()
    rows = rows.assign(path_us=rows["share"] * model.step_us())
    return rows.sort_values("share", ascending=False, kind="stable")
