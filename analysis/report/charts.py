"""Plotly figures, as plain data."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import pandas as pd

from rankscope._base.wording import shortened

# The palette of Okabe and Ito, which stays distinct for colour-blind readers.
BLUE, RED, ORANGE, PINK, GREEN, SKY, GREY = (
    "#0072b2", "#d55e00", "#e69f00", "#cc79a7", "#009e73", "#56b4e9", "#9aa0a6",
)  # fmt: skip
SERIES = (BLUE, RED, GREEN, PINK, ORANGE, SKY)
PART_COLOURS = {
    "compute_us": BLUE,
    "wait_us": RED,
    "transfer_us": ORANGE,
    "copy_us": PINK,
    "input_us": GREEN,
    "host_us": GREY,
}

_MOST_LABELLED_BARS = 32


def label(text: str, widest: int = 40) -> str:
    """Plotly reads tags in labels, so users' text is escaped."""
    return escape(shortened(text, widest), quote=False)


def hover(text: str) -> str:
    return "<br>".join(label(text[at : at + 80], 80) for at in range(0, min(len(text), 640), 80))


def numbers(values: Iterable[Any], scale: float = 1) -> list[float | None]:
    return [None if pd.isna(value) else float(f"{value * scale:.6g}") for value in values]


def figure(
    traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> dict[str, Any]:
    axis = {"automargin": True, "gridcolor": "#e8eaed", "zerolinecolor": "#c4c8cd"}
    return {
        "data": traces,
        "layout": {
            "height": 320,
            "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
            "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#202124"},
            "legend": {
                "orientation": "h",
                "x": 0,
                "y": 1.02,
                "yanchor": "bottom",
                "traceorder": "normal",
            },
            "xaxis": axis | x,
            "yaxis": axis | y,
            **layout,
        },
    }


def titled(text: str, **axis: Any) -> dict[str, Any]:
    return {"title": {"text": text, "standoff": 8}, **axis}


def bars(labels: Sequence[str], traces: list[dict[str, Any]], unit: str) -> dict[str, Any]:
    """Stacked horizontal bars, the first on top. Labels may repeat."""
    rows = list(range(len(labels)))
    shared = {"type": "bar", "orientation": "h", "y": rows}
    names = {
        "tickvals": rows,
        "ticktext": [label(text) + " " for text in labels],
        "autorange": "reversed",
        "showgrid": False,
        "zeroline": False,
    }
    return figure(
        [shared | trace for trace in traces],
        titled(unit),
        names,
        barmode="stack",
        showlegend=True,
        height=110 + 26 * len(labels),
    )


def step_parts(means: pd.DataFrame, labels: Sequence[str]) -> dict[str, Any]:
    """One bar for each row of `means`. Many ranks stand side by side instead, by their index."""
    traces = [
        {
            "name": part.removesuffix("_us"),
            "x": numbers(means[part], 1e-3),
            "marker": {"color": colour},
            "hovertemplate": "%{x:.4g} ms",
        }
        for part, colour in PART_COLOURS.items()
        if means[part].any()
    ]
    unit = "time per profiled step (ms)"
    if len(means) <= _MOST_LABELLED_BARS or not pd.api.types.is_integer_dtype(means.index):
        return bars(labels, traces, unit)
    upright = {"type": "bar", "x": means.index.tolist(), "hovertemplate": "rank %{x}: %{y:.4g} ms"}
    traces = [trace | upright | {"y": trace["x"]} for trace in traces]
    return figure(traces, titled("rank"), titled(unit), barmode="stack", bargap=0)
