"""What each node could send to its neighbours, as the probe measured it."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._base.engine import Engine
from rankscope._pipeline.store.context import Context, context_of
from rankscope._pipeline.store.reader import Rank, Run, Store

SCHEMA = {
    **dict.fromkeys(("run", "sender", "receiver"), TEXT),
    **dict.fromkeys(("gb_s", "share_of_link"), "float64"),
}


@once_per_store
def node_links(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, (piece for run in store.runs for piece in _of_run(run)))


def probes_of_rank(rank: Rank) -> Context:
    return context_of(rank.capture())


def _of_run(run: Run) -> Iterator[dict[str, Any]]:
    ranks = run.ranks()
    if not ranks or not probes_of_rank(ranks[0]).link_probe.all_reduce:
        return
    table = run.table("ranks")
    hosts = dict(zip(table["rank"].tolist(), table["host"], strict=True))
    sends = pd.DataFrame(
        [
            (hosts.get(sender), hosts[rank.number], size, time_ns)
            for rank in ranks
            for sender, size, time_ns in probes_of_rank(rank).link_probe.received
            if time_ns > 0
        ],
        columns=["sender", "receiver", "bytes", "time_ns"],
    )
    # A node's ranks send at once.
    pairs = sends.groupby(["sender", "receiver"], as_index=False).agg(
        {"bytes": "sum", "time_ns": "max"}
    )
    rate = pairs["bytes"] / pairs["time_ns"]
    share = rate / run.info.link_gb_s if run.info.link_gb_s else None
    yield {"run": run.info.name, **pairs, "gb_s": rate, "share_of_link": share}
