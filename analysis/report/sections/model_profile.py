"""A benchmark of LiteRT: each operator's time, and those that fell back to the CPU."""

from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.report.page import (
    Block,
    Column,
    Panel,
    Paragraph,
    grid,
    leads,
    panels_or_blocks,
    section,
)
from rankscope._analysis.report.results import Results
from rankscope._base.wording import duration, listed, percent, rounded, shortened
from rankscope._pipeline.store.model_profile import XNNPACK, ModelProfile

_COST: dict[str, Column] = {
    "calls_per_step": ("Calls", rounded),
    "step_us": ("Time", duration),
    "share": ("Share", percent),
}
_OPERATORS: dict[str, Column] = {"op": ("Operator", str), "place": ("Ran on", str), **_COST}
_FALLBACKS: dict[str, Column] = {
    "op": ("Operator", str),
    "node": ("Node", lambda name: shortened(name, 60)),
    **_COST,
    "splits": ("Splits the model", lambda splits: "yes" if splits else "no"),
    "reason": ("The delegate's reason", str),
}
_EXPLANATION = (
    "Times and calls are for one inference, under the profiler. A loop, a branch or a delegate "
    "counts only what its own operators leave, so the rows add up."
)
_MOST_RUNS, _MOST_ROWS, _MOST_NAMED = 6, 20, 3


def draw(results: Results) -> list[Block]:
    models = enumerate(_models(results).items())
    panels = [Panel(run, _of_run(results, run, model), at == 0) for at, (run, model) in models]
    return section("Operators", panels_or_blocks(panels), _EXPLANATION)


def sentences(results: Results) -> Iterator[str]:
    models = _models(results)
    for run, model in list(models.items())[:_MOST_RUNS]:
        texts = list(_conclusions(results, run, model))
        yield from [f"{run}: {' '.join(texts)}"] if len(models) > 1 else texts


def _models(results: Results) -> dict[str, ModelProfile]:
    return {run.name: run.info.model for run in results.campaign.runs if run.info.model}


def _conclusions(results: Results, run: str, model: ModelProfile) -> Iterator[str]:
    latency = f"An inference takes {duration(model.latency.mean_us)}"
    if not len(rows := results.of_run("operator_latency", run)):
        yield f"{latency}."
        return
    top = rows.iloc[0]
    yield f"{latency}. The costliest operator is {top['op']}, with {percent(top['share'])}."
    fallen = rows[rows["fell_back"]]
    if len(fallen):
        by_op = fallen.groupby("op")["step_us"].sum().sort_values(ascending=False)
        more = [f"{len(by_op) - _MOST_NAMED} more"] * (len(by_op) > _MOST_NAMED)
        names = listed([*by_op.index[:_MOST_NAMED], *more])
        yield (
            f"{names} fell back from the {model.delegate} delegate to {model.fallback}, for "
            f"{duration(by_op.sum())} or {percent(fallen['share'].sum())} of the operators' time."
        )
    elif model.delegate:
        yield f"No operator fell back from the {model.delegate} delegate."


def _of_run(results: Results, run: str, model: ModelProfile) -> list[Block]:
    blocks: list[Block] = [*leads(_conclusions(results, run, model))]
    if model.init_us:
        blocks.append(Paragraph(f"Initialisation took {duration(model.init_us)}, once."))
    if len(rows := results.of_run("operator_latency", run)):
        blocks.append(grid(rows.assign(place=_places(rows)), _OPERATORS, _MOST_ROWS))
    if len(fallen := results.of_run("fallbacks", run)):
        blocks += [Paragraph("The nodes that fell back:"), grid(fallen, _FALLBACKS, _MOST_ROWS)]
    return blocks


def _places(rows: pd.DataFrame) -> "pd.Series[str]":
    places = rows["delegate"].fillna("CPU").replace(XNNPACK, f"CPU, with {XNNPACK}")
    return places.mask(rows["fell_back"], places + " (fell back)")
