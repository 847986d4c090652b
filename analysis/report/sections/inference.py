"""Latency and throughput by batch size."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd

from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import (
    Block,
    Chart,
    Column,
    Lead,
    Panel,
    Paragraph,
    grid,
    panels_or_blocks,
    section,
)
from rankscope._analysis.report.results import Results
from rankscope._base.wording import counted, duration, rounded

_LATENCIES = {"p50_us": "Median", "p90_us": "90%", "p95_us": "95%", "p99_us": "99%"}
_COLUMNS: dict[str, Column] = {
    "batch": ("Batch", rounded),
    "steps": ("Steps", "{:,}".format),
    **{name: (heading, duration) for name, heading in _LATENCIES.items()},
    "max_us": ("Slowest", duration),
    "samples_per_s": ("Samples/s", rounded),
    "verdict": ("Verdict", str),
}
_EXPLANATION = (
    "Latency is the time of one unprofiled step, on the slowest rank; time spent queueing for a "
    "batch to fill comes on top. A percentile is given only if at least one step was slower."
)
_MOST_SWEEPS = 6
_MOST_OPERATORS = 12


def draw(results: Results) -> list[Block]:
    sweeps = enumerate(_sweeps(results))
    panels = [Panel(name, _of_sweep(results, rows), at == 0) for at, (name, rows) in sweeps]
    return section("Inference", panels_or_blocks(panels), _EXPLANATION)


def sentences(results: Results) -> Iterator[str]:
    sweeps = _sweeps(results)
    for name, rows in sweeps[:_MOST_SWEEPS]:
        if text := _conclusion(rows):
            yield f"{name}: {text}" if len(sweeps) > 1 else text


def _sweeps(results: Results) -> list[tuple[str, pd.DataFrame]]:
    table, runs = results.tables["inference"], {r.name: r.info for r in results.campaign.runs}
    table = table[[runs[run].model is None for run in table["run"]]] if len(table) else table
    names = [
        (runs[run].campaign, runs[run].nodes, sweep, counted(ranks, "rank"))
        for run, sweep, ranks in zip(table["run"], table["sweep"], table["ranks"], strict=True)
    ]
    return [
        (", ".join(filter(None, key[2:])), table[[name == key for name in names]])
        for key in dict.fromkeys(names)
    ]


def _conclusion(rows: pd.DataFrame) -> str | None:
    best, first = rows[rows["best"].fillna(False)], rows.iloc[0]
    if first["judged_by"] is None:
        if len(best) and len(rows) > 1:
            return (
                f"Throughput is highest with a batch of {_result(best.iloc[0])}. To find the best "
                "batch under a latency limit, set `latency_limit_ms` in the campaign."
            )
        return None
    tail, limit = f"{first['judged_by']}_us", duration(first["limit_us"])
    what = "slowest step" if tail == "max_us" else f"{tail[1:3]}th percentile"
    if len(best):
        row = best.iloc[0]
        return (
            f"The best batch under the latency limit of {limit} is {_result(row)}; "
            f"its {what} takes {duration(row[tail])}."
        )
    if rows["within_limit"].any():
        return "The samples in a step could not be measured, so there is no best batch."
    return (
        f"No batch meets the latency limit of {limit}: at best the {what} takes "
        f"{duration(rows[tail].min())}."
    )


def _result(row: "pd.Series[Any]") -> str:
    return f"{rounded(row['batch'])}, at {rounded(row['samples_per_s'])} samples/s"


def _of_sweep(results: Results, rows: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = [Lead(text)] if (text := _conclusion(rows)) else []
    if len(known := rows.dropna(subset="samples_per_s")) > 1:
        blocks.append(Chart("Latency", _latency(known), known, is_small=True))
        blocks.append(Chart("Throughput", _throughput(known), known, is_small=True))
    verdict = pd.Series("", rows.index).mask(~rows["within_limit"].fillna(True), "over the limit")
    verdict = verdict.mask(rows["best"].fillna(False) & (len(rows) > 1), "best")
    blocks.append(grid(rows.assign(verdict=verdict), _COLUMNS, most_rows=100))
    return blocks + _operators(results.tables["operator_latency"], rows)


def _batch_axis(rows: pd.DataFrame) -> dict[str, Any]:
    return charts.titled("batch (samples)", type="log", tickvals=charts.numbers(rows["batch"]))


def _latency(rows: pd.DataFrame) -> dict[str, Any]:
    shown = {name: text for name, text in _LATENCIES.items() if rows[name].notna().any()}
    traces = [
        charts.line(text, rows["batch"], rows[name] / 1000, colour)
        for (name, text), colour in zip(
            (shown or {"max_us": "Slowest"}).items(), cycle(colours.SERIES)
        )
    ]
    if rows["limit_us"].notna().all():
        traces.append(charts.guide_line("Limit", rows["batch"], rows["limit_us"] / 1000))
    y = charts.titled("latency (ms)", rangemode="tozero")
    return charts.figure(traces, _batch_axis(rows), y)


def _throughput(rows: pd.DataFrame) -> dict[str, Any]:
    trace = charts.line("throughput", rows["batch"], rows["samples_per_s"], colours.INDIGO)
    return charts.figure([trace], _batch_axis(rows), charts.titled("samples/s", rangemode="tozero"))


def _operators(table: pd.DataFrame, rows: pd.DataFrame) -> list[Block]:
    own = table[table["run"].isin(rows["run"])]
    if not len(own):
        return []
    wide = own.pivot(index="op", columns="run", values="step_us")
    wide = wide.loc[(wide / wide.sum()).mean(axis=1).sort_values(ascending=False).index]
    columns: dict[str, Column] = {"op": ("Operator", str)}
    for run, batch, config in zip(rows["run"], rows["batch"], rows["config"], strict=True):
        if run in wide:
            columns[run] = (config if pd.isna(batch) else f"Batch {rounded(batch)}", duration)
    where = "of its kernels" if (own["measured_on"] == "gpu").any() else "with what it calls"
    return [
        Paragraph(f"The time of each operator, {where}, in a profiled step:"),
        grid(wide.reset_index(), columns, _MOST_OPERATORS),
    ]
