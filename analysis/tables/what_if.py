"""The step that replay predicts for each of some changes."""

import pandas as pd

from rankscope._analysis.replay.model import model_of
from rankscope._analysis.replay.predictions import Question, predictions
from rankscope._analysis.tables.frames import TEXT, frame, has_trace, once_per_store
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store

SCHEMA = {
    **dict.fromkeys(("run", "change", "family"), TEXT),
    **dict.fromkeys(("factor", "step_us", "speedup", "saving_share"), "float64"),
    "upper_bound": "boolean",
    **dict.fromkeys(("measured_us", "error_share"), "float64"),
    **dict.fromkeys(("basis", "note"), TEXT),
}


@once_per_store
def what_if(store: Store, engine: Engine) -> pd.DataFrame:
    return answers(store, Question())


def answers(store: Store, question: Question) -> pd.DataFrame:
    traced = (run for run in store.runs if has_trace(run))
    return frame(SCHEMA, (_of_run(store, run, question) for run in traced))


def _of_run(store: Store, run: Run, question: Question) -> pd.DataFrame:
    model = model_of(store, run)
    if isinstance(model, str):
        row = {"run": run.info.name, "change": "none", "note": f"No replay: {model}."}
        return pd.DataFrame([row], columns=list(SCHEMA))
    rows = pd.DataFrame(predictions(run, model, question), columns=list(SCHEMA))
    left = rows["step_us"] / rows["step_us"].iloc[0]
    return rows.assign(
        run=run.info.name,
        speedup=1 / left.where(left > 0),
        saving_share=1 - left,
        measured_us=model.measured_us,
        error_share=model.error_share,
        basis="unprofiled" if model.unprofiled_us else "profiled",
    )
