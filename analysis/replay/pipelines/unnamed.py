"""Tells who sends to whom where the trace does not, as with a bare kernel of NCCL's.

A stage stops between its passes to communicate. Under 1F1B and GPipe, the number of those stops on
each stage gives the schedule and the micro-batches, and so what each stop carries.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

_LEAST_PASS = 0.1
"""Less work between two calls, as a share of the mean between two stops, is no pass."""
_CELL = ["step", "pipeline", "stage"]


def with_assumed_peers(sent: pd.DataFrame, cells: pd.DataFrame, depth: int) -> pd.DataFrame:
    """Replace the calls by messages with their `other` stage, or by none if no schedule fits."""
    sent = sent.merge(cells[[*_CELL, "work_ns"]].drop_duplicates(_CELL))
    each = sent.groupby(_CELL)
    gap_ns = each["posted_ns"].diff().fillna(np.inf)
    is_new = gap_ns > _LEAST_PASS * sent["work_ns"] / each["posted_ns"].transform("size")
    sent = sent.assign(stop=is_new.groupby([sent[column] for column in _CELL]).cumsum() - 1)
    edges = {"posted_ns": "min", "needed_ns": "max", "blocked_ns": "min"}
    stops = sent.groupby([*_CELL, "stop"], as_index=False).agg(edges)
    counts = stops.groupby(_CELL).size()
    usual = counts.groupby("stage").agg(lambda own: own.mode()[0])
    stops = stops[stops.groupby(_CELL)["stop"].transform("size") == stops["stage"].map(usual)]
    last = int(usual.iloc[-1])
    for micro_batches, is_gpipe in ((last - 1, False), (last // 2, True)):
        plan = pd.DataFrame(
            (
                row
                for stage in range(depth)
                for row in _messages(stage, depth, micro_batches, is_gpipe)
            ),
            columns=["stage", "stop", "other", "is_send"],
        )
        if plan.groupby("stage")["stop"].nunique().tolist() == usual.tolist():
            return stops.merge(plan).assign(moved_ns=np.nan)
    return sent.head(0)


def _messages(
    stage: int, depth: int, micro_batches: int, is_gpipe: bool
) -> Iterator[tuple[int, int, int, bool]]:
    """Yield the stage, the number of the stop, the other stage, and whether it is a send."""
    ahead = micro_batches if is_gpipe else min(depth - stage, micro_batches)
    ways = [1] * ahead + [-1, 1] * (micro_batches - ahead) + [-1] * ahead
    stop = 0
    for before, after in zip([0, *ways], [*ways, 0], strict=True):
        ends = ((stage + before, True), (stage - after, False))
        real = [
            (other, is_send) for other, is_send in ends if other != stage and 0 <= other < depth
        ]
        yield from ((stage, stop, other, is_send) for other, is_send in real)
        stop += bool(real)
