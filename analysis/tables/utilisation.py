"""How much of its device's peak each run turns into the model's matrix work."""

from collections import Counter
from typing import Any

import pandas as pd

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.kernels.hardware.families import MATRIX_FAMILIES, uses_tensor_cores
from rankscope._analysis.kernels.hardware.operator_work import RankWork, RunWork, operator_work
from rankscope._analysis.kernels.hardware.work import Cost
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.step_parts import step_parts
from rankscope._analysis.tables.definition import run_table
from rankscope._pipeline.store.schema import NONE

SCHEMA = {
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


@run_table(SCHEMA, operator_work, step_parts, layout_of)
def utilisation(run: Run) -> Rows:
    if not (work := operator_work(run)):
        return
    pieces = pd.concat([rank.timing.pieces for rank in work.ranks], ignore_index=True)
    pieces = pieces[pieces["computes"].astype(bool)]
    row = _shares(pieces, work.peaks.on_gpu)
    row |= {
        "device": work.peaks.device,
        "peak_gb_s": work.peaks.memory_gb_s,
        "peak_source": work.peaks.source,
        "ranks": len(work.ranks),
        "reason": _why_uncounted(work, pieces),
    }
    yield row if row["reason"] else row | _rates(run, work)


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
    """Say why too much matrix work has no count, which would read as a poor utilisation."""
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


def _rates(run: Run, work: RunWork) -> dict[str, Any]:
    ranks = [rank for rank in work.ranks if rank.steps] or work.ranks
    flops = again = rated_flops = ideal_us = 0.0
    rated_ns, unrated_ns = 0, Counter[str]()
    if not (shares := _shares_of_the_job(run, ranks)):
        return {"reason": "the first, the last or every middle stage of the pipeline has no trace"}
    for rank, share in zip(ranks, shares, strict=True):
        weight = share / max(len(rank.steps), 1) / rank.timing.devices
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
    basis, step_us = _step(run, ranks)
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


def _shares_of_the_job(run: Run, ranks: list[RankWork]) -> list[float] | None:
    """Weigh the sampled ranks. The ends of a pipeline hold the embedding and the head."""
    stages, stage_of = run.layout.degree("pipeline"), run.layout.stage_of
    if stages < 2 or any(rank.rank not in stage_of for rank in ranks):
        return [1 / len(ranks)] * len(ranks)
    kinds = [stage if stage in (0, stages - 1) else 1 for stage in range(stages)]
    sampled = [kinds[stage_of[rank.rank]] for rank in ranks]
    if set(sampled) != set(kinds):
        return None
    return [kinds.count(kind) / stages / sampled.count(kind) for kind in sampled]


def _model_flops(cost: Cost) -> int:
    """Count causal attention in full, as is usual, but a narrow window for less."""
    return min(cost.flops, 2 * (cost.flops - cost.masked_flops))


def _step(run: Run, ranks: list[RankWork]) -> tuple[str, float | None]:
    if not ranks[0].steps:
        spans_ns = [rank.span_ns or 0 for rank in ranks]
        return "trace", sum(spans_ns) / len(ranks) / 1000 if all(spans_ns) else None
    if (step_us := run.steps.unprofiled_us) is not None:
        return "unprofiled", step_us
    table = run.steps.parts
    means_us = [
        table["step_us"][(table["rank"] == rank.rank) & table["step"].isin(rank.steps)].mean()
        for rank in ranks
    ]
    return "profiled", float(sum(means_us) / len(ranks))
