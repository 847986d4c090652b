"""A configuration's forecast in words, for the report and the terminal."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.scaling.forecast.choice import (
    Goal,
    is_comparable,
    shortfalls,
    undecided,
)
from rankscope._base.wording import counted, percent, rounded


def size_of(row: "pd.Series[float]") -> str:
    nodes = row["nodes"]
    on_nodes = f" on {nodes:,} nodes" if not pd.isna(nodes) and nodes > 1 else ""
    return counted(int(row["ranks"]), "rank") + on_nodes


def recommendation(table: pd.DataFrame, goal: Goal, in_brief: bool = False) -> str | None:
    """Say which size to ask for, or return None if there is no choice to make.

    `in_brief` leaves out the next larger size.
    """
    known = table[table["speedup"].notna()]
    if len(known) < 2 or not is_comparable(table):
        return None
    if not known["recommended"].any():
        return _nothing_fits(known, goal)
    best = known[known["recommended"]].iloc[0]
    limits = [
        *([f"keeps {percent(goal.floor)} efficiency"] if goal.floor else []),
        *([f"ends within {rounded(goal.deadline_h)} hours"] if goal.deadline_h else []),
        *([f"stays within {rounded(goal.budget_node_h)} node-hours"] if goal.budget_node_h else []),
    ]
    which = "measured" if (known["basis"] == "measured").all() else "considered"
    merit = "cheapest" if goal.deadline_h else "fastest"
    on_one = " on one node" if in_brief and pd.notna(best["nodes"]) and best["nodes"] == 1 else ""
    text = f"Ask for {size_of(best)}{on_one}: the {merit} size {which}"
    text += f" that {' and '.join(limits)}" if limits else ""
    if best["ranks"] > known["ranks"].min():
        text += f" ({_efficiency(best)})"
    text += "."
    if pd.notna(best["hours"]):
        cost = f" and {rounded(best['node_hours'])} node-hours" * pd.notna(best["node_hours"])
        text += f" It takes {rounded(best['hours'])} hours{cost}, for {best['hours_cover']}."
    if len(larger := known[known["ranks"] > best["ranks"]]) and not in_brief:
        step_up = larger.iloc[0]
        faster = step_up["speedup"] / best["speedup"]
        text += (
            f" With {size_of(step_up)} it is {faster:.2f} times as fast ({_efficiency(step_up)})."
        )
        text += f" {step_up['note']}" if step_up["note"] else ""
    return text


def left_open(table: pd.DataFrame, unfinished_ranks: "pd.Series[int]") -> Iterator[str]:
    """Yield the caveats that go with the brief recommendation."""
    known = table[table["speedup"].notna()]
    for _, best in known[known["recommended"]].iterrows():
        larger = known[known["ranks"] > best["ranks"]]
        if best["basis"] == "forecast":
            yield "That size was not run: try it before a long job."
        elif not len(larger) and (unfinished_ranks > best["ranks"]).any():
            yield "No larger run completed, so nothing is known of their speed."
        elif not len(larger):
            yield "Nothing is known of larger sizes, which may pay too."
        elif note := larger["note"].iloc[0]:
            yield f"Not recommended: {size_of(larger.iloc[0])}. {note}"
        elif best["ranks"] == known["ranks"].min() > 1:
            yield "Efficiency is counted from that size, so fewer ranks may cost less still."


def _efficiency(row: "pd.Series[Any]") -> str:
    text = f"{row['basis']}: {percent(row['efficiency'])} efficiency"
    if row["basis"] == "measured":
        return text
    return f"{text}, perhaps only {percent(row['efficiency'] * row['step_us'] / row['high_us'])}"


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
