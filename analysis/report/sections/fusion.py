"""Chains of operators that one kernel could replace."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.advice.remedies import USE_SHAPES
from rankscope._analysis.report.page import Block, Column, Lead, Paragraph, grid, leads, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import byte_size, counted, percent

_MOST_NAMED = 12


def _described(row: "pd.Series[Any]") -> str:
    names = row["ops"].replace("aten::", "").split(" > ")
    text = " \N{RIGHTWARDS ARROW} ".join(names[:_MOST_NAMED])
    text += f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    where = f", such as in {row['module']}" if row["module"] else ""
    return f"{row['pattern'] + ': ' if row['pattern'] else ''}{text} ({row['phase']}{where})"


_COLUMNS: dict[str, Column] = {
    "chain": ("No.", str),
    "saving_share": ("Saves", percent),
    "time_share": ("Takes", percent),
    "described": ("Operators", str),
    "calls": ("Calls", "{:,}".format),
    "bytes_removed": ("Traffic removed", byte_size),
    "launches_removed": ("Launches removed", "{:,}".format),
}
_EXPLANATION = (
    "Operators in a row that each read and write memory, alone or after a matrix product or "
    "convolution. One kernel could replace them. A trace does not prove that one operator feeds "
    "the next: that is inferred from matching shapes and types. The saving also assumes that "
    "nothing else needs the intermediate results, so measure it: `rankscope fuse SOURCE`. "
    "Shares are of compute time."
)
_NO_SHAPES = (
    "This trace has no shapes. These chains rest on the order of their operators alone, and their "
    "saving is unknown. "
)
_NOT_ADVISED = (
    "Fusing is not advised: too little of the step is at stake, or another change comes first"
)
_ON_A_CPU = ". A CPU's caches also spare a short chain most of the traffic that is counted below."
_OPTIMIZER = "For chains in the optimizer, first try its own `fused=True` or `foreach=True`."
_WORTH_SAYING = 0.05
_OF_A_STEP = 0.02
_PHASES = {"backward": " in the backward pass", "optimizer": " in the optimizer"}
_MOST_ROWS = 10


def draw(results: Results) -> list[Block]:
    return section("Operators to fuse", results.per_run(_of_run, "fusion"), _EXPLANATION)


def sentences(results: Results, run: str) -> Iterator[str]:
    chains = results.of_run("fusion", run)
    if _has_passed(results, run):
        return
    if len(chains) and (top := chains.iloc[0])["saving_share"] >= _WORTH_SAYING:
        mean = results.mean_step(run)
        if top["saving_share"] * mean["compute_us"] < _OF_A_STEP * mean["step_us"]:
            return
        what = top["pattern"] or f"a chain of {counted(top['ops'].count('>') + 1, 'operator')}"
        where = _PHASES.get(top["phase"], "")
        yield (
            f"fusing {what}{where} could save about {percent(top['saving_share'])} of compute "
            "time; `rankscope fuse` measures it."
        )


def _has_passed(results: Results, run: str) -> bool:
    """Tell whether the advice looked at the configuration's chains, and offers no change."""
    runs = results.of_config("runs", results.campaign.run(run).info.config)["run"]
    checks = results.tables["checks"]
    own = checks[checks["run"].isin(runs) & (checks["cause"] == "fusion")]
    return bool((own["status"] == "passed").any())


def _of_run(results: Results, run: str) -> list[Block]:
    chains = results.of_run("fusion", run)
    blocks: list[Block] = [*leads(sentences(results, run))]
    if _has_passed(results, run) and chains["saving_share"].max() >= _WORTH_SAYING:
        on_gpu = results.campaign.run(run).has_device_work
        blocks.append(Lead(_NOT_ADVISED + ("." if on_gpu else _ON_A_CPU)))
    remedy = USE_SHAPES.for_run(results.campaign.run(run))
    blocks += [Paragraph(_NO_SHAPES + remedy)] if chains["saving_us"].isna().all() else []
    blocks.append(
        grid(chains.assign(described=chains.apply(_described, axis=1)), _COLUMNS, _MOST_ROWS)
    )
    if (chains["phase"].head(_MOST_ROWS) == "optimizer").any():
        blocks.append(Paragraph(_OPTIMIZER))
    return blocks
