"""One rank's hotspots as an icicle: each function below its caller, as wide as its cost."""

import re
from collections import defaultdict
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from rankscope._analysis.kernels.drilldown.call_tree import MOST_FRAMES, Frame
from rankscope._analysis.report import charts
from rankscope._analysis.report.page import Chart
from rankscope._base.wording import duration, percent, rounded
from rankscope._pipeline.store.handover import Hotspots
from rankscope._pipeline.store.schema import NONE

_PALE = ("#a8d3ee", "#f6cf85", "#93d9c3", "#e8bdd5", "#f2b08a", "#c3c6f0")
_ESTIMATE = "#e3e5e8"
_MOST_LEVELS_SHOWN = 24
_LEVEL_PIXELS = 24
_LEAST_SHARE = 0.003
_CHARACTERS_ACROSS = 125
_SHORTEST_LABEL = 10
_BUILT_IN = re.compile(r"<built-in method (.*)>|<method '(\w+)' of '(?:.*\.)?(\w+)' objects>")
_PREFIXES = (("G", 1e9), ("M", 1e6), ("k", 1e3))

_Box = tuple[str, str, int, float, str]
"""A name, a remark, the parent's place, the cost and a colour."""


def cost_text(cost: float, unit: str) -> str:
    if unit == "s":
        return duration(cost * 1e6) if cost else "0 s"
    prefix, size = next(((f" {p}", size) for p, size in _PREFIXES if cost >= size), ("", 1))
    return f"{rounded(cost / size)}{prefix} {unit.removesuffix('s') if cost == 1 else unit}"


def plain_name(function: str) -> str:
    """Simplify a name: cProfile's `<method 'add' of 'set' objects>` becomes `set.add`."""
    found = _BUILT_IN.fullmatch(function)
    return (found[1] or f"{found[3]}.{found[2]}") if found else function.removeprefix("void ")


def file_name(path: str) -> str:
    return PureWindowsPath(path).name or path


def by_caller(title: str, hotspots: Hotspots, frames: list[Frame]) -> Chart:
    """Chart a call tree, with one colour for each module or, failing that, for each file."""
    functions, boxes = hotspots.functions, []
    colours: dict[str, str] = {}
    for frame in frames:
        place = file_name(
            functions["module"][frame.function] or functions["file"][frame.function] or ""
        )
        colour = colours.setdefault(place, _PALE[len(colours) % len(_PALE)])
        if frame.is_estimate:
            place, colour = f"{place} (estimated)".strip(), _ESTIMATE
        name = functions["function"][frame.function]
        boxes.append((name, place, frame.parent, frame.cost, colour))
    return _icicle(title, boxes, hotspots)


def by_module(title: str, hotspots: Hotspots) -> Chart:
    functions, costs = hotspots.functions, hotspots.functions["self_cost"]
    modules = defaultdict(list)
    for row in np.argsort(-costs, kind="stable").tolist():
        modules[functions["module"][row] or "unknown module"].append(row)
    boxes: list[_Box] = []
    least = _LEAST_SHARE * costs.sum()
    for number, (module, rows) in enumerate(modules.items()):
        colour, parent = _PALE[number % len(_PALE)], len(boxes)
        if costs[rows].sum() > least:
            boxes.append((file_name(module), "", NONE, float(costs[rows].sum()), colour))
            shown = (row for row in rows if costs[row] > least)
            boxes += [(functions["function"][row], "", parent, costs[row], colour) for row in shown]
    return _icicle(title, boxes[:MOST_FRAMES], hotspots)


def _icicle(title: str, boxes: list[_Box], hotspots: Hotspots) -> Chart:
    top = sum(cost for _, _, parent, cost, _ in boxes if parent == NONE)
    total, unit = max(top, hotspots.profile.total or 0), hotspots.profile.unit
    boxes = [("all", "", NONE, total, "#d5d8dc"), *((*b[:2], b[2] + 1, *b[3:]) for b in boxes)]
    names, remarks, parents, costs, colours = zip(*boxes, strict=True)
    # Plotly draws nothing if rounding lifts the parts above a stated whole, so it gets the rest.
    rest, depths = list(costs), [1]
    for parent, cost in zip(parents[1:], costs[1:], strict=True):
        rest[parent] -= cost
        depths.append(depths[parent] + 1)
    levels = min(max(depths), _MOST_LEVELS_SHOWN)
    trace = {
        "type": "icicle",
        "ids": [str(at) for at in range(len(boxes))],
        "parents": ["", *map(str, parents[1:])],
        # Plotly hides a label that is wider than its box.
        "labels": [
            charts.label(plain_name(n), max(_SHORTEST_LABEL, int(_CHARACTERS_ACROSS * c / total)))
            for n, c in zip(names, costs, strict=True)
        ],
        "values": charts.numbers(np.maximum(rest, 0)),
        "branchvalues": "remainder",
        "hovertext": [
            f"{charts.hover(name)}<br>{charts.label(remark, 80)}{'<br>' * bool(remark)}"
            f"{charts.label(cost_text(cost, unit))}, {percent(cost / total)}"
            for name, remark, cost in zip(names, remarks, costs, strict=True)
        ],
        "hoverinfo": "text",
        "marker": {"colors": colours, "line": {"width": 1, "color": "#fff"}},
        "tiling": {"orientation": "v"},
        "leaf": {"opacity": 1},
        "textposition": "middle left",
        "textfont": {"size": 12, "color": "#202124"},
        "maxdepth": levels,
    }
    figure = charts.figure(
        [trace],
        {},
        {},
        height=40 + _LEVEL_PIXELS * max(levels, 4),
        margin={"l": 0, "r": 0, "t": 28, "b": 4},
        uniformtext={"minsize": 9, "mode": "hide"},
    )
    rows = {"function": names, "remark": remarks, "parent": [None, *parents[1:]], "cost": costs}
    data = pd.DataFrame(rows).astype({"parent": "Int64"}).assign(unit=unit)
    return Chart(title, figure, data.reset_index(names="box"))
