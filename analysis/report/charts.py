"""Builds Plotly figures as plain dictionaries, which needs no import of Plotly."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.report import colours
from rankscope._base.wording import shortened

_MOST_LABELLED_BARS, _MOST_UPRIGHT_BARS = 32, 128
_WIDEST_LABEL = 40
_STEP_PARTS = {f"{part}_us": (part, colour) for part, colour in colours.PARTS.items()}
_GPU_PARTS = {
    "compute_us": ("compute", colours.PARTS["compute"]),
    "exposed_comm_us": ("communication alone", colours.PARTS["transfer"]),
    "exposed_memory_us": ("copies alone", colours.PARTS["copy"]),
    "idle_us": ("idle", colours.PALE),
}


def label(text: str, widest: int = _WIDEST_LABEL) -> str:
    """Shorten and escape users' text, since Plotly reads tags in labels."""
    return escape(shortened(text, widest), quote=False)


def by_its_ends(text: str) -> str:
    """Shorten a label in its middle, since the names of runs differ at their ends."""
    return text if len(text) <= _WIDEST_LABEL else f"{text[:8]}…{text[9 - _WIDEST_LABEL :]}"


def hover(text: str) -> str:
    return "<br>".join(label(text[at : at + 80], 80) for at in range(0, min(len(text), 640), 80))


def numbers(values: Iterable[Any], scale: float = 1) -> list[float | None]:
    return [None if pd.isna(value) else float(f"{value * scale:.6g}") for value in values]


def figure(
    traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> dict[str, Any]:
    axis = {"automargin": True, "gridcolor": "#e8eaed", "zerolinecolor": "#c4c8cd"}
    axis["exponentformat"] = "SI"  # As in the tables. Plotly would write 6B for 6 G.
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
    return {"title": {"text": text, "standoff": 8, "font": {"size": 13}}, **axis}


def bars(labels: Sequence[str], traces: list[dict[str, Any]], unit: str) -> dict[str, Any]:
    """Return a figure of stacked horizontal bars, the first on top. Labels may repeat."""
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
        height=max(110 + 26 * len(labels), 150),
    )


def time_bar(name: str, times_us: Iterable[Any], colour: str | list[str]) -> dict[str, Any]:
    """Return a trace for `bars`, in milliseconds."""
    return {
        "name": name,
        "x": numbers(times_us, 1e-3),
        "marker": {"color": colour},
        "hovertemplate": "%{x:.4g} ms",
    }


def plain_bars(
    labels: Sequence[str], times_us: Iterable[Any], colour: str | list[str], unit: str
) -> dict[str, Any]:
    """Return a figure with one bar for each label, in milliseconds and without a legend."""
    return bars(labels, [time_bar("", times_us, colour) | {"showlegend": False}], unit)


def points(name: str, x: Iterable[Any], y: Iterable[Any], mode: str) -> dict[str, Any]:
    """Return a trace of points. Its `mode` is `markers`, `lines` or `lines+markers`."""
    return {"name": name, "x": numbers(x), "y": numbers(y), "mode": mode}


def line(name: str, x: Iterable[Any], y: Iterable[Any], colour: str) -> dict[str, Any]:
    """Return a trace of points joined by a line."""
    return points(name, x, y, "lines+markers") | {"line": {"color": colour}}


def guide_line(name: str, x: Iterable[Any], y: Iterable[Any]) -> dict[str, Any]:
    """Return a dashed trace to compare with, such as an ideal or a limit."""
    return points(name, x, y, "lines") | {"line": {"color": colours.GUIDE, "dash": "dash"}}


def step_parts(
    means: pd.DataFrame, labels: Sequence[str], unit: str = "time per profiled step (ms)"
) -> dict[str, Any]:
    """Return a figure of the parts of each row's step. Many ranks stand side by side."""
    if len(means) <= _MOST_LABELLED_BARS or not pd.api.types.is_integer_dtype(means.index):
        return bars(labels, _parts(means, _STEP_PARTS), unit)
    ranks = "rank"
    if len(means) > _MOST_UPRIGHT_BARS:
        order = (means["wait_us"] + means["transfer_us"]).sort_values(kind="stable").index
        means = means.loc[order[np.linspace(0, len(order) - 1, _MOST_UPRIGHT_BARS, dtype=int)]]
        ranks = "rank (a sample, in order of waiting)"
    upright = {
        "type": "bar",
        "x": list(map(str, means.index)),
        "hovertemplate": "rank %{x}: %{y:.4g} ms",
    }
    traces = [trace | upright | {"y": trace["x"]} for trace in _parts(means, _STEP_PARTS)]
    across = titled(ranks, type="category", nticks=12, tickangle=0)
    return figure(traces, across, titled(unit), barmode="stack", bargap=0)


def gpu_time(mean: pd.DataFrame) -> dict[str, Any]:
    return bars([""], _parts(mean, _GPU_PARTS), "time, mean for a GPU (ms)")


def _parts(means: pd.DataFrame, parts: dict[str, tuple[str, str]]) -> list[dict[str, Any]]:
    return [
        time_bar(name, means[column], colour)
        for column, (name, colour) in parts.items()
        if means[column].any()
    ]
