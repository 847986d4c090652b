"""What each node could send to its neighbours, as the probe measured it."""

from collections.abc import Iterator

import numpy as np

from rankscope._analysis.core.frames import TEXT, Piece
from rankscope._analysis.model.network import node_rates
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    **dict.fromkeys(("sender", "receiver"), TEXT),
    **dict.fromkeys(("gb_s", "share_of_link"), "float64"),
}


@run_table(SCHEMA, node_rates)
def node_links(run: Run) -> Iterator[Piece]:
    pairs = node_rates(run)
    yield pairs.assign(share_of_link=pairs["gb_s"] / (run.info.link_gb_s or np.nan))
