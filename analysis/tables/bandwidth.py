"""Collectives by operation and size, those of the probe too, against the speed of the link."""

from collections.abc import Iterator

from rankscope._analysis.core.frames import TEXT, Piece
from rankscope._analysis.model.network import by_size, share_of_link
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    **dict.fromkeys(("source", "op"), TEXT),
    **dict.fromkeys(("group_size", "nodes", "bytes", "calls"), "Int64"),
    **dict.fromkeys(("wait_us", "transfer_us", "busbw_gb_s", "share_of_link"), "float64"),
}


@run_table(SCHEMA)
def bandwidth(run: Run) -> Iterator[Piece]:
    for sizes in by_size(run):
        yield sizes.assign(share_of_link=share_of_link(run, sizes))
