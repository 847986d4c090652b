"""Each rank's own work against that of its middle peer, step by step, on host and device apart."""

import numpy as np
import pandas as pd

from rankscope._analysis.replay.graph import Graph
from rankscope._analysis.replay.simulation import Scenario, once_per_scenario
from rankscope._pipeline.store.schema import Array

AMONG = ["step", "on_device", "peers"]
"""Cells that agree in these are compared."""
CELL = [*AMONG, "rank"]
_WORK = ["activity", "name", "site"]
# Ranks are ahead if they take under 80% of the middle one's time, in 80% of three or more steps.
_AHEAD, _MOST_STEPS, _FEWEST_STEPS = 0.8, 0.8, 3
_ENOUGH_AHEAD = 0.25


def own_work(graph: Graph, own_ns: Array) -> pd.DataFrame:
    """Return the nodes that neither wait nor transfer."""
    return graph.nodes[[*CELL, *_WORK]].assign(own_ns=own_ns)[graph.is_own_work]


def middle_ranks(work: pd.DataFrame) -> pd.DataFrame:
    """Give each cell its `own_ns`, and its step's `middle` rank with that one's `usual_ns`."""
    # Of two in the middle it is the quicker, so that one slow node of two stands out. Where a
    # quarter of the ranks are steadily ahead of it, it is the middle one of those.
    cells = (
        work.groupby(CELL, as_index=False)[["own_ns"]].sum().sort_values("own_ns", kind="stable")
    )
    cells = _with_middle(cells, cells)
    of_rank = [cells["on_device"], cells["rank"]]
    quicker = (cells["own_ns"] < _AHEAD * cells["usual_ns"]).groupby(of_rank)
    ahead = (quicker.transform("mean") >= _MOST_STEPS) & (
        quicker.transform("size") >= _FEWEST_STEPS
    )
    most_are_late = ahead.groupby([cells[c] for c in AMONG]).transform("mean") >= _ENOUGH_AHEAD
    cells = cells[[*CELL, "own_ns"]]
    return _with_middle(cells, cells[ahead | ~most_are_late])


def _with_middle(cells: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
    peers = candidates.groupby(AMONG)
    middle = candidates[peers.cumcount() == (peers["rank"].transform("size") - 1) // 2]
    return cells.merge(middle.rename(columns={"rank": "middle", "own_ns": "usual_ns"}), on=AMONG)


@once_per_scenario
def levelled(graph: Graph, scenario: Scenario) -> Array:
    """Return own times with which no rank works longer than the middle one.

    A slower rank takes the middle one's time for each kind of work, so that its excess goes from
    where it arose. Taking the lesser of the two instead would also remove ordinary noise.
    """
    work = own_work(graph, scenario.own_ns)
    kind = work.groupby(_WORK, observed=True).ngroup()
    rows = work[[*CELL, "own_ns"]].assign(kind=kind)
    kinds = rows.groupby([*CELL, "kind"])["own_ns"].sum()
    cells = middle_ranks(work).rename(columns={"own_ns": "cell_ns"})
    rows = rows.merge(cells, on=CELL, how="left")

    def time_of_kind(rank: str) -> Array:
        keys = pd.MultiIndex.from_frame(rows[[*AMONG, rank, "kind"]])
        return kinds.reindex(keys, fill_value=0).to_numpy()

    rows["new_ns"] = rows["own_ns"] * time_of_kind("middle") / time_of_kind("rank").clip(min=1e-9)
    # What only the middle rank does is spread over the rest.
    lacking = rows["usual_ns"] - rows.groupby(CELL)["new_ns"].transform("sum")
    spare = (rows["own_ns"] - rows["new_ns"]).clip(lower=0)
    all_spare = spare.groupby([rows[column] for column in CELL]).transform("sum")
    rows["new_ns"] += lacking * spare / all_spare.clip(lower=1e-9)
    result = scenario.own_ns.copy()
    result[work.index] = np.where(
        rows["cell_ns"] > rows["usual_ns"], rows["new_ns"], rows["own_ns"]
    )
    return result
