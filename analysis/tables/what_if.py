"""The step that replay predicts for each of some changes."""

import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows, frame
from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.graph import prepare
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.pipelines.replay import pipeline_replay_of, sound_pipelines
from rankscope._analysis.replay.predictions import Question, of_pipelines, predictions
from rankscope._analysis.replay.run_replay import replay_of
from rankscope._analysis.tables.definition import run_table
from rankscope._base.engine import Engine

SCHEMA = {
    **dict.fromkeys(("change", "family"), TEXT),
    **dict.fromkeys(("factor", "step_us", "speedup", "saving_share"), "float64"),
    "upper_bound": "boolean",
    **dict.fromkeys(("measured_us", "error_share"), "float64"),
    **dict.fromkeys(("basis", "note"), TEXT),
}


@run_table(SCHEMA, replay_of, pipeline_replay_of)
def what_if(run: Run) -> Rows:
    return _answers(run, Question())


def answers(campaign: Campaign, question: Question, engine: Engine) -> pd.DataFrame:
    """Return `what_if` for other factors and families."""
    prepare([replay_of, pipeline_replay_of], campaign, engine)
    pieces = ({**p, "run": run.name} for run in campaign.runs for p in _answers(run, question))
    return frame({"run": TEXT, **SCHEMA}, pieces)


def _answers(run: Run, question: Question) -> Rows:
    """Answer from the graph, unless the replay of pipelines can, which has all ranks and steps."""
    if not (replay := sound_pipelines(run)):
        yield from _by_graph(run, question)
        return
    rows = pd.DataFrame(of_pipelines(run, replay))
    others = frame(SCHEMA, _by_graph(run, question))
    yield others[~others["change"].isin(rows["change"])]
    yield rows.assign(
        step_us=(1 - rows["saving_share"]) * replay.measured_us,
        speedup=1 / (1 - rows["saving_share"]),
        measured_us=replay.measured_us,
        error_share=replay.error_share,
        basis="unprofiled" if replay.unprofiled_us else "profiled",
    )


def _by_graph(run: Run, question: Question) -> Rows:
    if not run.has_trace:
        return
    if isinstance(replay := replay_of(run), Unavailable):
        yield {"change": "none", "note": f"No replay: {replay.reason}."}
        return
    rows = pd.DataFrame(predictions(run, replay, question), columns=list(SCHEMA))
    left = rows["step_us"] / rows["step_us"].iloc[0]
    yield rows.assign(
        speedup=1 / left.where(left > 0),
        saving_share=1 - left,
        measured_us=replay.measured_us,
        error_share=replay.error_share,
        basis="unprofiled" if replay.unprofiled_us else "profiled",
    )
