"""Says in words how the step changed between two runs, and in which of its parts."""

from typing import Any

import pandas as pd

from rankscope._base.wording import capitalised, duration, printable, rounded

_PARTS = {
    "wait": "waiting for other ranks",
    "copy": "copying with no compute beside it",
    "input": "waiting for input",
    "host": "time on the host",
}
_MOST_PARTS, _LONGEST_NAME = 3, 60


def summary(rows: pd.DataFrame) -> str:
    """Sum up one pair's rows. The step's comes first, and each scope's largest change."""
    step = rows.iloc[0]
    before_us, after_us = step["before_us"], step["after_us"]
    text = (
        f"{step['run']}: {step['verdict']}, "
        f"from {duration(before_us)} to {duration(after_us)} a step"
    )
    if step["verdict"] != "unchanged" and before_us and after_us:
        ratio = rounded(max(before_us / after_us, after_us / before_us))
        text += f" ({ratio} times as {'fast' if after_us < before_us else 'long'})"
    moved = rows[(rows["scope"] == "part") & ~rows["verdict"].isin(("unchanged", "minor"))]
    parts = [_part(part, rows) for part in moved.to_dict("records")[:_MOST_PARTS]]
    if parts and step["name"] == "step":  # That one is timed without the profiler.
        parts[0] = f"Under the profiler, {parts[0][0].lower()}{parts[0][1:]}"
    return " ".join(f"{sentence}." for sentence in (text, *parts))


def _part(part: dict[Any, Any], rows: pd.DataFrame) -> str:
    name, change_us = part["name"], part["change_us"]
    text = (
        f"{capitalised(_PARTS.get(name, name))} went from "
        f"{duration(part['before_us'])} to {duration(part['after_us'])}"
    )
    scopes = {"compute": ("family", "kernel"), "transfer": ("collective",)}.get(name, ())
    causes = rows[rows["scope"].isin(scopes) & (rows["change_us"] / change_us > 0.5)]
    causes = causes[~causes["name"].str.match("copy$|Memcpy|Memset")]
    if len(causes):
        text += f", mostly in {printable(causes['name'].iloc[0][:_LONGEST_NAME])}"
    return text + (", which is within the noise" if part["verdict"] == "inconclusive" else "")
