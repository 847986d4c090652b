from itertools import cycle
from typing import Any

import pandas as pd

from rankscope.analysis.report import charts
from rankscope.analysis.report.page import Block, Chart, Column, Paragraph, Section, grid
from rankscope.analysis.report.results import Results
from rankscope.wording import byte_size, duration, rounded

_EXPLANATION = (
    "A collective cannot finish before its last rank arrives. Wait is how long the ranks are "
    "early, on average; transfer is how long the last one then takes. Bus bandwidth is scaled as "
    "nccl-tests does, so that it compares with the one-way speed of a link."
)
_UNSPLIT = (
    "For {} of these collectives, not every rank was found on a common clock. There, wait cannot "
    "be told from transfer: it all counts as transfer, and no bandwidth is given."
)
_COLUMNS: dict[str, Column] = {
    "op": ("Collective", str),
    "group_size": ("Ranks", str),
    "bytes": ("Size", byte_size),
    "calls": ("Calls", "{:,}".format),
    "wait_us": ("Mean wait", duration),
    "transfer_us": ("Mean transfer", duration),
    "busbw_gb_s": ("Bus bandwidth (GB/s)", rounded),
}
_HOROVOD_COLUMNS: dict[str, Column] = {
    "phase": ("Phase in Horovod's timeline", str),
    "calls": ("Calls", "{:,}".format),
    "tensors": ("Tensors", "{:,}".format),
    "total_us": ("Time under way", duration),
}
_MOST_LATE_RANKS = 12


def communication(results: Results) -> Section:
    blocks = results.per_run(_of_run)
    return Section("Communication", [Paragraph(_EXPLANATION), *blocks] if blocks else [])


def _of_run(results: Results, run: str) -> list[Block]:
    table, phases = results.of_run("collectives", run), results.of_run("horovod", run)
    table = table[table["group_size"].fillna(2) > 1]
    blocks: list[Block] = []
    if unsplit := int(table["wait_us"].isna().sum()):
        blocks.append(
            Paragraph(_UNSPLIT.format("all" if unsplit == len(table) else f"{unsplit:,}"))
        )
    if table["last_rank"].notna().any():
        blocks.append(Chart("Who arrives last", _late_ranks(table)))
    if len(table):
        sizes = _by_size(table)
        if sizes["busbw_gb_s"].notna().sum() > 2:
            blocks.append(Chart("Bus bandwidth by size", _bandwidth(sizes)))
        blocks.append(grid(sizes, _COLUMNS))
    if len(phases := phases[phases["total_us"] > 0]):
        blocks.append(grid(phases.sort_values("total_us", ascending=False), _HOROVOD_COLUMNS))
    return blocks


def _by_size(table: pd.DataFrame) -> pd.DataFrame:
    """The costliest first."""
    sizes = table.groupby(["op", "group_size", "bytes"], dropna=False, as_index=False).agg(
        calls=("seq", "size"),
        wait_us=("wait_us", "mean"),
        transfer_us=("transfer_us", "mean"),
        busbw_gb_s=("busbw_gb_s", _harmonic_mean),
    )
    cost = sizes["calls"] * (sizes["wait_us"].fillna(0) + sizes["transfer_us"])
    return sizes.loc[cost.sort_values(ascending=False).index]


def _harmonic_mean(rates: "pd.Series[float]") -> float:
    """The rate of the mean time, so that a row's figures agree."""
    return float(1 / (1 / rates).mean())


def _late_ranks(table: pd.DataFrame) -> dict[str, Any]:
    late = (
        table.groupby("last_rank")["wait_us"].agg(["sum", "size"]).nlargest(_MOST_LATE_RANKS, "sum")
    )
    trace = {
        "x": charts.numbers(late["sum"], 1e-3),
        "marker": {"color": charts.PART_COLOURS["wait_us"]},
        "hovertemplate": "%{x:.4g} ms<extra></extra>",
        "showlegend": False,
    }
    labels = [f"rank {rank}, {times:,} of {len(table):,}" for rank, times in late["size"].items()]
    return charts.bars(labels, [trace], "wait caused, per rank (ms)")


def _bandwidth(sizes: pd.DataFrame) -> dict[str, Any]:
    by_op = sizes.dropna(subset="busbw_gb_s").groupby("op")
    traces = [
        {
            "name": op,
            "x": charts.numbers(rows["bytes"]),
            "y": charts.numbers(rows["busbw_gb_s"]),
            "mode": "markers",
            "marker": {"color": colour, "size": 9},
        }
        for (op, rows), colour in zip(by_op, cycle(charts.SERIES))
    ]
    x = charts.titled("size (bytes)", type="log", exponentformat="SI", dtick=1)
    y = charts.titled("bus bandwidth (GB/s)", rangemode="tozero")
    return charts.figure(traces, x, y, showlegend=True)
