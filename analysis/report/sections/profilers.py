"""How much each profiler slows the same job."""

from typing import Any

import pandas as pd

from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, grid, section
from rankscope._analysis.report.results import Results
from rankscope._analysis.tables.profilers import BASELINE
from rankscope._base.wording import byte_size, counted, duration, rounded

_EXPLANATION = (
    "The same job under each profiler. Slowdown is the time of a profiled step over that of a step "
    "in the run without a profiler, on the slowest rank. A program without steps is timed whole, "
    "with the profiler's start and end."
)
_COLUMNS: dict[str, Column] = {
    "config": ("Configuration", str),
    "ranks": ("Ranks", "{:,}".format),
    "profiler": ("Profiler", str),
    "time_us": ("Time", duration),
    "slowdown": ("Slowdown", lambda times: f"{rounded(times)}\N{MULTIPLICATION SIGN}"),
    "interval": ("95% interval", str),
    "output_bytes": ("Output", byte_size),
    "profiled_ranks": ("from ranks", "{:,}".format),
    "layers": ("Layers seen", str),
    "reason": ("Why no slowdown is given", str),
}
_MOST_BARS = 24
_WIDE_RANGE = 20


def draw(results: Results) -> list[Block]:
    table = results.tables["profilers"]
    table = table[table.groupby("config")["profiler"].transform("nunique") > 1]
    if not len(table):
        return []
    intervals = [
        None if pd.isna(low) else f"{rounded(low)} to {rounded(high)}"
        for low, high in zip(table["slowdown_low"], table["slowdown_high"], strict=True)
    ]
    columns = {k: v for k, v in _COLUMNS.items() if k != "config" or table[k].nunique() > 1}
    blocks: list[Block] = [Paragraph(_EXPLANATION)]
    compared = table[table["slowdown"].notna() & (table["profiler"] != BASELINE)]
    if len(compared) > 1:
        compared = compared.head(_MOST_BARS)
        blocks.append(Chart("What each profiler costs", _slowdowns(compared), compared))
    shown = table.assign(interval=pd.Series(intervals, table.index, object))
    return section("Profilers", [*blocks, grid(shown, columns, most_rows=100)])


def _slowdowns(table: pd.DataFrame) -> dict[str, Any]:
    labels = table["profiler"]
    if table["ranks"].nunique() > 1:
        labels = labels + [f", {counted(ranks, 'rank')}" for ranks in table["ranks"]]
    if table["config"].nunique() > 1:
        labels = labels + ", " + table["config"]
    points = {
        "type": "scatter",
        "mode": "markers",
        "x": charts.numbers(table["slowdown"]),
        "error_x": {
            "array": charts.numbers((table["slowdown_high"] - table["slowdown"]).fillna(0)),
            "arrayminus": charts.numbers((table["slowdown"] - table["slowdown_low"]).fillna(0)),
            "color": colours.GUIDE,
        },
        "marker": {"color": colours.INDIGO, "size": 10},
        "hovertemplate": "%{x:.3g} times as long<extra></extra>",
    }
    figure = charts.bars(list(labels), [points], "slowdown (1 is no overhead)")
    layout = figure["layout"]
    is_wide = table["slowdown"].max() > _WIDE_RANGE
    layout["xaxis"] |= {"type": "log", "dtick": "D2"} if is_wide else {"rangemode": "tozero"}
    unprofiled = {"type": "line", "x0": 1, "x1": 1, "yref": "paper", "y0": 0, "y1": 1}
    layout["shapes"] = [unprofiled | {"line": {"color": colours.GUIDE, "dash": "dot"}}]
    layout["showlegend"] = False
    return figure
