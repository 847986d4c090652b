"""Collectives: their wait, their transfer, their bandwidth, and who arrives last."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd

from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Lead, Paragraph, grid, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import byte_size, duration, percent, rounded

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
    "calls": ("Calls in the trace", "{:,}".format),
    "wait_us": ("Mean wait", duration),
    "transfer_us": ("Mean transfer", duration),
    "busbw_gb_s": ("Bus bandwidth (GB/s)", rounded),
    "share_of_link": ("Of the link's speed", percent),
}
_FITS = (
    "Transfer time as a latency plus bytes over a bandwidth. Collectives that are under way "
    "together are timed together. The bandwidth is what very large messages would reach."
)
_FIT_COLUMNS: dict[str, Column] = {
    "source": ("From", str),
    "group": ("Group", str),
    "op": ("Collective", str),
    "scope": ("Where", str),
    "latency_us": ("Latency", duration),
    "bandwidth_gb_s": ("Bandwidth (GB/s)", rounded),
    "share_of_link": ("Of the link's speed", percent),
}
_PAIR_COLUMNS: dict[str, Column] = {
    "sender": ("From", str),
    "receiver": ("To", str),
    "gb_s": ("GB/s", rounded),
    "share_of_link": ("Of the link's speed", percent),
}
_MOST_LATE_RANKS = 12


def draw(results: Results) -> list[Block]:
    return section("Collectives", results.per_run(_of_run), _EXPLANATION)


def _of_run(results: Results, run: str) -> list[Block]:
    table = results.campaign.run(run).collectives.between_ranks
    blocks: list[Block] = [*_overlap(results.of_run("overlap", run))]
    if unsplit := int(table["wait_us"].isna().sum()):
        blocks.append(
            Paragraph(_UNSPLIT.format("all" if unsplit == len(table) else f"{unsplit:,}"))
        )
    if table["last_rank"].notna().any():
        blocks.append(_late_ranks(table))
    sizes = results.of_run("bandwidth", run)
    if sizes["busbw_gb_s"].notna().sum() > 2:
        blocks.append(Chart("Bus bandwidth by size", _bandwidth(sizes), sizes))
    if len(traced := sizes[sizes["source"] == "trace"]):
        blocks.append(grid(traced, _COLUMNS))
    blocks += _fits(results.of_run("links", run), results.of_run("node_links", run))
    return blocks


def _overlap(rows: pd.DataFrame) -> Iterator[Lead]:
    for _, row in rows.iterrows():
        text = (
            f"Collectives are open for {duration(row['comm_us'])} of a profiled step, and "
            f"other work hides {percent(row['overlap_share'])} of that."
        )
        if pd.notna(row["bytes_per_step"]):
            text += f" In a step, a rank reduces {byte_size(row['bytes_per_step'])}"
            if pd.notna(count := row["buckets_per_step"]):
                ends = (row["smallest_bucket_bytes"], row["largest_bucket_bytes"])
                sizes = " to ".join(dict.fromkeys(map(byte_size, ends)))
                text += f". Gradients go in {rounded(count)} bucket{'s' * (count != 1)} of {sizes}"
            text += "."
        yield Lead(text)


def _fits(fits: pd.DataFrame, pairs: pd.DataFrame) -> Iterator[Block]:
    # Times that hold waiting say little of the network.
    if len(fits := fits[fits["complete"].astype(bool)]):
        yield Paragraph(_FITS)
        yield grid(fits, _FIT_COLUMNS)
    if len(pairs):
        yield Paragraph("What each node sent to its neighbours in the probe, the slowest first.")
        yield grid(pairs.sort_values("gb_s"), _PAIR_COLUMNS, most_rows=8)


def _late_ranks(table: pd.DataFrame) -> Chart:
    late = table.groupby("last_rank", as_index=False).agg(
        wait_us=("wait_us", "sum"), times_last=("wait_us", "size")
    )
    late = late.nlargest(_MOST_LATE_RANKS, "wait_us")
    labels = [
        f"rank {rank}, {times:,} of {len(table):,}"
        for rank, times in zip(late["last_rank"], late["times_last"], strict=True)
    ]
    unit = "wait caused per rank, whole trace (ms)"
    figure = charts.plain_bars(labels, late["wait_us"], colours.PARTS["wait"], unit)
    return Chart("Who arrives last, and in how many collectives", figure, late)


def _bandwidth(sizes: pd.DataFrame) -> dict[str, Any]:
    by_op = sizes.dropna(subset="busbw_gb_s").groupby(["source", "op"])
    traces = []
    for ((source, op), rows), colour in zip(by_op, cycle(colours.SERIES)):
        name, mode = (str(op), "markers") if source == "trace" else ("probe", "lines+markers")
        trace = charts.points(name, rows["bytes"], rows["busbw_gb_s"], mode)
        traces.append(trace | {"marker": {"color": colour, "size": 9}})
    return bandwidth_by_size(traces)


def bandwidth_by_size(traces: list[dict[str, Any]]) -> dict[str, Any]:
    x = charts.titled("size (bytes)", type="log", exponentformat="SI", dtick=1)
    y = charts.titled("bus bandwidth (GB/s)", rangemode="tozero")
    return charts.figure(traces, x, y, showlegend=True)
