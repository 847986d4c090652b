"""The ranks, nodes and links that the others wait for."""

from collections.abc import Iterator
from typing import Any

from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Column, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import counted, duration, percent, spaced

_EXPLANATION = (
    "A rank is late if its own work, without its waiting, takes longer than that of a punctual "
    "rank by more than chance explains. The cost is what replay says that it adds to a step. "
    "In a pipeline, only the ranks of one stage are compared. "
    "Behind a slow link all ranks do the same work, and the transfer itself is slow."
)
_COLUMNS: dict[str, Column] = {
    "scope": ("What", str),
    "ranks": ("Ranks", str),
    "stage": ("Stage", "{:.0f}".format),
    "hosts": ("Nodes", str),
    "pattern": ("When", spaced),
    "cause": ("Cause", spaced),
    "excess_us": ("Late by", duration),
    "cost_us": ("Cost a step", duration),
    "cost_share": ("Share", percent),
    "last_share": ("Arrives last", percent),
}
_UNSEEN = "ranks without a trace were not compared, and may be later still."
_SLIGHT = 0.05
_MOST_IN_THE_OPENING, _MOST_IN_WORDS = 2, 5


def draw(results: Results) -> list[Block]:
    return section("Who holds the others up", results.per_run(_of_run, "stragglers"), _EXPLANATION)


def sentences(results: Results, run: str) -> Iterator[str]:
    rows = as_rows(results.of_run("stragglers", run))
    yield from map(_sentence, rows[:_MOST_IN_THE_OPENING])
    if (more := len(rows) - _MOST_IN_THE_OPENING) > 0:
        yield f"{counted(more, 'more is', 'more are')} listed under Who holds the others up."
    if rows and results.lacks_ranks(run):
        yield _UNSEEN


def in_brief(results: Results, run: str) -> Iterator[str]:
    for row in as_rows(results.of_run("stragglers", run).head(1)):
        cost = (
            ""
            if row["cost_share"] is None
            else f", which costs {percent(row['cost_share'])} of a step"
        )
        if row["scope"] == "link":
            yield f"there is a slow link at {_nodes(row)}{cost}."
        elif row["pattern"] == "in_turns":
            yield f"the ranks are late in turns{cost}."
        else:
            yield f"the other ranks wait for {_who(row)}{cost}."


def _who(row: dict[str, Any]) -> str:
    is_node = row["scope"] == "node"
    return f"node {row['hosts']} (ranks {row['ranks']})" if is_node else f"rank {row['rank']}"


def _nodes(row: dict[str, Any]) -> str:
    return f"node{'s' * (',' in row['hosts'])} {row['hosts'].replace(',', ', ')}"


def _of_run(results: Results, run: str) -> list[Block]:
    table = results.of_run("stragglers", run)
    texts = [*map(_sentence, as_rows(table.head(_MOST_IN_WORDS)))]
    texts += [_UNSEEN] if results.lacks_ranks(run) else []
    stages = table["rank"].astype(float).map(results.campaign.run(run).layout.stage_of)
    return [*leads(texts), grid(table.assign(stage=stages), _COLUMNS)]


def _sentence(row: dict[str, Any]) -> str:
    cost = ""
    if row["cost_us"] is not None:
        cost = f" That costs {duration(row['cost_us'])} a step ({percent(row['cost_share'])})."
    if row["scope"] == "link":
        return f"there is a slow link at {_nodes(row)}: {row['evidence']}.{cost}"
    late_by = duration(row["excess_us"])
    steps = f"{row['late_steps']} of {counted(row['steps'], 'profiled step')}"
    if row["pattern"] == "in_turns":
        return (
            "the rank that the others wait for changes from step to step. In "
            f"{steps} it is {late_by} behind, and spends {row['evidence']}.{cost}"
        )
    who = _who(row)
    opening = f"the other ranks wait for {who}: it is"
    if row["pattern"] == "always" and row["cost_share"] < _SLIGHT:
        opening = f"the other ranks wait for {who}, which is slightly behind: it is"
    if row["last_share"] is not None:
        steps += f", and arrives last in {percent(row['last_share'])} of its collectives"
    return f"{opening} {late_by} slower in {steps}. It spends {row['evidence']}.{cost}"
