"""Operators against the hardware's limits, and launches that leave part of the GPU empty."""

from collections.abc import Iterator
from dataclasses import replace
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.kernels.hardware.families import MATRIX_FAMILIES
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, grid, section
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.kernels import (
    flop_rate,
    in_words,
    rate,
    roofline_anchor,
    rooflines,
    short_name,
)
from rankscope._base.wording import byte_size, counted, duration, percent
from rankscope._pipeline.store.schema import Array

_COLUMNS: dict[str, Column] = {
    "op": ("Operator", in_words),
    "shapes": ("Input shapes", lambda shapes: _compact(shapes)),
    "total_us": ("Total", duration),
    "rate": ("Rate", str),
    "bound": ("Bound", str),
    "share_of_bound": ("Reached", percent),
    "headroom_us": ("Above bound", duration),
}
_LAUNCH_COLUMNS: dict[str, Column] = {
    "launcher": ("Operator", str),
    "name": ("Kernel", short_name),
    "total_us": ("Total", duration),
    "at_stake_us": ("At stake", duration),
    "suggestion": ("Why, and the nearest better shape", str),
}
_COLOURS = {
    "gemm": colours.INDIGO,
    "convolution": colours.WINE,
    "attention": colours.OLIVE,
    "normalisation": colours.SAND,
    "elementwise": colours.CYAN,
    "other": colours.GUIDE,
}
_BASES = {
    "unprofiled": "an unprofiled step",
    "profiled": "a profiled step, which the profiler has slowed",
    "trace": "the whole trace",
}
_ROOFLINE = (
    "Each point is an operator with one shape. The roof, where the hardware's peaks are known, is "
    "the fastest that it could run: bound by memory on the slope, by arithmetic on the flat."
)
_MOST_POINTS = 300
_MOST_ROWS = 12
_WORTH_A_POINT = 0.01
_WORTH_SHOWING = 0.005


def draw(results: Results) -> list[Block]:
    return section("Hardware limits", results.per_run(_of_run))


def sentences(results: Results, run: str) -> Iterator[str]:
    for use in results.of_run("utilisation", run).dropna(subset="mfu").to_dict("records"):
        basis = "" if use["step_basis"] == "unprofiled" else f", over {_BASES[use['step_basis']]}"
        yield f"the model's matrix work uses {_of_peak(use)}{basis}."


def _of_peak(use: dict[Any, Any]) -> str:
    share = percent(use["mfu"]) if use["mfu"] >= 0.001 else "under 0.1%"
    return f"{share} of the {use['device'] or 'GPU'}'s peak"


def _compact(shapes: str) -> str:
    """Shorten a list of shapes, of which a foreach operator has hundreds."""
    return shorten(shapes[1:-1].replace(" ", "").replace("],", "] "), 120, placeholder=" …")


def _of_run(results: Results, run: str) -> list[Block]:
    operators, launches = results.of_run("roofline", run), results.of_run("launches", run)
    uses = results.of_run("utilisation", run).to_dict("records")
    if not uses or not (len(operators) or len(launches)):
        return []
    use = {name: None if pd.isna(value) else value for name, value in uses[0].items()}
    blocks: list[Block] = [Paragraph(" ".join([*_overview(use), *_headroom(operators, use)]))]
    if len(points := operators[(operators["tflop_s"] > 0) & (operators["flops_per_byte"] > 0)]):
        points = points[points["total_us"] >= _WORTH_A_POINT * points["total_us"].max()]
        points = points.head(_MOST_POINTS)
        blocks.append(Chart("Roofline", _chart(points, use["peak_gb_s"]), points, _ROOFLINE))
    if len(operators):
        # Every kernel that is listed above finds its operator here.
        is_listed = operators.index.isin(
            [*operators.index[:_MOST_ROWS], *rooflines(results, run)["row"]]
        )
        rates = pd.Series(
            list(map(rate, operators.to_dict("records"))), operators.index, dtype=object
        )
        ordered = operators.assign(rate=rates).iloc[np.argsort(~is_listed, kind="stable")]
        listed = grid(ordered, _COLUMNS, int(is_listed.sum()))
        anchors = list(map(roofline_anchor, ordered.index[: len(listed.rows)]))
        blocks += [replace(listed, anchors=anchors), *_caveats(operators, is_listed)]
    return blocks + _launches(launches, use["compute_us"] or 0)


def _overview(use: dict[Any, Any]) -> Iterator[str]:
    if use["tflop_s"] is not None:
        yield f"Matrix work runs at {flop_rate(use['tflop_s'])} on each device,"
        yield f"over {_BASES[use['step_basis']]}."
    if use["mfu"] is None:
        yield f"There is no model FLOP utilisation: {use['reason']}."
    else:
        yield f"That is {_of_peak(use)} for the types in use,"
        yield f"{flop_rate(use['peak_tflop_s'])} (model FLOP utilisation)."
    if use["recomputed_share"]:
        yield f"Recomputation, {percent(use['recomputed_share'])} of all FLOPs, is left out."
    if use["modelled_share"]:
        linked = percent(use["linked_share"])
        yield f"FLOPs and bytes are known for {percent(use['modelled_share'])} of the compute time"
        yield "in operators." if linked == "100%" else f"in operators, which is {linked} of all."
    if use["tensor_core_share"] is not None:
        unknown = use["tensor_core_unknown_share"]
        doubt = f"; for {percent(unknown)} the names cannot tell" if unknown >= 0.01 else ""
        yield f"Tensor Core kernels take {percent(use['tensor_core_share'])} of compute{doubt}."


def _headroom(operators: pd.DataFrame, use: dict[Any, Any]) -> Iterator[str]:
    bounded = operators.dropna(subset="share_of_bound")
    if len(bounded):
        share = bounded["headroom_us"].sum() / bounded["total_us"].sum()
        yield f"Where a bound is known, {percent(share)} of the time is above it:"
        yield "the most that faster kernels for the same operators could save."
        yield f"Peaks: {use['peak_source'].partition(':')[0]}."


def _caveats(operators: pd.DataFrame, is_listed: Array) -> list[Block]:
    costly = operators[operators["total_us"] >= _WORTH_A_POINT * operators["total_us"].max()]
    if not (pd.concat([costly, operators[is_listed]])["share_of_bound"] > 1).any():
        return []
    text = (
        "An operator reaches more than 100% when its data is still in a cache, which is faster "
        "than memory, or when it does less than its shapes suggest. The roofline table "
        "in report.json has a note on each."
    )
    return [Paragraph(text)]


def _chart(points: pd.DataFrame, peak_gb_s: float | None) -> dict[str, Any]:
    intensity = points["flops_per_byte"]
    family = points["family"].where(points["family"].isin(list(_COLOURS)), "other")
    diameter = 5 + 23 * np.sqrt(points["total_us"] / points["total_us"].max())
    roofs = _roofs(points)
    ridge = max(roofs.values(), default=0) * 1000 / peak_gb_s if peak_gb_s else 0
    left, right = min(intensity.min(), ridge or np.inf) / 2, max(intensity.max(), ridge) * 2
    traces = [
        _roof(f"{name} peak", tflop_s, peak_gb_s, (left, right), dash)
        for (name, tflop_s), dash in zip(roofs.items(), ("solid", "dash", "dot"), strict=False)
    ]
    if peak_gb_s and not roofs:
        traces.append(_roof("memory", right * peak_gb_s / 1000, peak_gb_s, (left, right), "solid"))
    for name, colour in _COLOURS.items():
        if len(own := points[family == name]):
            traces.append(
                {
                    "name": name,
                    "mode": "markers",
                    "x": charts.numbers(own["flops_per_byte"]),
                    "y": charts.numbers(own["tflop_s"]),
                    "marker": {"color": colour, "opacity": 0.65}
                    | {"size": charts.numbers(diameter[family == name])},
                    "customdata": list(map(_hover, own.to_dict("records"))),
                    "hovertemplate": "%{customdata}<extra></extra>",
                }
            )
    decades = {"type": "log", "dtick": 1, "exponentformat": "none"}
    across = charts.titled("FLOPs per byte (larger points take more time)", **decades)
    return charts.figure(
        traces, across, charts.titled("TFLOP/s", **decades), height=420, showlegend=True
    )


def _roofs(points: pd.DataFrame) -> dict[str, float]:
    """Return the peak TFLOP/s of each precision of the matrix work, the most used first."""
    rated = points.dropna(subset=["peak_tflop_s", "precision"])
    matrix = rated[rated["family"].isin(MATRIX_FAMILIES)]
    times_us = matrix.groupby(["precision", "peak_tflop_s"], as_index=False)[["total_us"]].sum()
    times_us = times_us.sort_values("total_us", ascending=False)
    return dict(zip(times_us["precision"], times_us["peak_tflop_s"], strict=True))


def _roof(
    name: str, tflop_s: float, gb_s: float | None, ends: tuple[float, float], dash: str
) -> dict[str, Any]:
    slope = gb_s / 1000 if gb_s else np.inf
    x = [ends[0], float(np.clip(tflop_s / slope, *ends)), ends[1]]
    roof = charts.guide_line(name, x, [min(tflop_s, at * slope) for at in x])
    return roof | {"line": roof["line"] | {"width": 1.5, "dash": dash}, "hoverinfo": "skip"}


def _hover(row: dict[Any, Any]) -> str:
    reached = "" if pd.isna(row["share_of_bound"]) else percent(row["share_of_bound"])
    lines = [
        f"{row['op']} {row['shapes']} {row['precision'] or ''}",
        f"{duration(row['total_us'])} in all; {byte_size(row['bytes'])} a call",
        reached and f"{reached} of the {row['bound']} bound",
        row["note"],
    ]
    return "<br>".join(charts.hover(line) for line in lines if line)


def _launches(launches: pd.DataFrame, compute_us: float) -> list[Block]:
    if not len(launches):
        return []
    flagged = launches[launches["problem"].notna()]
    stakes_us = flagged["at_stake_us"].fillna(flagged["total_us"])
    shown = flagged[stakes_us >= _WORTH_SHOWING * compute_us]
    if not len(shown):
        text = f"No launch shape puts as much as {_WORTH_SHOWING:.1%} of the compute time at stake."
        return [Paragraph(text)]
    text = (
        "These launches leave part of the GPU empty, or have dimensions that Tensor Cores load "
        "slowly. The time at stake is the most that a better shape could save. A library may "
        "choose another kernel for another shape, so measure the change."
    )
    rows = shown.to_dict("records")
    shown = shown.assign(
        launcher=pd.Series(list(map(_launcher, rows)), shown.index, object),
        suggestion=list(map(_diagnosis, rows)),
    )
    return [Paragraph(text), grid(shown, _LAUNCH_COLUMNS, _MOST_ROWS)]


def _launcher(row: dict[Any, Any]) -> str | None:
    """Name the operator, shapes and phase that tell one kernel's rows apart."""
    if pd.isna(row["op"]):
        return None
    shapes = "" if pd.isna(row["shapes"]) else f" {_compact(row['shapes'])}"
    phase = "" if row["phase"] == "other" else f", {row['phase']}"
    return f"{in_words(row['op'])}{shapes}{phase}"


def _diagnosis(row: dict[Any, Any]) -> str:
    if row["problem"] == "alignment":
        return f"Misaligned. {row['suggestion']}"
    if pd.isna(row["occupancy"]):  # As on an AMD GPU.
        return str(row["suggestion"])
    return (
        f"Occupancy {percent(row['occupancy'])}, limited by {in_words(row['limiter'])}; "
        f"{counted(row['waves'], 'wave')}, the last {percent(row['last_wave_share'])} full. "
        f"{row['suggestion']}"
    )
