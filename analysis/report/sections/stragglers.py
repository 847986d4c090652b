"""The ranks, nodes and links that the others wait for."""

from collections.abc import Iterator
from typing import Any

from rankscope._analysis.replay.lateness.noise import FEWEST_STEPS
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Column, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.replay import path_shares, saving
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
_SLIGHT, _MUCH_WAITING = 0.05, 0.1
_MOST_IN_THE_OPENING, _MOST_IN_WORDS = 2, 5


def draw(results: Results) -> list[Block]:
    return section("Who holds the others up", results.per_run(_of_run), _EXPLANATION)


def sentences(results: Results, run: str) -> Iterator[str]:
    rows = as_rows(results.of_run("stragglers", run))
    yield from map(_sentence, rows[:_MOST_IN_THE_OPENING])
    if (more := len(rows) - _MOST_IN_THE_OPENING) > 0:
        yield f"{counted(more, 'more is', 'more are')} listed under Who holds the others up."
    if rows and results.lacks_ranks(run):
        yield _UNSEEN


def in_brief(results: Results, run: str) -> Iterator[str]:
    rows = as_rows(results.of_run("stragglers", run).head(1))
    for row in rows:
        share = row["cost_share"]
        cost = "" if share is None else f", which costs {percent(share)} of a step"
        if row["scope"] == "link":
            yield f"there is a slow link at {_nodes(row)}{cost}."
        elif row["pattern"] == "in_turns":
            yield f"the ranks are late in turns{cost}.{_why_less(results, run, share)}"
        else:
            yield f"the other ranks wait for {_who(row)}{cost}.{_why_less(results, run, share)}"
    yield from () if rows else _without_a_culprit(results, run)


def _waiting_share(results: Results, run: str) -> float:
    """Return the share of a step that waits, except in a pipeline, whose stages must."""
    mean = results.mean_step(run)
    if not mean["wait_us"] > 0 or results.campaign.run(run).layout.has("pipeline"):
        return 0.0
    return float(mean["wait_us"] / mean["step_us"])


def _why_less(results: Results, run: str, cost_share: float | None) -> str:
    """Explain a cost that is far below the waiting."""
    waiting = _waiting_share(results, run)
    if cost_share is None or waiting < _MUCH_WAITING or not cost_share <= waiting / 2:
        return ""
    is_host_bound = path_shares(results, run).get("host", 0) > 0.5
    if is_host_bound and results.campaign.run(run).has_device_work:
        return " That is less than the waiting, since the hosts set the pace and work on meanwhile."
    return " Most of the waiting overlaps other work, or would return as the next delay."


def _without_a_culprit(results: Results, run: str) -> Iterator[str]:
    if _waiting_share(results, run) < _MUCH_WAITING:
        return
    is_short = (results.of_run("coverage", run)["profiled_steps"] < FEWEST_STEPS).any()
    checks = results.of_run("checks", run)
    is_unchecked = ((checks["cause"] == "straggler") & (checks["status"] == "unchecked")).any()
    waits_us = results.of_run("collectives", run).groupby("last_rank")["wait_us"].sum()
    if is_unchecked and not is_short and waits_us.sum():
        share = percent(waits_us.max() / waits_us.sum())
        yield f"{share} of the waiting is for rank {waits_us.idxmax()}. The trace cannot tell why."
        return
    text = "ranks reach their collectives at different times, and " + (
        "so few steps cannot tell a late one from chance." if is_short else "none stands out."
    )
    changes = results.of_run("what_if", run)
    for share in changes["saving_share"][changes["change"] == "no_straggler"].dropna():
        saved = saving(share) if round(share, 3) > 0 else "nothing"
        text += f" Evening them out saves {saved}.{_why_less(results, run, share)}"
    yield text


def _who(row: dict[str, Any]) -> str:
    is_node = row["scope"] == "node"
    return f"node {row['hosts']} (ranks {row['ranks']})" if is_node else f"rank {row['rank']}"


def _nodes(row: dict[str, Any]) -> str:
    return f"node{'s' * (',' in row['hosts'])} {row['hosts'].replace(',', ', ')}"


def _of_run(results: Results, run: str) -> list[Block]:
    table = results.of_run("stragglers", run)
    if not len(table):
        return [*leads(_without_a_culprit(results, run))]
    texts = [*map(_sentence, as_rows(table.head(_MOST_IN_WORDS)))]
    if why := _why_less(results, run, table["cost_share"].sum(min_count=len(table))):
        texts[-1] += why
    texts += _against_the_chart(results, run, as_rows(table)[0])
    texts += [_UNSEEN] if results.lacks_ranks(run) else []
    stages = table["rank"].astype(float).map(results.campaign.run(run).layout.stage_of)
    return [*leads(texts), grid(table.assign(stage=stages), _COLUMNS)]


def _against_the_chart(results: Results, run: str, row: dict[str, Any]) -> Iterator[str]:
    """Say why the chart of each rank's step shows a late host as far later than it is."""
    hosts_us = results.of_run("steps", run).groupby("rank")["host_us"].mean()
    is_a_host = row["cause"] == "host" and row["rank"] in hosts_us.index
    if not (is_a_host and results.campaign.run(run).has_device_work):
        return
    own_us, usual_us = hosts_us[row["rank"]], hosts_us.drop(row["rank"]).median()
    if own_us - usual_us > 2 * row["excess_us"]:
        yield (
            f"the chart of each rank's step gives it {duration(own_us)} on the host, and the "
            f"others {duration(usual_us)}. Their hosts work too while their GPUs wait for it, "
            "which counts as waiting there."
        )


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
