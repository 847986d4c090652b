"""The network as nccl-tests measured it."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd

from rankscope._analysis.model.run import Run
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Lead, grid, section
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.communication import bandwidth_by_size
from rankscope._analysis.scaling.forecast.sweeps import swept_configs
from rankscope._base.wording import byte_size, counted, rounded

_EXPLANATION = (
    "Bus bandwidth stays the same at every size of job on a network that scales. To forecast a "
    "training with these curves, give the files beside its campaign, or name them in the site file."
)
_COLUMNS: dict[str, Column] = {
    "run": ("Run", str),
    "group_size": ("GPUs", "{:,}".format),
    "nodes": ("Nodes", "{:,}".format),
    "busbw_gb_s": ("Best bus bandwidth (GB/s)", rounded),
    "bytes": ("At", byte_size),
}


def draw(results: Results) -> list[Block]:
    blocks: list[Block] = list(map(Lead, sentences(results)))
    blocks += (_chart(results, runs) for runs in swept_configs(results.campaign))
    if runs := [run for own in swept_configs(results.campaign) for run in own]:
        rows = pd.DataFrame([_fastest(results, run) for run in runs])
        blocks.append(grid(rows, _COLUMNS, len(rows)))
    return section("The network, measured by nccl-tests", blocks, _EXPLANATION)


def sentences(results: Results) -> Iterator[str]:
    for runs in swept_configs(results.campaign):
        rates = [_best(results, run) for run in dict.fromkeys((runs[0], runs[-1]))]
        yield f"The {runs[0].info.config} reaches a bus bandwidth of {', and '.join(rates)}."


def _fastest(results: Results, run: Run) -> "pd.Series[Any]":
    return results.of_run("bandwidth", run.name).nlargest(1, "busbw_gb_s").iloc[0]


def _best(results: Results, run: Run) -> str:
    best = _fastest(results, run)
    return f"{rounded(best['busbw_gb_s'])} GB/s at {byte_size(best['bytes'])} on {_size(run)}"


def _size(run: Run) -> str:
    return f"{run.size:,} GPUs in {counted(run.nodes or 1, 'node')}"


def _chart(results: Results, runs: list[Run]) -> Chart:
    tables = [results.of_run("bandwidth", run.name) for run in runs]
    lines = [
        charts.line(_size(run), rows["bytes"], rows["busbw_gb_s"], colour)
        for run, rows, colour in zip(runs, tables, cycle(colours.SERIES))
    ]
    return Chart(f"The {runs[0].info.config}", bandwidth_by_size(lines), pd.concat(tables))
