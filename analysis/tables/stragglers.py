"""The ranks, nodes and links that hold the others up, with the cause and the cost."""

from dataclasses import asdict

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.network import node_rates
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.lateness.links import slow_links
from rankscope._analysis.replay.lateness.ranks import late_ranks
from rankscope._analysis.replay.run_replay import sound_replay
from rankscope._analysis.tables.definition import run_table
from rankscope._base.wording import spans

SCHEMA = {
    **dict.fromkeys(("scope", "pattern"), TEXT),
    "rank": "Int64",
    **dict.fromkeys(("ranks", "hosts", "cause", "name"), TEXT),
    **dict.fromkeys(("late_steps", "steps"), "Int64"),
    **dict.fromkeys(("excess_us", "cost_us", "cost_share", "last_share"), "float64"),
    "evidence": TEXT,
}


@run_table(SCHEMA, late_ranks, node_rates)
def stragglers(run: Run) -> Rows:
    if len(run.ranks) < 2:
        return
    replay, late = sound_replay(run), late_ranks(run)
    slow = [rank for culprit in late if culprit.pattern == "always" for rank in culprit.ranks]
    culprits = [*late, *slow_links(run, replay, slow)]
    for culprit in sorted(culprits, key=lambda culprit: -(culprit.cost_us or 0)):
        is_rank = culprit.scope == "rank" and culprit.pattern != "in_turns"
        yield asdict(culprit) | {
            "rank": culprit.ranks[0] if is_rank else None,
            "ranks": ",".join(spans(culprit.ranks)),
            "hosts": ",".join(culprit.hosts) or None,
        }
