"""The ranks, nodes and links that hold the others up, with the cause and the cost."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import pandas as pd

from rankscope._analysis.lateness.links import slow_links
from rankscope._analysis.lateness.ranks import late_ranks
from rankscope._analysis.replay.model import sound_model
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._analysis.tables.node_links import node_links
from rankscope._base.engine import Engine
from rankscope._base.wording import spans
from rankscope._pipeline.store.reader import Run, Store

SCHEMA = {
    **dict.fromkeys(("run", "scope", "pattern"), TEXT),
    "rank": "Int64",
    **dict.fromkeys(("ranks", "hosts", "cause", "name"), TEXT),
    **dict.fromkeys(("late_steps", "steps"), "Int64"),
    **dict.fromkeys(("excess_us", "cost_us", "cost_share", "last_share"), "float64"),
    "evidence": TEXT,
}


@once_per_store
def stragglers(store: Store, engine: Engine) -> pd.DataFrame:
    probed = node_links(store, engine)
    return frame(
        SCHEMA,
        (
            row
            for run in store.runs
            for row in _of_run(store, run, probed[probed["run"] == run.info.name])
        ),
    )


def _of_run(store: Store, run: Run, probed: pd.DataFrame) -> Iterator[dict[str, Any]]:
    if len(run.table("ranks")["rank"]) < 2:
        return
    model, late = sound_model(store, run), late_ranks(store, run)
    slow = [rank for culprit in late if culprit.pattern == "always" for rank in culprit.ranks]
    culprits = [*late, *slow_links(run, model, probed, slow)]
    for culprit in sorted(culprits, key=lambda culprit: -(culprit.cost_us or 0)):
        is_rank = culprit.scope == "rank" and culprit.pattern != "in_turns"
        yield asdict(culprit) | {
            "run": run.info.name,
            "rank": culprit.ranks[0] if is_rank else None,
            "ranks": ",".join(spans(culprit.ranks)),
            "hosts": ",".join(culprit.hosts) or None,
            "steps": len(model.graph.steps) if model and culprit.late_steps else None,
            "cost_share": culprit.cost_us and model and culprit.cost_us / model.step_us(),
        }
