import re
from typing import Any

import pandas as pd

from rankscope.analysis.report import charts
from rankscope.analysis.report.page import Block, Chart, Column, Paragraph, Section, grid
from rankscope.analysis.report.results import Results
from rankscope.wording import duration, percent

_COLUMNS: dict[str, Column] = {
    "name": ("Name", str),
    "kind": ("Kind", str),
    "calls": ("Calls", "{:,}".format),
    "total_us": ("Total", duration),
    "share": ("Share", percent),
    "mean_us": ("Mean", duration),
    "max_us": ("Longest", duration),
}
_DEVICE_COLUMNS: dict[str, Column] = {
    "rank": ("Rank", str),
    "device": ("GPU", str),
    "span_us": ("First to last work", duration),
    "compute_us": ("Compute", duration),
    "comm_us": ("Communication", duration),
    "exposed_comm_us": ("of which not hidden", duration),
    "exposed_memory_us": ("Copies not hidden", duration),
    "idle_us": ("Idle", duration),
}
_ON_GPU = "Time on the GPU, summed over ranks. A communication kernel also runs while it waits."
_ON_CPU = (
    "No GPU work was recorded, so these are operators, summed over ranks, each without the "
    "operators that it called. Framework time includes waiting for other threads."
)
_COLOURS = {"compute": charts.BLUE, "communication": charts.ORANGE, "memory": charts.PINK}
_MOST_BARS = 12
_NAMESPACES = re.compile(r"^void |(at::native::|at::|c10::|\(anonymous namespace\)::)+")


def kernels(results: Results) -> Section:
    return Section("Kernels", results.per_run(_of_run))


def _of_run(results: Results, run: str) -> list[Block]:
    table, devices = results.of_run("kernels", run), results.of_run("device_time", run)
    if not len(table):
        return []
    blocks: list[Block] = [
        Paragraph(_ON_GPU if len(devices) else _ON_CPU),
        Chart("The costliest", _top(table.head(_MOST_BARS))),
        grid(table, _COLUMNS),
    ]
    if len(devices):
        hidden = Paragraph(
            "Each GPU over the whole trace. Work is hidden while the GPU also computes."
        )
        blocks += [hidden, grid(devices, _DEVICE_COLUMNS)]
    return blocks


def _top(table: pd.DataFrame) -> dict[str, Any]:
    traces = [
        {
            "name": kind,
            "x": charts.numbers(table["total_us"].where(table["kind"] == kind), 1e-3),
            "marker": {"color": _COLOURS.get(kind, charts.GREY)},
            "customdata": list(map(charts.hover, table["name"])),
            "hovertemplate": "%{customdata}<br>%{x:.4g} ms<extra></extra>",
        }
        for kind in table["kind"].unique()
    ]
    return charts.bars(
        [_NAMESPACES.sub("", name) for name in table["name"]], traces, "total time (ms)"
    )
