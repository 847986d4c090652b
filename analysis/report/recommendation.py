"""A configuration's forecast in words, for the report and the terminal."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.scaling.efficiency import as_charged
from rankscope._analysis.scaling.forecast.choice import (
    Goal,
    is_comparable,
    shortfalls,
    undecided,
)
from rankscope._base.wording import counted, interval, listed, percent, rounded, spaced


def size_of(row: "pd.Series[float]") -> str:
    nodes = row["nodes"]
    on_nodes = f" on {nodes:,} nodes" if not pd.isna(nodes) and nodes > 1 else ""
    return counted(int(row["ranks"]), "rank") + on_nodes


def recommendation(table: pd.DataFrame, goal: Goal, in_brief: bool = False) -> str | None:
    """Say which size to ask for, or return None if there is no choice to make.

    `in_brief` leaves out the next larger size, and what the sentence on growth says.
    """
    known = table[table["speedup"].notna()]
    if len(known) < 2 or not is_comparable(table):
        return None
    if not known["recommended"].any():
        return _nothing_fits(known, goal)
    best = known[known["recommended"]].iloc[0]
    by_nodes = known["node_efficiency"].notna().any()
    limits = [
        *(
            [f"keeps {percent(goal.floor)} efficiency{' per node' * int(by_nodes)}"]
            * bool(goal.floor)
        ),
        *([f"ends within {rounded(goal.deadline_h)} hours"] if goal.deadline_h else []),
        *([f"stays within {rounded(goal.budget_node_h)} node-hours"] if goal.budget_node_h else []),
    ]
    which = "measured" if (known["basis"] == "measured").all() else "considered"
    merit = "cheapest" if goal.deadline_h else "fastest"
    on_one = " on one node" if in_brief and pd.notna(best["nodes"]) and best["nodes"] == 1 else ""
    text = f"Ask for {size_of(best)}{on_one}: the {merit} size {which}"
    text += f" that {' and '.join(limits)}" if limits else ""
    is_base = best["ranks"] == known["ranks"].min() or _is_the_fewest_nodes(known, best)
    if not is_base and not (in_brief and _is_told_as_growth(known, best)):
        text += f" ({_efficiency(known, best)})"
    text += ", since whole nodes are charged." if by_nodes else "."
    text += _cost(known, best)
    if len(larger := known[known["ranks"] > best["ranks"]]) and not in_brief:
        step_up = larger.iloc[0]
        faster = step_up["speedup"] / best["speedup"]
        text += f" With {size_of(step_up)} it is {faster:.2f} times as fast"
        text += f" ({_efficiency(known, step_up)})."
        text += f" {step_up['note']}" if step_up["note"] else ""
    return text


def _cost(known: pd.DataFrame, best: "pd.Series[Any]") -> str:
    if pd.notna(best["hours"]):
        cost = f" and {rounded(best['node_hours'])} node-hours" * pd.notna(best["node_hours"])
        return f" It takes {rounded(best['hours'])} hours{cost}, for {best['hours_cover']}."
    if not has_cost(known) or best.name == known.index[0]:
        return ""
    return f" It costs {best['cost_ratio']:.2f} times the node-hours of {size_of(known.iloc[0])}."


def has_cost(table: pd.DataFrame) -> bool:
    """Tell whether node-hours are what the sizes cost. Parts of a shared node cost less."""
    is_filled_alike = (table["ranks"] / table["nodes"].astype(float)).nunique() == 1
    return bool(is_filled_alike or table["node_efficiency"].notna().any())


def not_measured(runs: pd.DataFrame, sizes: pd.DataFrame) -> Iterator[str]:
    """Name the sizes of which no run completed, given rows of `runs` and `scaling`."""
    short = runs[(runs["state"] != "completed") & ~runs["ranks"].isin(sizes["ranks"])]
    if len(short := short.dropna(subset="ranks").sort_values("ranks")):
        ranks = listed([f"{count:,}" for count in short["ranks"].unique()])
        causes = ", ".join(short["cause"].fillna(short["state"]).map(spaced).unique())
        noun = "rank" if ranks == "1" else "ranks"
        yield f"No run on {ranks} {noun} completed ({causes}), so the speed there is unknown."


def left_open(table: pd.DataFrame, goal: Goal, has_failures: bool) -> Iterator[str]:
    """Yield the caveats that go with the brief recommendation."""
    known = table[table["speedup"].notna()]
    yield from _within_the_noise(table, goal)
    for _, best in known[known["recommended"]].iterrows():
        larger = known[known["ranks"] > best["ranks"]]
        if best["basis"] == "forecast":
            yield "That size was not run: try it before a long job."
        elif has_failures:
            return
        elif not len(larger):
            yield "Nothing is known of larger sizes, which may pay too."
        elif note := larger["note"].iloc[0]:
            yield f"Not recommended: {size_of(larger.iloc[0])}. {note}"
        elif best["ranks"] == known["ranks"].min() > 1:
            yield "Efficiency is counted from that size, so fewer ranks may cost less still."


def _within_the_noise(table: pd.DataFrame, goal: Goal) -> Iterator[str]:
    """Name the measured size, if any, whose side of the floor another run could change."""
    if not len(best := table[table["recommended"]]):
        return
    charged = as_charged(table)
    straddles = (charged["efficiency_low"] < goal.floor) & (
        charged["efficiency_high"] >= goal.floor
    )
    rivals = table[straddles & (table["basis"] == "measured")]
    misses = (charged["efficiency"] < goal.floor)[rivals.index]
    if len(faster := rivals[misses & (rivals["speedup"] > best["speedup"].iloc[0])]):
        size = faster.iloc[0]
        figures = "" if _is_told_as_growth(table, size) else f" ({_efficiency(table, size)})"
        yield (
            f"With {size_of(size)} it misses the floor only within the noise{figures}: "
            "more `--repeats` would tell."
        )
    elif rivals["recommended"].any() and not _is_the_fewest_nodes(table, best.iloc[0]):
        yield "It meets the floor only within the noise: more `--repeats` would tell."


def _is_told_as_growth(table: pd.DataFrame, row: "pd.Series[Any]") -> bool:
    """Tell whether it is the largest measured size, whose efficiency has a sentence of its own."""
    is_last = row.name == table.index[table["basis"] == "measured"][-1]
    return bool(is_last and pd.isna(row["node_efficiency"]))


def _is_the_fewest_nodes(table: pd.DataFrame, row: "pd.Series[Any]") -> bool:
    """Tell whether whole nodes are charged, and no size has fewer."""
    return bool(pd.notna(row["node_efficiency"]) and row["nodes"] == table["nodes"].min())


def _efficiency(table: pd.DataFrame, row: "pd.Series[Any]") -> str:
    value, low, high = as_charged(table[table.index == row.name]).iloc[0]
    ends = interval(percent, low, high)
    return f"{row['basis']}: {percent(value)} efficiency" + (f", from {ends}" if ends else "")


def _nothing_fits(known: pd.DataFrame, goal: Goal) -> str:
    broken = shortfalls(known, goal)
    text = (
        f"No size that is known to run meets the {' and the '.join(broken.columns[broken.any()])}"
    )
    if known["node_hours"].isna().all():
        return f"{text}."
    fastest, cheapest = (known.nsmallest(1, name).iloc[0] for name in ("hours", "node_hours"))
    return (
        f"{text}, with room for its interval. The fastest is {size_of(fastest)}, with "
        f"{rounded(fastest['hours'])} hours; the cheapest is {size_of(cheapest)}, with "
        f"{rounded(cheapest['node_hours'])} node-hours."
    )


def reliability(table: pd.DataFrame, goal: Goal) -> Iterator[str]:
    """Say how far the forecast can be trusted, and why some sizes have none."""
    yield from _within_the_noise(table, goal)
    for note, rows in table.groupby("note", sort=False):
        sizes = ", ".join(f"{ranks:,}" for ranks in rows["ranks"])
        lead = "No forecast for" if rows["step_us"].isna().all() else "Not recommended:"
        yield f"{lead} {sizes} ranks. {note}"
    predicted = table[table["basis"] == "forecast"]
    if not len(predicted):
        return
    largest = table[table["basis"] == "measured"].iloc[-1]
    if pd.isna(error := largest["check_error"]):
        yield (
            "The forecast is unchecked: too few sizes were run to try it on the largest. "
            "One more size would test it."
        )
    else:
        off = f"{percent(abs(error))} too {'long' if error > 0 else 'short'}"
        yield (
            f"Forecast from the smaller runs alone, the step on {size_of(largest)} comes out "
            f"{off if abs(error) >= 0.001 else 'right to 0.1%'}."
        )
    if (open_size := undecided(table, goal)) is not None:
        yield (
            f"The runs cannot tell whether {size_of(open_size)} would meet the "
            f"{'limits' if goal.deadline_h or goal.budget_node_h else 'efficiency floor'}, since "
            "the interval reaches to either side. One run of that size would tell."
        )
