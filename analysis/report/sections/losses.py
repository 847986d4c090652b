"""The parts of a step in which scaling is lost."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.report import charts, colours
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, grid, leads, section
from rankscope._analysis.report.recommendation import size_of
from rankscope._analysis.report.results import Results
from rankscope._base.wording import duration, percent

_EXPLANATION = (
    "With perfect scaling, a step would take the ideal time: that of the smallest size, for the "
    "same samples on each rank. The rest is lost, and the parts below add up to it. A negative "
    "part has become faster."
)
_PHRASES = {
    "compute": "more computing",
    "wait": "waiting for other ranks",
    "transfer": "moving data between ranks",
    "copy": "memory copies",
    "input": "fetching input",
    "host": "the host",
}
_UNSPLIT = "collectives (with ranks untraced, waiting cannot be told from transfer)"
_COLUMNS: dict[str, Column] = {
    "size": ("Size", str),
    "part": ("Part of the step", str),
    "lost_us": ("Lost", duration),
    "low_us": ("95% from", duration),
    "high_us": ("to", duration),
    "share": ("Share of the step", percent),
}
_WORTH_SAYING = 0.02
_WORTH_LISTING = 0.005


def draw(results: Results) -> list[Block]:
    blocks = results.per_config(results.tables["losses"], _of_config)
    return section("Where scaling is lost", blocks, _EXPLANATION)


def sentence(rows: pd.DataFrame) -> Iterator[str]:
    """Say what the largest size loses, given one configuration's rows of `losses`."""
    last = rows[rows["run"] == rows["run"].iloc[-1]] if len(rows) else rows
    if not len(last) or last["share"].sum() < _WORTH_SAYING:
        return
    sure = last[(last["share"] >= _WORTH_SAYING) & (last["low_us"].fillna(1) > 0)]
    sure = sure.sort_values("lost_us", ascending=False)
    phrases = _PHRASES | ({"transfer": _UNSPLIT} if last["lost_us"].isna().any() else {})
    parts = [
        f"{duration(lost_us)} to {phrases[part]}"
        for part, lost_us in zip(sure["part"], sure["lost_us"], strict=True)
    ]
    lost = duration(last["lost_us"].sum())
    total = f"Against perfect scaling, a step on {size_of(last.iloc[0])} loses {lost}"
    if parts and (last["share"].drop(sure.index) >= _WORTH_SAYING).any():
        parts[-1] += ". No other part is beyond the noise"
    yield f"{total}: {', '.join(parts)}." if parts else f"{total}, to no one part beyond the noise."


def _of_config(rows: pd.DataFrame) -> list[Block]:
    rows = rows.assign(size=[size_of(row) for _, row in rows.iterrows()])
    listed = rows[rows["share"].abs() >= _WORTH_LISTING]
    listed = listed.sort_values(["ranks", "lost_us"], ascending=False)
    chart = Chart("The ideal step, and the time lost on top of it", _bars(rows), rows)
    blocks: list[Block] = [*leads(sentence(rows)), chart]
    blocks += [grid(listed, _COLUMNS, most_rows=60)] if len(listed) else []
    if len(unsplit := rows[rows["lost_us"].isna()]):
        blocks.append(
            Paragraph(f"On {', '.join(unsplit['size'])}, transfer stands for {_UNSPLIT}.")
        )
    return blocks


def _bars(rows: pd.DataFrame) -> dict[str, Any]:
    sizes = rows.drop_duplicates("size")
    traces = [charts.time_bar("ideal step", sizes["ideal_us"], colours.PALE)] + [
        charts.time_bar(str(part), own["lost_us"], colours.PARTS[str(part)])
        for part, own in rows.groupby("part", sort=False)
        if own["share"].abs().max() >= _WORTH_LISTING
    ]
    figure = charts.bars(sizes["size"].tolist(), traces, "time per step (ms)")
    figure["layout"]["barmode"] = "relative"
    return figure
