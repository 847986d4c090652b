from itertools import cycle
from typing import Any

import pandas as pd

from rankscope._analysis.report import charts
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, Section, grid
from rankscope._analysis.report.results import Results
from rankscope._base.wording import duration, percent, rounded

_COLUMNS: dict[str, Column] = {
    "config": ("Configuration", str),
    "mode": ("Scaling", str),
    "ranks": ("Ranks", str),
    "nodes": ("Nodes", str),
    "step_us": ("Step", duration),
    "low_us": ("95% from", duration),
    "high_us": ("to", duration),
    "samples_per_s": ("Samples/s", rounded),
    "speedup": ("Speed-up", "{:.2f}".format),
    "efficiency": ("Efficiency", percent),
    "steps": ("Steps timed", str),
}
_EXPLANATION = (
    "From steps that ran without the profiler. Speed-up is throughput against the smallest size; "
    "efficiency is speed-up divided by the growth in ranks. In weak scaling each rank keeps its "
    "batch, and in strong scaling the ranks share one batch."
)
_ABSENT = (
    "Scaling is measured on unprofiled steps, which traces alone do not hold. To measure it: "
    "rankscope run --ranks 1,2,4 -- python train.py"
)


def scaling(results: Results) -> Section:
    table = results.tables["scaling"]
    if not len(table):
        is_campaign = any(run.info.campaign for run in results.store.runs)
        return Section("Scaling", [] if is_campaign else [Paragraph(_ABSENT)])
    blocks: list[Block] = [Paragraph(_EXPLANATION)]
    if table["config"].duplicated().any():
        if (known := table.dropna(subset="speedup"))["config"].duplicated().any():
            blocks.append(Chart("Speed-up", _speedup(known)))
        blocks.append(Chart("Step time, with its 95% interval", _step_time(table)))
    columns = dict(list(_COLUMNS.items())[table["config"].nunique() == 1 :])
    return Section("Scaling", [*blocks, grid(table, columns, most_rows=200)])


def _lines(
    table: pd.DataFrame, column: str, scale: float = 1
) -> list[tuple[pd.DataFrame, dict[str, Any]]]:
    configs = table.groupby("config", sort=False)
    return [
        (
            sizes,
            {
                "name": charts.label(str(config)) if len(configs) > 1 else "measured",
                "x": sizes["ranks"].tolist(),
                "y": charts.numbers(sizes[column], scale),
                "mode": "lines+markers",
                "line": {"color": colour},
                "marker": {"size": 8},
            },
        )
        for (config, sizes), colour in zip(configs, cycle(charts.SERIES))
    ]


def _rank_axis(table: pd.DataFrame) -> dict[str, Any]:
    return charts.titled("ranks", type="log", tickvals=sorted(set(table["ranks"].tolist())))


def _speedup(table: pd.DataFrame) -> dict[str, Any]:
    ranks = sorted(set(table["ranks"].tolist()))
    ideals = [
        {
            "name": "ideal",
            "x": [size for size in ranks if size >= base],
            "y": [size / base for size in ranks if size >= base],
            "mode": "lines",
            "line": {"color": charts.GREY, "dash": "dash"},
            "showlegend": base == ranks[0],
        }
        for base in set(table.groupby("config")["ranks"].min().tolist())
    ]
    traces = [*(trace for _, trace in _lines(table, "speedup")), *ideals]
    y = charts.titled("speed-up (times)", rangemode="tozero")
    return charts.figure(traces, _rank_axis(table) | {"type": "linear"}, y)


def _step_time(table: pd.DataFrame) -> dict[str, Any]:
    traces = [
        trace
        | {
            "error_y": {
                "array": charts.numbers(sizes["high_us"] - sizes["step_us"], 1e-3),
                "arrayminus": charts.numbers(sizes["step_us"] - sizes["low_us"], 1e-3),
            }
        }
        for sizes, trace in _lines(table, "step_us", 1e-3)
    ]
    y = charts.titled("time per step (ms)", rangemode="tozero")
    return charts.figure(traces, _rank_axis(table), y, showlegend=True)
