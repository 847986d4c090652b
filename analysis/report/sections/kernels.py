"""The costliest kernels or operators, by family and by name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from rankscope._analysis.kernels.hardware.families import MATRIX_FAMILIES
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Grid, Paragraph, grid, leads
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.steps import shares_of_a_gpu
from rankscope._base.wording import duration, percent, rounded, shortened, spaced

_FOLDERS = re.compile(r"\([^(]*/")
_COLUMNS: dict[str, Column] = {
    "name": ("Name", lambda name: short_name(name)),
    "calls": ("Calls", "{:,}".format),
    "total_us": ("Total", duration),
    "compute_share": ("Of compute", percent),
    "what": ("Family; main operator and phase", str),
    "caller": ("Mostly called from", lambda caller: _FOLDERS.sub("(", caller)),
    "reached": ("Its operator's roofline", str),
}
_DEVICE_COLUMNS: dict[str, Column] = {
    "rank": ("Rank", str),
    "device": ("GPU", str),
    "span_us": ("First to last work", duration),
    "compute_us": ("Compute", duration),
    "comm_us": ("Communication", duration),
    "exposed_comm_us": ("of which not hidden", duration),
    "exposed_memory_us": ("Copies not hidden", duration),
    "idle_us": ("Idle", duration),
}
_ON_GPU = (
    "Time on the GPU, over the whole trace. Totals are summed over ranks. A communication kernel "
    "also runs while it waits."
)
_ON_CPU = (
    "No GPU work was recorded, so these are operators, each without the operators that it called. "
    "Totals are summed over ranks. Framework time includes waiting for other threads."
)
_COLOURS = {
    "compute": colours.PARTS["compute"],
    "communication": colours.PARTS["transfer"],
    "memory": colours.PARTS["copy"],
}
_PHASE_COLOURS = {
    "input": colours.PARTS["input"],
    "forward": colours.INDIGO,
    "backward": colours.CYAN,
    "optimizer": colours.OLIVE,
    "other": colours.PALE,
}
_MOST_BARS, _MOST_ROWS = 10, 15
NAMESPACES = re.compile(r"^void |(at::native::|at::|c10::|\(anonymous namespace\)::)+")


def draw(results: Results) -> list[Block]:
    return results.per_run(_of_run, "kernels")


def sentences(results: Results, run: str) -> Iterator[str]:
    table = results.of_run("kernels", run)
    for _, top in table[table["compute_share"] > 0].head(1).iterrows():
        noun = "kernel" if len(results.of_run("device_time", run)) else "operator"
        name, share = shortened(short_name(top["name"]), 60), percent(top["compute_share"])
        noun += "" if top["name"] == table["name"].iloc[0] else " that computes"
        yield f"the costliest {noun} is {name}, with {share} of compute time."


def _of_run(results: Results, run: str) -> list[Block]:
    table, devices = results.of_run("kernels", run), results.of_run("device_time", run)
    families = results.of_run("families", run)
    blocks: list[Block] = [
        *leads(sentences(results, run)),
        Paragraph(_ON_GPU if len(devices) else _ON_CPU),
        *_by_family(families),
        Chart("By name", _top(table.head(_MOST_BARS)), table.head(_MOST_BARS)),
        _listed(results, run, _described(table, families)),
    ]
    if devices["span_us"].sum() > 0 and not len(results.of_run("steps", run)):
        blocks.append(shares_of_a_gpu(devices))
    if len(devices):
        hidden = Paragraph(
            "Each GPU over the whole trace. Work is hidden while the GPU also computes."
        )
        blocks += [hidden, grid(devices, _DEVICE_COLUMNS, _MOST_ROWS)]
    return blocks


def listed_names(results: Results, run: str) -> list[str]:
    return results.of_run("kernels", run)["name"].head(_MOST_ROWS).tolist()


def short_name(kernel: str) -> str:
    return NAMESPACES.sub("", kernel)


def in_words(op: str) -> str:
    """Write an operator's name with spaces, at which a narrow column can break it."""
    return spaced(op.removeprefix("aten::")).strip()


def _described(table: pd.DataFrame, families: pd.DataFrame) -> pd.DataFrame:
    """Add the column `what`: each kernel's family, and its main operator and phase."""
    # `families` has the longest first, so a kernel's first row names its main operator.
    tied = families[families["op"].notna() & (families["op"] != families["name"])]
    main = tied.drop_duplicates("name").set_index("name")
    family = table["family"].fillna(table["kind"].where(table["kind"] != "compute"))
    on_tensor_cores = table["tensor_cores"].fillna(False).astype(bool)
    ops = {
        name: in_words(op) + ("" if phase in op or phase == "other" else f", {phase}")
        for name, op, phase in main[["op", "phase"]].itertuples()
    }
    family = family.mask(on_tensor_cores, family.fillna("unknown") + " on Tensor Cores")
    what = [
        "; ".join(filter(None, (own, ops.get(name)))) or None
        for name, own in zip(table["name"], family.fillna(""), strict=True)
    ]
    return table.assign(what=pd.Series(what, table.index, dtype=object))


def rooflines(results: Results, run: str) -> pd.DataFrame:
    """Return the row of `roofline` for each listed kernel that has one, by the kernel's name."""
    listed = results.of_run("kernels", run)[["name"]].head(_MOST_ROWS)
    origins = listed.merge(results.of_run("kernel_origins", run)[["name", "op", "shapes"]])
    operators = results.of_run("roofline", run).rename_axis("row").reset_index()
    return origins.dropna().merge(operators).drop_duplicates("name").set_index("name")


def rate(row: Mapping[Any, Any]) -> str | None:
    """Give an operator's rate of FLOPs or of bytes, whichever bounds it or is likely to."""
    if pd.isna(row["gb_s"]):
        return None
    if row["bound"] == "compute" or (not row["bound"] and row["family"] in MATRIX_FAMILIES):
        return flop_rate(row["tflop_s"])
    return f"{rounded(row['gb_s'])} GB/s"


def flop_rate(tflop_s: float) -> str:
    return f"{rounded(tflop_s)} TFLOP/s" if tflop_s >= 1 else f"{rounded(tflop_s * 1000)} GFLOP/s"


def roofline_anchor(row: object) -> str:
    return f"roofline-{row}"


def _listed(results: Results, run: str, table: pd.DataFrame) -> Grid:
    """List the kernels, each with its caller and a link to its main operator on the roofline."""
    origins, operators = (
        results.of_run("kernel_origins", run).set_index("name"),
        rooflines(results, run),
    )
    reached = {
        name: rate(row)
        if pd.isna(row["share_of_bound"])
        else f"{percent(row['share_of_bound'])} of bound"
        for name, row in operators.to_dict("index").items()
    }
    names, callers = table["name"], origins["place"].fillna(origins["module"])
    links = {name: f"#{roofline_anchor(row)}" for name, row in operators["row"].items()}
    table = table.assign(caller=names.map(callers), reached=names.map(reached))
    listed, targets = grid(table, _COLUMNS, _MOST_ROWS), [links.get(name, "") for name in names]
    last = len(listed.headings) - 1
    return replace(listed, cell_links={last: targets}) if any(reached.values()) else listed


def _by_family(families: pd.DataFrame) -> list[Block]:
    if families["family"].isna().all():
        return []
    times_us = families.fillna({"family": "unknown"}).pivot_table(
        "total_us", index="family", columns="phase", aggfunc="sum"
    )
    times_us = times_us.loc[times_us.sum(axis=1).sort_values(ascending=False).index]
    ranks = families["ranks"].iloc[0]
    times_us /= ranks
    traces = [
        charts.time_bar("no known phase" if phase == "other" else phase, times_us[phase], colour)
        for phase, colour in _PHASE_COLOURS.items()
        if phase in times_us
    ]
    unit = "time on a rank (ms)" + (f", mean of {ranks} ranks" if ranks > 1 else "")
    figure = charts.bars(list(times_us.index), traces, unit)
    return [Chart("By family and phase", figure, times_us.add_suffix("_us").reset_index())]


def _top(table: pd.DataFrame) -> dict[str, Any]:
    traces = [
        {
            "name": kind,
            "x": charts.numbers(table["total_us"].where(table["kind"] == kind), 1e-3),
            "marker": {"color": _COLOURS.get(kind, colours.PARTS["host"])},
            "customdata": list(map(charts.hover, table["name"])),
            "hovertemplate": "%{customdata}<br>%{x:.4g} ms<extra></extra>",
        }
        for kind in table["kind"].unique()
    ]
    return charts.bars(list(map(short_name, table["name"])), traces, "total time (ms)")
