"""Puts the ranks' graphs on one clock, and makes one graph of them."""

import numpy as np
import pandas as pd

from rankscope._analysis.model.pipelines import ends_of
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.graph import Graph, in_order
from rankscope._analysis.replay.joins import join
from rankscope._analysis.replay.one_rank import RankGraph
from rankscope._pipeline.store.operations import SYNCHRONISING
from rankscope._pipeline.store.schema import NONE

_LATEST_SEND_NS = 100_000_000


def assemble(run: Run, parts: list[RankGraph], steps: list[int]) -> Graph:
    """Join the ranks' graphs. Time 0 is when the last rank begins its first step."""
    sizes = np.array([len(part.nodes) for part in parts])
    firsts = np.cumsum(sizes) - sizes
    nodes = pd.concat([part.nodes for part in parts], ignore_index=True)
    edges = np.concatenate([part.edges for part in parts])
    for end in ("source", "target"):
        edges[end] += np.repeat(firsts, [len(part.edges) for part in parts])
    calls = _with_nodes(run, run.collectives.calls, nodes)
    linked = calls[calls["node"] != NONE]
    nodes.loc[linked["node"], "collective"] = linked["collective"].to_numpy()

    ranks = nodes["rank"].to_numpy()[firsts]
    of_node = np.repeat(np.arange(len(parts)), sizes)
    for column in ("start_ns", "end_ns"):
        nodes[column] = run.on_common_clock(nodes[column].to_numpy(), ranks[of_node])
    starts = run.on_common_clock(np.array([part.start_ns for part in parts]), ranks)
    # Ranks that never meet have nothing to do with each other's start.
    meets = np.isin(ranks, linked["rank"][linked.duplicated(["collective", "island"], keep=False)])
    company = np.where(meets, run.of_ranks("island", ranks), -1 - ranks)
    shifts = pd.Series(starts).groupby(company).transform("max").to_numpy()
    begins = nodes["start_ns"].to_numpy()[firsts] - shifts
    nodes["earliest_ns"] += begins[of_node]
    last_nodes = firsts + sizes - 1
    measured_ns = nodes["end_ns"].to_numpy()[last_nodes] - starts

    nodes, edges = join(nodes, edges, calls)
    nodes[["start_ns", "end_ns"]] -= pd.Series(shifts, ranks)[nodes["rank"]].to_numpy()[:, None]
    bounds = {"rank": ranks, "start_ns": starts - shifts, "measured_ns": measured_ns}
    return Graph(
        nodes.astype(dict.fromkeys(("lane", "activity", "name", "site"), "category")),
        in_order(edges, nodes["end_ns"].to_numpy()),
        pd.DataFrame(bounds | {"shift_ns": shifts}),
        last_nodes,
        steps,
    )


def _with_nodes(run: Run, calls: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    """Give the calls of the graph's collectives their nodes. A call starts with its node."""
    key = ["rank", "start_ns", "tie"]
    own = nodes.loc[nodes["activity"] == "transfer", ["rank", "start_ns", "end_ns"]]
    own, calls = (
        some.assign(tie=some.sort_values("end_ns").groupby(key[:2]).cumcount())
        for some in (own, calls)
    )
    node = pd.Series(own.index, pd.MultiIndex.from_frame(own[key]))
    found = node.reindex(pd.MultiIndex.from_frame(calls[key]), fill_value=NONE)
    calls = calls.assign(node=found.to_numpy(np.int64))
    calls = calls[calls["collective"].isin(calls["collective"][calls["node"] != NONE])]
    ops = run.collectives.columns["op"][calls["collective"]]
    doubt_ns = 2 * calls.groupby("collective")["error_ns"].transform("max")
    # gloo may deliver a message before its sender opens the record.
    receiver = ends_of(run.collectives.table["group"][calls["collective"]])["receiver"]
    receives = receiver.fillna(NONE).to_numpy() == calls["rank"].to_numpy()
    return calls.assign(
        doubt_ns=doubt_ns.where(np.isin(ops, list(SYNCHRONISING)), 0) + _LATEST_SEND_NS * receives,
        is_message=run.collectives.are_messages[calls["collective"]],
    )
