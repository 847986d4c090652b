"""Draws speed-up against the ideal, as an SVG file that stands alone and prints in grey."""

import math

import pandas as pd

from rankscope._analysis.report import colours
from rankscope._analysis.report.markup import template

_LEAST_GAP = 0.06
"""Between two labels, as a share of their axis."""


def speedup_plot(rows: pd.DataFrame) -> str:
    """Plot rows of `forecast` that have an `ideal_speedup`. Both axes are logarithmic."""
    unit = "nodes" if rows["nodes"].notna().all() and rows["nodes"].is_unique else "ranks"
    counts = rows[unit].astype(float)
    low, high = (
        (rows["speedup"] * rows["step_us"] / rows[end]).where(rows["basis"] == "forecast")
        for end in ("high_us", "low_us")
    )
    shown = pd.concat([rows["speedup"], rows["ideal_speedup"], low, high])
    powers = range(math.floor(math.log2(shown.min()) + 1e-9), math.ceil(math.log2(shown.max())) + 1)
    levels = [2.0**power for power in powers]

    def x_of(count: float) -> float:
        return _share(count, counts.min(), counts.max())

    def y_of(speedup: float) -> float:
        return _share(speedup, levels[0], levels[-1])

    heights = {"y": rows["speedup"], "ideal": rows["ideal_speedup"], "low": low, "high": high}
    marks = (
        pd.DataFrame(heights)
        .map(y_of)
        .assign(
            x=counts.map(x_of),
            is_measured=rows["basis"] == "measured",
            is_chosen=rows["recommended"],
        )
    )
    return template("speedup.svg.j2").render(
        marks=marks.to_dict("records"),
        unit=unit,
        x_ticks=_apart([(x_of(count), f"{count:,.0f}") for count in counts]),
        y_ticks=_apart([(y_of(level), f"{level:,g}") for level in levels]),
        colours=colours,
    )


def _share(value: float, least: float, most: float) -> float:
    """Return a value's place along an axis, from 0 to 1."""
    return math.log(value / least) / math.log(most / least) if most > least else 0.5


def _apart(ticks: list[tuple[float, str]]) -> list[tuple[float, str]]:
    kept = ticks[:1]
    for tick in ticks[1:]:
        if tick[0] - kept[-1][0] >= _LEAST_GAP:
            kept.append(tick)
    return kept
