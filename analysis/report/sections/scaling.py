"""Step time, speed-up and efficiency at each measured size."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd

from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Lead, Paragraph, grid
from rankscope._analysis.report.recommendation import recommendation, size_of
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import losses
from rankscope._base.wording import duration, percent, rounded, with_interval

_COLUMNS: dict[str, Column] = {
    "config": ("Configuration", str),
    "mode": ("Scaling", str),
    "ranks": ("Ranks", str),
    "nodes": ("Nodes", str),
    "step_us": ("Step", duration),
    "low_us": ("95% from", duration),
    "high_us": ("to", duration),
    "samples_per_s": ("Samples/s", rounded),
    "tokens_per_s": ("Tokens/s", rounded),
    "tokens_per_s_per_gpu": ("For each rank", rounded),
    "mfu": ("MFU", percent),
    "speedup": ("Speed-up", "{:.2f}".format),
    "efficiency": ("Efficiency", percent),
    "efficiency_low": ("95% from", percent),
    "efficiency_high": ("to", percent),
    "steps": ("Steps timed", str),
}
_EXPLANATION = (
    "Steps are timed without a profiler. Speed-up is throughput against the smallest size; "
    "efficiency is speed-up divided by the growth in ranks. In weak scaling each rank keeps its "
    "batch, and in strong scaling the ranks share one batch. A sample counts once, however many "
    "ranks work on it."
)
_MOST_CONFIGS, _MOST_TICKS = 6, 12


def draw(results: Results) -> list[Block]:
    table = results.tables["scaling"]
    if not len(table):
        return []
    blocks: list[Block] = [Lead(prefix + growth(sizes)) for prefix, sizes in _configs(results)]
    blocks.append(Paragraph(_EXPLANATION))
    configs = _in_order(results, table)
    drawn = table[table["config"].isin(configs[:_MOST_CONFIGS])]
    if len(configs) > _MOST_CONFIGS:
        shown = f"Sentences and charts are of {_MOST_CONFIGS} of the {len(configs)} configurations."
        blocks.append(Paragraph(shown))
    if drawn["config"].duplicated().any():
        if (known := drawn.dropna(subset="speedup"))["config"].duplicated().any():
            blocks.append(Chart("Speed-up", _speedup(known), known, is_small=True))
        blocks.append(_step_chart(drawn))
    columns = dict(list(_COLUMNS.items())[len(configs) == 1 :])
    place = {config: at for at, config in enumerate(configs)}
    table = table.assign(mfu=_mfu(results)).sort_values(
        "config", key=lambda names: names.map(place), kind="stable"
    )
    return [*blocks, grid(table, columns, most_rows=200)]


def _in_order(results: Results, table: pd.DataFrame) -> list[str]:
    """List the configurations. If not all can be shown, those of the first screen lead."""
    configs: list[str] = table["config"].unique().tolist()
    if len(configs) <= _MOST_CONFIGS:
        return configs
    first = (results.sized_config, results.advised_config)
    several = set(table["config"][table["config"].duplicated()])
    return sorted(configs, key=lambda config: (config not in first, config not in several))


def _mfu(results: Results) -> "pd.Series[float]":
    """Return a language model's FLOP utilisation at each size, over that size's mean step."""
    use = results.tables["utilisation"].dropna(subset=["mfu", "step_us"]).set_index("run")
    at_peak_us = use["mfu"] * use["step_us"]
    found = []
    for size in (size for series in results.campaign.series for size in series.sizes):
        own = at_peak_us.filter([run.name for run in size.profiled])
        found.append(own.mean() / size.step_us if size.tokens and len(own) else None)
    return pd.Series(found, results.tables["scaling"].index, float)


def overview(results: Results) -> Chart | None:
    """Chart the sizes of one configuration, or the configurations if each has only one."""
    table = results.tables["scaling"]
    if not len(table):
        return None
    if len(table) > 1 and table["config"].is_unique:
        rows, title = table.head(_MOST_CONFIGS), "The mean step of each configuration"
        title += f" ({len(rows)} of {len(table)})" if len(rows) < len(table) else ""
        labels = [f"{row['config']}, {size_of(row)}" for _, row in rows.iterrows()]
    else:
        rows = results.of_config("scaling", results.sized_config)
        title = results.with_config("The mean step", results.sized_config)
        labels = [size_of(row) for _, row in rows.iterrows()]
    labels = list(map(charts.by_its_ends, labels))
    figure = charts.plain_bars(labels, rows["step_us"], colours.INDIGO, "time per step (ms)")
    return Chart(title, figure, rows)


def sentences(results: Results) -> Iterator[str]:
    for prefix, sizes in _configs(results):
        yield prefix + growth(sizes)
        config, efficiency = sizes.iloc[-1][["config", "efficiency"]]
        if len(sizes) > 1 and pd.notna(efficiency):
            yield from losses.sentence(results.of_config("losses", config))
            if choice := recommendation(results.of_config("forecast", config), results.goal):
                yield " ".join([*doubts(results, config), choice])


def doubts(results: Results, config: str | None) -> list[str]:
    """Return a reason, if any, why the measured scaling may not be the job's own."""
    checks = results.tables["checks"]
    own = checks["run"].isin(results.of_config("runs", config)["run"])
    if (own & (checks["cause"] == "duplicate_data") & (checks["status"] == "found")).any():
        return ["Ranks train on the same samples, so added ranks gain less than this says."]
    return checks["reason"][own & (checks["cause"] == "poor_scaling")].dropna().tolist()[:1]


def growth(sizes: pd.DataFrame) -> str:
    """Say how a step changes from the smallest to the largest size of one configuration."""
    first, last = sizes.iloc[0], sizes.iloc[-1]
    if len(sizes) == 1:
        rate = last["samples_per_s"]
        speed = "" if pd.isna(rate) else f", which is {rounded(rate)} samples/s"
        speed += f"{', or' if speed else ', which is'} {_tokens(last)}" * bool(_tokens(last))
        step = with_interval(duration, *last[["step_us", "low_us", "high_us"]])
        why = f" {last['note']}" if pd.isna(rate) and pd.isna(last["ranks_per_sample"]) else ""
        return f"A step takes {step} on {size_of(last)}{speed}. Scaling needs a second size.{why}"
    nodes = sizes["nodes"].fillna(0)
    on_one = " on one node" if first["ranks"] > 1 and nodes.iloc[-1] > nodes.iloc[0] == 1 else ""
    ends = [size_of(first) + on_one, size_of(last)]
    batches = [first["samples_per_step"], last["samples_per_step"]]
    if last["mode"] not in ("weak", "strong") and pd.notna(batches).all():
        ends = [f"{end} with a batch of {n:,.0f}" for end, n in zip(ends, batches, strict=True)]
    change = (
        f"From {ends[0]} to {ends[1]}, a step goes from "
        f"{duration(first['step_us'])} to {duration(last['step_us'])}"
    )
    if pd.isna(last["efficiency"]):
        why = sizes["note"].dropna().iloc[-1]
        return f"{change}. There is no speed-up, and no size to recommend. {why}"
    sharing = last["ranks_per_sample"]
    shared = f" There, {sharing:g} ranks work on each sample." if sharing > 1 else ""
    shared += f" The larger size does {tokens}." if (tokens := _tokens(last)) else ""
    efficiency = with_interval(percent, *last[["efficiency", "efficiency_low", "efficiency_high"]])
    kind = f"a {last['mode']}-scaling" if last["mode"] in ("weak", "strong") else "an"
    return (
        f"{change}: {last['speedup']:.2f} times the throughput, "
        f"{kind} efficiency of {efficiency}.{shared}"
    )


def _tokens(size: "pd.Series[Any]") -> str:
    if pd.isna(rate := size["tokens_per_s"]):
        return ""
    each = f" ({rounded(size['tokens_per_s_per_gpu'])} for each rank)" * int(size["ranks"] > 1)
    return f"{rounded(rate)} tokens/s{each}"


def _configs(results: Results) -> list[tuple[str, pd.DataFrame]]:
    """Return, for each configuration, what a sentence on it starts with, and its rows."""
    table = results.tables["scaling"]
    # An inference sweep at one size has a sentence of its own.
    is_sweep = table["run"].isin(results.tables["inference"]["run"]) & (len(table) > 1)
    table = table[~is_sweep | table["config"].duplicated(keep=False)]
    configs = _in_order(results, table)
    return [
        (f"{config}: " if len(configs) > 1 else "", table[table["config"] == config])
        for config in configs[:_MOST_CONFIGS]
    ]


def _lines(table: pd.DataFrame, values: "pd.Series[float]") -> list[dict[str, Any]]:
    configs = table.groupby("config", sort=False)
    return [
        charts.line(
            charts.label(charts.by_its_ends(str(config))) if len(configs) > 1 else "measured",
            sizes["ranks"],
            values[sizes.index],
            colour,
        )
        | {"marker": {"size": 8}}
        for (config, sizes), colour in zip(configs, cycle(colours.SERIES))
    ]


def _rank_axis(table: pd.DataFrame, kind: str = "log") -> dict[str, Any]:
    """Label the sizes, from the largest down, as far as they stand apart."""
    ranks = sorted(set(table["ranks"].tolist()), reverse=True)
    place = math.log if kind == "log" else float
    least = (place(ranks[0]) - place(ranks[-1])) / _MOST_TICKS
    ticks = ranks[:1]
    for size in ranks[1:]:
        ticks += [size] if place(ticks[-1]) - place(size) >= least else []
    return charts.titled("ranks", type=kind, tickvals=ticks[::-1])


def _speedup(table: pd.DataFrame) -> dict[str, Any]:
    ranks = sorted(set(table["ranks"].tolist()))
    traces = _lines(table, table["speedup"])
    for base in set(table.groupby("config")["ranks"].min().tolist()):
        sizes = [size for size in ranks if size >= base]
        ideal = charts.guide_line("ideal", sizes, [size / base for size in sizes])
        traces.append(ideal | {"showlegend": base == ranks[0]})
    y = charts.titled("speed-up (times)", rangemode="tozero")
    return charts.figure(traces, _rank_axis(table, "linear"), y)


def _step_chart(table: pd.DataFrame) -> Chart:
    traces = _lines(table, table["step_us"] / 1000)
    for trace, (_, sizes) in zip(traces, table.groupby("config", sort=False), strict=True):
        trace["error_y"] = {
            "array": charts.numbers(sizes["high_us"] - sizes["step_us"], 1e-3),
            "arrayminus": charts.numbers(sizes["step_us"] - sizes["low_us"], 1e-3),
        }
    y = charts.titled("time per step (ms)", rangemode="tozero")
    figure = charts.figure(traces, _rank_axis(table), y, showlegend=True)
    title = "Step time, with its 95% interval" if table["low_us"].notna().any() else "Step time"
    return Chart(title, figure, table, is_small=True)
