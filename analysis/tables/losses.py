"""The time that each larger size loses against perfect scaling, by part of the step."""

import numpy as np

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.series import Series
from rankscope._analysis.model.size_parts import size_parts
from rankscope._analysis.model.step_parts import PARTS, step_parts
from rankscope._analysis.tables.definition import campaign_table
from rankscope._pipeline.store.schema import Array

SCHEMA = {
    **dict.fromkeys(("config", "mode"), TEXT),
    "ranks": "int64",
    "nodes": "Int64",
    "part": TEXT,
    **dict.fromkeys(("lost_us", "low_us", "high_us", "share"), "float64"),
    **dict.fromkeys(("total_lost_us", "ideal_us", "step_us"), "float64"),
}

_COMMUNICATION = np.isin(PARTS, ("wait_us", "transfer_us"))
_COVERED = np.isin(PARTS, ("copy_us", "input_us", "host_us"))
"""The parts that give way to an open collective."""


@campaign_table(SCHEMA, step_parts)
def losses(campaign: Campaign) -> Rows:
    for series in campaign.series:
        yield from _rows(series) if len(series.sizes) > 1 else ()


def _rows(series: Series) -> Rows:
    base, *larger = series.sizes
    before = size_parts(base)
    for size in larger:
        after, more_work = size_parts(size), series.work_ratio(size)
        if before is None or after is None or more_work is None:
            continue
        per_rank = more_work * base.ranks / size.ranks
        lost, netted = _net_of_overlap(after.parts_us - per_rank * before.parts_us)
        margins = np.hypot(after.margins_us, per_rank * before.margins_us)
        margins[_COMMUNICATION] = np.hypot(margins, netted)[_COMMUNICATION]
        if before.run.collectives.hold_waiting or after.run.collectives.hold_waiting:
            lost[_COMMUNICATION] = np.nan, lost[_COMMUNICATION].sum()
            margins[_COMMUNICATION] = np.nan, np.hypot(*margins[_COMMUNICATION])
        yield {
            "run": after.run.name,
            "config": series.config,
            "mode": series.mode,
            "ranks": size.ranks,
            "nodes": size.nodes,
            "part": [part.removesuffix("_us") for part in PARTS],
            "lost_us": lost,
            "low_us": lost - margins,
            "high_us": lost + margins,
            "share": lost / size.step_us,
            "total_lost_us": size.step_us - per_rank * base.step_us,
            "ideal_us": per_rank * base.step_us,
            "step_us": size.step_us,
        }


def _net_of_overlap(lost: Array) -> tuple[Array, Array]:
    """Give back the time in which the host works on beside a collective, which is no loss."""
    # The second result is how much of that is in doubt: wait and transfer share it by their size.
    shrunk, grown = (-lost * _COVERED).clip(min=0), (lost * _COMMUNICATION).clip(min=0)
    hidden = min(shrunk.sum(), grown.sum())
    if not hidden:
        return lost, np.zeros(len(lost))
    given_back = hidden * grown / grown.sum()
    doubt = np.full(len(lost), given_back[_COMMUNICATION].min())
    return lost + hidden * shrunk / shrunk.sum() - given_back, doubt
