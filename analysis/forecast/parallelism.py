"""Tells data parallelism, which the forecast models, from other ways to share out a model."""

import numpy as np
import pandas as pd

from rankscope._analysis.tables.collectives import (
    SMALLEST_PAYLOAD_BYTES,
    between_ranks,
    with_payload,
)
from rankscope._pipeline.store.reader import Run
from rankscope._pipeline.store.schema import Kind

_SENDS = ("send", "recv", "send_recv")
REDUCTIONS = ("all_reduce", "reduce_scatter")
_LEAST_SHARE = 0.05


def other_parallelism(run: Run, collectives: pd.DataFrame) -> str | None:
    """What shows that the run is not purely data-parallel. `collectives` is its whole table."""
    table = between_ranks(collectives.reset_index(drop=True))
    table = with_payload(table[table["step"].notna()])
    if table["op"].isin(_SENDS).any():
        return "its ranks send to one another, as in pipeline parallelism"
    if table["group_size"].dropna().between(2, (run.info.ranks or 0) - 1).any():
        return "it communicates in groups of some ranks, as in tensor or hybrid parallelism"
    if _reduces_in_forward(run, table):
        return "it reduces activations in the forward pass, as in tensor parallelism"
    return None


def _reduces_in_forward(run: Run, table: pd.DataFrame) -> bool:
    reductions = table[table["op"].isin(REDUCTIONS)]
    calls, marks = pd.DataFrame(run.table("calls")), pd.DataFrame(run.table("steps"))
    calls = calls[calls["collective"].isin(reductions.index)]
    if not len(calls):
        return False
    number = calls["rank"].min()
    own = reductions.join(calls[calls["rank"] == number].set_index("collective"), how="inner")
    (rank,) = (rank for rank in run.ranks() if rank.number == number)
    with rank.events() as events:
        backward_ns = np.sort(events.load([Kind.BACKWARD])["start_ns"])
    if not len(backward_ns):
        return "module" in run.table("ranks")["step_source"]  # inference has no gradients to reduce
    marks = marks[marks["rank"] == number].drop_duplicates("step").set_index("step")
    first = np.searchsorted(backward_ns, marks["start_ns"]).clip(max=len(backward_ns) - 1)
    forward_end_ns = pd.Series(backward_ns[first], marks.index)
    early = own["start_ns"] < own["step"].map(forward_end_ns)
    sizes = own["bytes"].fillna(SMALLEST_PAYLOAD_BYTES)
    # Each layer reduces, whereas a metric is reduced once.
    is_layered = early.sum() > own["step"].nunique()
    return bool(is_layered and sizes[early].sum() > _LEAST_SHARE * sizes.sum())
