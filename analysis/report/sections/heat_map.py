"""Heat maps of every rank in every step. A pooled cell shows its worst, so that none is hidden."""

from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.replay.step_view import busy_us
from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, section
from rankscope._analysis.report.results import Results

_EXPLANATION = (
    "Ranks wait for one another, so their whole steps differ little. Without wait and transfer, "
    "a rank that holds up the others shows as a dark column. A dark row is a slow step."
)
_MOST_COLUMNS, _MOST_ROWS = 64, 40
_MOST_TICKS = 8
_MOST_IN_THE_CSV = 150_000
"""The page carries the CSV, at about 10 bytes a row."""
_DARKEST = 1.25
"""The darkest colour stands for at least this times the median, so that noise stays pale."""


def draw(results: Results) -> list[Block]:
    return section("Every rank in every step", results.per_run(_of_run), _EXPLANATION)


def _of_run(results: Results, run: str) -> list[Block]:
    steps, timings = results.of_run("steps", run), results.campaign.run(run).steps.timings
    timed = timings[timings["phase"] == "timed"]
    maps = (
        ("Profiled steps, without wait and transfer", steps, "busy_us", busy_us(steps)),
        ("Whole steps, without the profiler", timed, "step_us", timed["duration_ns"] / 1000),
    )
    found = {
        title: (rows[["rank", "step"]].assign(**{column: times_us}), column)
        for title, rows, column, times_us in maps
        if rows["rank"].nunique() > 1
    }
    blocks: list[Block] = [_map(title, *cells) for title, cells in found.items()]
    stages = steps["rank"].map(results.campaign.run(run).layout.stage_of)
    if stages.notna().all() and 1 < stages.nunique() < steps["rank"].nunique():
        # Stages differ by design, which would hide a slow rank in a short one.
        busy = busy_us(steps)
        excess_us = busy - busy.groupby(stages).transform("median")
        cells = steps[["rank", "step"]].assign(stage=stages, excess_us=excess_us.clip(lower=0))
        title = "Profiled steps: work beyond the usual of the rank's stage"
        blocks.insert(0, _map(title, cells, "excess_us", (_DARKEST - 1) * busy.median()))
    return blocks


def _map(title: str, cells: pd.DataFrame, column: str, darkest_us: float | None = None) -> Chart:
    across, ranks_in_one = _pooled(cells["rank"], _MOST_COLUMNS)
    down, steps_in_one = _pooled(cells["step"], _MOST_ROWS)
    placed = cells.assign(x=across, y=down)
    worst = placed.loc[placed.groupby(["y", "x"])[column].idxmax()]
    worst = worst.assign(
        text=[f"rank {r}, step {s}" for r, s in worst[["rank", "step"]].to_numpy()]
    )
    values, texts = (worst.pivot(index="y", columns="x", values=name) for name in (column, "text"))
    darkest_us = darkest_us or _DARKEST * float(cells[column].median())
    trace = {
        "type": "heatmap",
        "z": [charts.numbers(row, 1e-3) for row in values.to_numpy()],
        "text": texts.fillna("").to_numpy().tolist(),
        "zmin": float(cells[column].min()) / 1000,
        "zmax": max(float(worst[column].max()), darkest_us) / 1000,
        "colorscale": [[0, "#efedf7"], [1, colours.INDIGO]],
        "colorbar": {"title": {"text": "ms"}, "thickness": 12, "outlinewidth": 0, "nticks": 4},
        "hovertemplate": "%{text}: %{z:.4g} ms<extra></extra>",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
    }
    figure = charts.figure(
        [trace],
        _axis("rank", placed.groupby("x")["rank"].min(), ranks_in_one),
        _axis("step", placed.groupby("y")["step"].min(), steps_in_one) | {"autorange": "reversed"},
        height=min(170 + 15 * len(values), 380),
    )
    if len(cells) <= _MOST_IN_THE_CSV:
        return Chart(title, figure, cells)
    footnote = f"The CSV holds the {len(worst):,} cells shown, of {len(cells):,} steps in all."
    return Chart(title, figure, worst[cells.columns], footnote)


def _pooled(numbers: "pd.Series[int]", most: int) -> tuple[Any, int]:
    """Return each number's place on the axis, and how many neighbours share one."""
    distinct, places = np.unique(numbers, return_inverse=True)
    together = -(-len(distinct) // most)
    return places // together, together


def _axis(noun: str, firsts: "pd.Series[int]", together: int) -> dict[str, Any]:
    ticks = firsts.iloc[:: -(-len(firsts) // _MOST_TICKS)]
    title = noun if together == 1 else f"{noun} (the worst of every {together})"
    labels = {"tickvals": ticks.index.tolist(), "ticktext": list(map(str, ticks))}
    return charts.titled(title, **labels, showgrid=False, zeroline=False)
