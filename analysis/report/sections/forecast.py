"""The size to ask for, and the efficiency of the sizes that were not run."""

from functools import partial
from typing import Any

import pandas as pd

from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Lead, Paragraph, grid, section
from rankscope._analysis.report.recommendation import has_cost, recommendation, reliability
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import scaling
from rankscope._analysis.scaling.efficiency import as_charged
from rankscope._analysis.scaling.forecast.choice import USUAL_FLOOR
from rankscope._base.wording import duration, percent, rounded

_EXPLANATION = (
    "A size that was not run is forecast from the nearest measured one, with the traffic, latency "
    "and slowest rank of that size. Its interval is meant to hold four of five real runs. This "
    "predicts throughput, not convergence: a larger total batch may need more samples. "
    "For a deadline or a budget, see "
    "`rankscope report --help`."
)
_BY_NODES = (
    "Whole nodes are charged, so efficiency is counted per node, against the best use of the "
    "fewest nodes."
)
_COLUMNS: dict[str, Column] = {
    "ranks": ("Ranks", "{:,}".format),
    "nodes": ("Nodes", "{:,}".format),
    "basis": ("Basis", str),
    "step_us": ("Step", duration),
    "low_us": ("From", duration),
    "high_us": ("to", duration),
    "samples_per_s": ("Samples/s", rounded),
    "efficiency": ("Efficiency", percent),
    "efficiency_low": ("From", percent),
    "efficiency_high": ("to", percent),
    "cost_ratio": ("Node-hours, against the first", "{:.2f}".format),
    "hours": ("Hours", rounded),
    "node_hours": ("Node-hours", rounded),
    "charge": ("Charge", rounded),
}


def draw(results: Results) -> list[Block]:
    table = results.tables["forecast"]
    has_choice = table.groupby("config")["step_us"].transform("count") > 1
    blocks = results.per_config(table[has_choice], partial(_of_config, results))
    if (table["basis"] == "forecast").any():
        blocks.append(Paragraph(_EXPLANATION))
    return section("How many nodes to ask for", blocks)


def _of_config(results: Results, rows: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = [Lead(text)] if (text := recommendation(rows, results.goal)) else []
    blocks += map(
        Paragraph,
        [*scaling.doubts(results, rows["config"].iloc[0]), *reliability(rows, results.goal)],
    )
    known = rows.dropna(subset="efficiency")
    charged, columns = as_charged(known).combine_first(known), dict(_COLUMNS)
    if known["node_efficiency"].notna().any():
        blocks.append(Paragraph(_BY_NODES))
        columns["efficiency"] = ("Efficiency per node", percent)
    if has_forecast := (rows["basis"] == "forecast").any():
        figure = _efficiency(charged, results.goal.floor or USUAL_FLOOR)
        blocks.append(Chart(f"{columns['efficiency'][0]} by size", figure, known))
    if not has_cost(known):
        del columns["cost_ratio"]
    if unit := results.campaign.run(rows["run"].iloc[0]).info.charge_unit:
        columns["charge"] = (unit, rounded)
    if has_forecast or has_cost(known) or known["hours"].notna().any():
        blocks.append(grid(charged, columns))
    return blocks


def _efficiency(rows: pd.DataFrame, least: float) -> dict[str, Any]:
    ranks = rows["ranks"].tolist()
    traces = [
        charts.line(str(basis), own["ranks"], 100 * own["efficiency"], colours.INDIGO)
        | {
            "line": {"color": colours.INDIGO, "dash": "solid" if basis == "measured" else "dot"},
            "marker": {"size": 9, "symbol": "circle" if basis == "measured" else "circle-open"},
            "error_y": {
                "array": charts.numbers(own["efficiency_high"] - own["efficiency"], 100),
                "arrayminus": charts.numbers(own["efficiency"] - own["efficiency_low"], 100),
                "thickness": 1,
            },
            "hovertemplate": "%{x} ranks: %{y:.0f}%",
        }
        for basis, own in rows.groupby("basis", sort=False)
    ]
    floor = charts.guide_line("acceptable", [ranks[0], ranks[-1]], [100 * least] * 2)
    x = charts.titled("ranks", type="log", tickvals=ranks)
    return charts.figure([*traces, floor], x, charts.titled("efficiency (%)", rangemode="tozero"))
