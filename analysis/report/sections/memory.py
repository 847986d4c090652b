"""Memory in use over time, its peak, and what was live at the peak."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd

from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import byte_size, percent

_COLUMNS: dict[str, Column] = {
    "rank": ("Rank", str),
    "stage": ("Stage", "{:.0f}".format),
    "memory": ("Memory", str),
    "peak_bytes": ("Peak", byte_size),
    "peak_share": ("Of the GPU", percent),
    "earlier_bytes": ("From before the trace", byte_size),
    "reserved_bytes": ("Most reserved", byte_size),
    "step": ("In step", str),
}
_HOLDER_COLUMNS: dict[str, Column] = {
    "holder": ("Allocated by", str),
    "phase": ("Phase", str),
    "blocks": ("Blocks", "{:,}".format),
    "bytes": ("Size", byte_size),
    "share": ("Of the peak", percent),
}
_EXPLANATION = (
    "Memory that PyTorch's allocator has handed out to tensors. What the driver and NCCL take is "
    "not in it."
)
_ONLY_WINDOW = (
    "The profiler counted only what was allocated while it ran, so weights and optimizer state "
    "come on top."
)
_EARLIER = "before the trace (weights, optimizer state)"
_NEARLY_FULL = 0.9
"""The threshold of PyTorch's TensorBoard plug-in."""


def draw(results: Results) -> list[Block]:
    return section("Memory", results.per_run(_of_run, "memory"), _EXPLANATION)


def sentences(results: Results, run: str) -> Iterator[str]:
    peaks = results.of_run("memory", run).sort_values("peak_share", ascending=False)
    if len(peaks) and (top := peaks.iloc[0])["peak_share"] > _NEARLY_FULL:
        yield (
            f"at its peak rank {top['rank']} fills {percent(top['peak_share'])} of its GPU's "
            f"memory, with {byte_size(top['peak_bytes'])}."
        )


def _name(device: Any) -> str:
    return "host" if pd.isna(device) else f"GPU {device:.0f}"


def _shown(rows: pd.DataFrame, on_gpu: bool) -> pd.DataFrame:
    return rows[rows["device"].notna() == on_gpu]


def _of_run(results: Results, run: str) -> list[Block]:
    peaks = results.of_run("memory", run).sort_values("peak_bytes", ascending=False, kind="stable")
    on_gpu = bool(peaks["device"].notna().any())
    top = _shown(peaks, on_gpu).iloc[0]
    peaks = peaks[(peaks["device"].notna() == on_gpu) | (peaks["rank"] == top["rank"])]
    peaks = peaks.assign(stage=peaks["rank"].map(results.campaign.run(run).layout.stage_of))
    timeline = _shown(results.of_run("memory_timeline", run), on_gpu)
    blocks: list[Block] = [*leads(sentences(results, run))]
    blocks += [Paragraph(_ONLY_WINDOW)] if top["basis"] == "window" else []
    blocks += [
        Chart(f"{'GPU' if on_gpu else 'Host'} memory in use", _over_time(timeline), timeline),
        grid(peaks.assign(memory=list(map(_name, peaks["device"]))), _COLUMNS, most_rows=10),
    ]
    holders = _shown(results.of_run("memory_holders", run), on_gpu)
    holders = holders[holders["rank"] == top["rank"]]
    holders = holders[holders["device"] == top["device"]] if on_gpu else holders
    if not len(holders):
        return [*blocks, Paragraph("The trace has no addresses to tell what was live at the peak.")]
    named = holders["operator"].fillna("no operator").mask(holders["origin"] == "earlier", _EARLIER)
    return [
        *blocks,
        Paragraph(f"What was live at the highest peak, on rank {top['rank']}:"),
        grid(holders.assign(holder=named), _HOLDER_COLUMNS, most_rows=10),
    ]


def _over_time(timeline: pd.DataFrame) -> dict[str, Any]:
    unit, size = ("GB", 1e9) if timeline["allocated_bytes"].max() >= 1e9 else ("MB", 1e6)
    lines = timeline.groupby(["rank", "device"], dropna=False)
    traces = []
    for (_, rows), colour in zip(lines, cycle(colours.SERIES)):
        name = f"rank {rows['rank'].iloc[0]}, {_name(rows['device'].iloc[0])}"
        ms, used = rows["time_us"] * 1e-3, rows["allocated_bytes"] * (1 / size)
        trace = charts.points(name, ms, used, "lines")
        traces.append(trace | {"line": {"color": colour, "shape": "hv", "width": 1.5}})
    x = charts.titled("time since the rank's first memory event (ms)")
    return charts.figure(traces, x, charts.titled(f"allocated ({unit})", rangemode="tozero"))
