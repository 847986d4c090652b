"""A latency and a bandwidth for each process group and operation, and for the probe."""

from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.core.frames import TEXT, Piece
from rankscope._analysis.model.network import link_fits, share_of_link
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    **dict.fromkeys(("source", "group", "op", "scope"), TEXT),
    **dict.fromkeys(("group_size", "nodes", "smallest_bytes", "largest_bytes"), "Int64"),
    **dict.fromkeys(("latency_us", "bandwidth_gb_s", "share_of_link", "error_share"), "float64"),
    "complete": "boolean",
}


@run_table(SCHEMA)
def links(run: Run) -> Iterator[Piece]:
    if rows := link_fits(run):
        fits = pd.DataFrame(rows).astype({"bandwidth_gb_s": float})
        yield fits.assign(share_of_link=share_of_link(run, fits, "bandwidth_gb_s"))
