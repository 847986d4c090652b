"""Scaling, the size to ask for and its cost, as an application for computing time needs them."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.model.series import Series
from rankscope._analysis.report.page import Block, Column, Paragraph, Picture, grid
from rankscope._analysis.report.recommendation import size_of
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import scaling
from rankscope._analysis.report.speedup_plot import speedup_plot
from rankscope._analysis.scaling.forecast.choice import Goal, is_comparable
from rankscope._base.wording import counted, duration, listed, percent, rounded

FOLDER, TEXT, PLOT, DATA = "proposal", "proposal.md", "scaling.svg", "scaling.csv"

_COLUMNS: dict[str, Column] = {
    "nodes": ("Nodes", "{:,}".format),
    "ranks": ("Ranks", "{:,}".format),
    "basis": ("Basis", str),
    "step_us": ("Step", duration),
    "interval": ("80% interval", str),
    "samples_per_s": ("Samples/s", rounded),
    "speedup": ("Speed-up", "{:.2f}".format),
    "ideal_speedup": ("Ideal", rounded),
    "efficiency": ("Efficiency", percent),
    "hours": ("Hours", rounded),
    "node_hours": ("Node-hours", rounded),
}
_MODES = {
    "weak": "Each replica of the model keeps its batch (weak scaling).",
    "strong": "The whole batch stays the same (strong scaling).",
}
_HOW_TO_USE = (
    f"The folder `{FOLDER}` beside this page holds the following as Markdown, with its plot as SVG "
    "and its table as CSV."
)
_HOW_TO_ADD_HOURS = (
    " For the node-hours of a whole training, give `rankscope report` its `--steps`, `--samples` "
    "or `--tokens`."
)


def draw(results: Results) -> list[Block]:
    if (rows := sizes(results)) is None:
        return []
    how = _HOW_TO_USE + ("" if rows["hours"].notna().any() else _HOW_TO_ADD_HOURS)
    how += f" It is about {results.sized_config}." * results.has_configs
    return [Paragraph(how), *blocks(results, rows)]


def sizes(results: Results) -> pd.DataFrame | None:
    return with_ideal(results.of_config("forecast", results.sized_config))


def with_ideal(rows: pd.DataFrame) -> pd.DataFrame | None:
    """Return the sizes of a forecast that can be plotted, if there are two with a speed-up."""
    known = rows[rows["speedup"].notna() & rows["note"].isna()]
    if len(known) < 2 or not is_comparable(rows):
        return None
    ideal = known["speedup"] / known["efficiency"]
    return known.assign(ideal_speedup=ideal).drop(columns=["run", "note", "check_error"])


def blocks(results: Results, rows: pd.DataFrame) -> list[Block]:
    (series,) = (one for one in results.campaign.series if one.config == results.sized_config)
    ahead = rows[rows["basis"] == "forecast"]
    intervals = (
        ahead["low_us"].map(duration).astype(object)
        + " to "
        + ahead["high_us"].map(duration).astype(object)
    )
    texts = (_method(results, series, rows), _request(rows, results.goal))
    return [
        *(Paragraph(" ".join(sentences)) for sentences in texts),
        Picture("Speed-up against the ideal", speedup_plot(rows), PLOT),
        grid(rows.assign(interval=intervals), _COLUMNS, most_rows=len(rows)),
    ]


def _method(results: Results, series: Series, rows: pd.DataFrame) -> Iterator[str]:
    measured = rows[rows["basis"] == "measured"]
    ranks = results.tables["ranks"]
    own = ranks[ranks["run"].isin([run.name for size in series.sizes for run in size.runs])]
    devices = listed(list(own["device_name"].dropna().unique()))
    yield (
        f"We measured the time of a training step at {counted(len(measured), 'size')}, from "
        f"{size_of(measured.iloc[0])} to {size_of(measured.iloc[-1])}"
        + (f" ({devices})." if devices else ".")
    )
    yield _MODES.get(series.mode or "", "The batch differs between the sizes.")
    yield f"Speed-up is throughput against that of {size_of(rows.iloc[0])}."
    if len(measured) < len(rows):
        yield (
            "The sizes marked as a forecast were not run: rankscope predicts them from the "
            "measured ones, with an interval that is meant to hold four of five real runs."
        )
        if results.of_config("forecast", series.config)["check_error"].isna().all():
            yield "Too few sizes were run to test that forecast on one of them."
    yield from scaling.doubts(results, series.config)


def _request(rows: pd.DataFrame, goal: Goal) -> Iterator[str]:
    if not rows["recommended"].any():
        yield "None of these sizes meets the limits that were set for the training."
        return
    best = rows[rows["recommended"]].iloc[0]
    kind = "was measured at" if best["basis"] == "measured" else "is forecast at"
    efficiency = f", where the scaling efficiency {kind} {percent(best['efficiency'])}"
    yield f"We ask for jobs of {size_of(best)}{efficiency if best.name != rows.index[0] else ''}."
    if pd.notna(best["hours"]):
        yield from _cost(best, goal)
    elif pd.notna(best["samples_per_s"]) and pd.notna(best["nodes"]):
        samples = 3600 * best["samples_per_s"] / best["nodes"]
        yield f"A node-hour of training steps covers {rounded(samples)} samples."


def _cost(best: "pd.Series[Any]", goal: Goal) -> Iterator[str]:
    lengths = {
        "tokens": goal.tokens,
        "samples": goal.samples,
        "steps of the smallest size": goal.steps,
    }
    length = next(f"{count:,.0f} {unit}" for unit, count in lengths.items() if count)
    units = {"hours": "hours", "node_hours": "node-hours", "gpu_hours": "GPU-hours"}
    costs = {unit: best[name] for name, unit in units.items() if pd.notna(best[name])}
    yield (
        f"The planned training of {length} takes "
        f"{listed([f'{rounded(amount)} {unit}' for unit, amount in costs.items()])}."
    )
    if best["basis"] == "forecast":
        unit = "node-hours" if "node-hours" in costs else "hours"
        low, high = (costs[unit] * best[end] / best["step_us"] for end in ("low_us", "high_us"))
        yield f"The 80% interval is {rounded(low)} to {rounded(high)} {unit}."
    yield f"This counts {best['hours_cover']}, and has no reserve for reruns."
