"""How much of its device's peak each run turns into the model's matrix work."""

from collections import Counter
from typing import Any

import pandas as pd

from rankscope._analysis.hardware.families import MATRIX_FAMILIES, uses_tensor_cores
from rankscope._analysis.hardware.work import Cost
from rankscope._analysis.tables.frames import TEXT, frame, once_per_store
from rankscope._analysis.tables.operator_work import RankWork, RunWork, operator_work
from rankscope._analysis.tables.steps import steps
from rankscope._analysis.tables.timings import unprofiled_step_us
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Store
from rankscope._pipeline.store.schema import NONE

SCHEMA = {
    "run": TEXT,
    "device": TEXT,
    **dict.fromkeys(("mfu", "flops_per_step", "recomputed_share", "step_us"), "float64"),
    "step_basis": TEXT,
    **dict.fromkeys(("tflop_s", "peak_tflop_s", "peak_gb_s", "compute_us"), "float64"),
    **dict.fromkeys(("linked_share", "modelled_share", "family_share"), "float64"),
    **dict.fromkeys(("matrix_share", "tensor_core_share", "tensor_core_unknown_share"), "float64"),
    "ranks": "int64",
    "peak_source": TEXT,
    "reason": TEXT,
}

_MOST_UNCOUNTED_SHARE = 0.1
# A rotary embedding makes one tiny FP32 product, which must not hide a BF16 model's utilisation.
_MOST_UNRATED_SHARE = 0.01


@once_per_store
def utilisation(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, (_of_run(store, engine, work) for work in operator_work(store, engine)))


def _of_run(store: Store, engine: Engine, work: RunWork) -> dict[str, Any]:
    pieces = pd.concat([rank.timing.pieces for rank in work.ranks], ignore_index=True)
    pieces = pieces[pieces["computes"].astype(bool)]
    row = dict.fromkeys(SCHEMA) | _shares(pieces, work.peaks.on_gpu)
    row |= {
        "run": work.run.info.name,
        "device": work.peaks.device,
        "peak_gb_s": work.peaks.memory_gb_s,
        "peak_source": work.peaks.source,
        "ranks": len(work.ranks),
        "reason": _why_uncounted(work, pieces),
    }
    return row if row["reason"] else row | _rates(store, engine, work)


def _shares(pieces: pd.DataFrame, on_gpu: bool) -> dict[str, Any]:
    def share(of: "pd.Series[bool]", among: "pd.Series[bool] | None" = None) -> float | None:
        time_ns = pieces["total_ns"] if among is None else pieces["total_ns"][among]
        return time_ns[of].sum() / time_ns.sum() if time_ns.sum() else None

    linked, matrix = pieces["op"].notna(), pieces["family"].isin(MATRIX_FAMILIES)
    tensor = pieces["name"].map(uses_tensor_cores)
    return {
        "compute_us": pieces["total_ns"].sum() / 1000 if len(pieces) else None,
        "linked_share": share(linked),
        "modelled_share": share(pieces["group"] != NONE, linked),
        "family_share": share(pieces["family"].notna()),
        "matrix_share": share(matrix),
        "tensor_core_share": share(tensor.eq(True)) if on_gpu else None,
        "tensor_core_unknown_share": share(tensor.isna()) if on_gpu else None,
    }


def _why_uncounted(work: RunWork, pieces: pd.DataFrame) -> str | None:
    """A count that misses much of the matrix work would read as a poor utilisation."""
    calls = [calls for rank in work.ranks for calls in rank.timing.calls]
    if not calls:
        return "no operator with known FLOPs was recorded with its shapes (record_shapes)"
    counted_ns = sum(c.total_ns or 0 for c in calls if c.signature.is_matrix)
    missed_ns = pieces["total_ns"][pieces["uncounted"].astype(bool)].sum()
    if missed_ns > _MOST_UNCOUNTED_SHARE * (counted_ns + missed_ns):
        missed = missed_ns / (counted_ns + missed_ns)
        return f"the FLOPs of {missed:.0%} of the time in matrix work are unknown"
    if not any(c.in_steps and c.signature.is_matrix for c in calls):
        return "no matrix product, convolution or attention ran in a step"
    return None


def _rates(store: Store, engine: Engine, work: RunWork) -> dict[str, Any]:
    ranks = [rank for rank in work.ranks if rank.steps] or work.ranks
    flops = again = rated_flops = ideal_us = 0.0
    rated_ns, unrated_ns = 0, Counter[str]()
    for rank in ranks:
        weight = 1 / max(len(rank.steps), 1) / rank.timing.devices / len(ranks)
        for calls in rank.timing.calls:
            if calls.signature.is_matrix and calls.in_steps:
                each, limit = _model_flops(calls.signature.cost) * weight, work.limit(calls)
                flops += each * (once := calls.in_steps - calls.recomputed_in_steps)
                again += each * calls.recomputed_in_steps
                if limit.tflop_s:
                    rated_flops += each * once
                    ideal_us += each * once / limit.tflop_s / 1e6
                    rated_ns += calls.total_ns or 0
                else:
                    unrated_ns[limit.precision or calls.signature.cost.dtype] += calls.total_ns or 0
    unrated = set() if unrated_ns.total() < _MOST_UNRATED_SHARE * rated_ns else set(unrated_ns)
    basis, step_us = _step(store, engine, work, ranks)
    reason = None
    if unrated:
        reason = work.peaks.reason or f"no peak is known for {', '.join(sorted(unrated))}"
    elif not step_us:
        reason = "the trace has no whole step"
    elif ideal_us > step_us and work.peaks.on_gpu:
        reason = "the work of a step is more than the peaks allow, so they do not fit this GPU"
    return {
        "mfu": ideal_us / step_us if step_us and not reason else None,
        "flops_per_step": flops if ranks[0].steps else None,
        "recomputed_share": again / (flops + again) if flops + again else None,
        "step_us": step_us if ranks[0].steps else None,
        "step_basis": basis if step_us else None,
        "tflop_s": flops / step_us / 1e6 if step_us else None,
        "peak_tflop_s": rated_flops / ideal_us / 1e6 if ideal_us and not unrated else None,
        "reason": reason,
    }


def _model_flops(cost: Cost) -> int:
    """Causal attention counts in full, as is usual. A narrow window must not count as much."""
    return min(cost.flops, 2 * (cost.flops - cost.masked_flops))


def _step(
    store: Store, engine: Engine, work: RunWork, ranks: list[RankWork]
) -> tuple[str, float | None]:
    if not ranks[0].steps:
        spans_ns = [rank.span_ns or 0 for rank in ranks]
        return "trace", sum(spans_ns) / len(ranks) / 1000 if all(spans_ns) else None
    if (step_us := unprofiled_step_us(work.run)) is not None:
        return "unprofiled", step_us
    table = steps(store, engine)
    table = table[table["run"] == work.run.info.name]
    means_us = [
        table["step_us"][(table["rank"] == rank.rank) & table["step"].isin(rank.steps)].mean()
        for rank in ranks
    ]
    return "profiled", float(sum(means_us) / len(ranks))
