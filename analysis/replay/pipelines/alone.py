"""Tells a slow rank from a long stage where a stage has no other rank to compare with.

A long stage makes more calls than the other stages, or calls of other shapes. A slow rank makes
the same calls, and takes longer.
"""

import numpy as np
import pandas as pd

from rankscope._analysis.model.rank_trace import RankTrace, traces
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.pipelines.assembly import Pipelines
from rankscope._pipeline.store.schema import NONE, Array, Kind

_SLOWER, _ALIKE = 1.3, 1.15
_FEWEST_KINDS, _LEAST_COMPUTE = 4, 0.5


def slowness_ns(run: Run, pipelines: Pipelines) -> Array:
    """Return, by step and stage, the time that the rank of a lone pipeline loses by being slow."""
    own_ns, compute_ns = pipelines.own_ns[:, 0], pipelines.parts["compute_ns"][:, 0]
    lost_ns, longest = np.zeros(own_ns.shape), int(own_ns.sum(axis=0).argmax())
    usual = int(np.argsort(own_ns.sum(axis=0))[(own_ns.shape[1] - 1) // 2])
    if np.quantile(own_ns[:, longest] / own_ns[:, usual].clip(min=1), 0.2) < _SLOWER:
        return lost_ns
    # Work that no operator records, such as a sleep, may be that of more layers.
    if compute_ns[:, usual].sum() < _LEAST_COMPUTE * own_ns[:, usual].sum():
        return lost_ns
    own, theirs = map(_kinds, traces(map(run.rank, pipelines.ranks[0, [longest, usual]])))
    each_ns = (theirs["sum"] / theirs["size"]).reindex(own.index)
    due_ns = (own["size"] * each_ns).fillna(own["sum"])
    if each_ns.count() < _FEWEST_KINDS or due_ns.sum() > _ALIKE * theirs["sum"].sum():
        return lost_ns
    # One kernel may serve several shapes, so most of the work must agree on the factor.
    factors = (own["sum"] / due_ns.clip(lower=1)).sort_values()
    factor = factors[due_ns[factors.index].cumsum() >= due_ns.sum() / 2].iloc[0]
    between_ns = own_ns - compute_ns
    slower_ns = compute_ns[:, longest] * (1 - 1 / max(factor, 1))
    extra_ns = (slower_ns + between_ns[:, longest] - between_ns[:, usual]).clip(min=0)
    if extra_ns.sum() > (own_ns[:, longest] - own_ns[:, usual]).sum() / 2:
        lost_ns[:, longest] = extra_ns
    return lost_ns


def _kinds(trace: RankTrace) -> pd.DataFrame:
    """Count and time the kernels, or else the operators, of each name and shape."""
    events = trace.events
    if not len(rows := events.load([Kind.KERNEL], "name", "detail")):
        rows = events.load([Kind.OPERATOR], "name", "detail")
    rows = rows[rows["detail"] != NONE]
    kinds = pd.Series(events.text(rows["name"]) + events.text(rows["detail"]), dtype=object)
    return pd.Series(rows["end_ns"] - rows["start_ns"]).groupby(kinds).agg(["size", "sum"])
