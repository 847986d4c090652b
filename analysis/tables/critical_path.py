"""The work that decides how long a step takes, by rank, part of the step and name."""

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.run_replay import replay_of, sound_replay
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    "rank": "int64",
    **dict.fromkeys(("part", "name"), TEXT),
    **dict.fromkeys(("path_us", "share"), "float64"),
}
MOST_NAMES = 100
OTHERS = "(others)"


@run_table(SCHEMA, replay_of)
def critical_path(run: Run) -> Rows:
    if not (replay := sound_replay(run)):
        return
    path = replay.critical_path()
    length_ns = path["end_ns"] - path["start_ns"]
    named = path["name"].isin(length_ns.groupby(path["name"]).sum().nlargest(MOST_NAMES).index)
    path = path.assign(share=length_ns / length_ns.sum(), name=path["name"].where(named, OTHERS))
    rows = path.groupby(["rank", "part", "name"], as_index=False)[["share"]].sum()
    rows = rows.assign(path_us=rows["share"] * replay.step_us())
    yield rows.sort_values("share", ascending=False, kind="stable")
