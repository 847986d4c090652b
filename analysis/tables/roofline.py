"""Each operator and shape against the least time in which the device could do its work."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rankscope._analysis.core.frames import TEXT
from rankscope._analysis.kernels.hardware.bounds import least_flops
from rankscope._analysis.kernels.hardware.families import uses_tensor_cores
from rankscope._analysis.kernels.hardware.operator_times import Calls
from rankscope._analysis.kernels.hardware.operator_work import Limit, RunWork, operator_work
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    **dict.fromkeys(("op", "shapes"), TEXT),
    "calls": "int64",
    "total_us": "float64",
    **dict.fromkeys(("flops", "bytes"), "int64"),
    "bound": TEXT,
    **dict.fromkeys(("share_of_bound", "bound_us", "headroom_us"), "float64"),
    **dict.fromkeys(("family", "phase", "precision"), TEXT),
    "tensor_cores": "boolean",
    "least_flops": "int64",
    **dict.fromkeys(("flops_per_byte", "tflop_s", "gb_s", "peak_tflop_s", "peak_gb_s"), "float64"),
    "ranks": "int64",
    "note": TEXT,
}
_PHASES = ("input", "forward", "backward", "optimizer", "other")


@run_table(SCHEMA, operator_work)
def roofline(run: Run) -> list[dict[str, Any]]:
    rows = _rows(work) if (work := operator_work(run)) else ()
    return sorted(rows, key=lambda row: (-row["total_us"], row["op"], row["shapes"]))


def _rows(work: RunWork) -> Iterator[dict[str, Any]]:
    alike: dict[object, list[tuple[Calls, Limit]]] = defaultdict(list)
    for calls in (calls for rank in work.ranks for calls in rank.timing.calls):
        if calls.total_ns is not None:
            limit, own = work.limit(calls), calls.signature
            key = (own.op, own.shapes, own.cost.flops, own.cost.bytes)
            alike[*key, limit.precision, least_flops(own.cost, calls.tile)].append((calls, limit))
    for group in alike.values():
        longest, limit = max(group, key=lambda pair: pair[0].total_ns or 0)
        yield _row(work, [calls for calls, _ in group], longest, limit)


def _row(work: RunWork, group: list[Calls], longest: Calls, limit: Limit) -> dict[str, Any]:
    signature, least = longest.signature, limit.bound
    cost, needed = signature.cost, least_flops(signature.cost, longest.tile)
    count, total_us = sum(c.count for c in group), sum(c.total_ns or 0 for c in group) / 1000
    share = least.time_us * count / total_us if least and total_us else None
    remarks = [cost.assumption, limit.remark]
    if needed < cost.flops:
        saver = "its mask" if cost.masked_flops else "Winograd's algorithm"
        remarks.append(f"{saver} needs only {needed / cost.flops:.0%} of the FLOPs")
    if least is None:
        missing = "memory" if work.peaks.memory_gb_s is None else limit.precision or cost.dtype
        remarks.append(work.peaks.reason or f"no peak is known for {missing}")
    elif share and share > 1:
        remarks.append(_why_above(work, longest, least.kind))
    return {
        "op": signature.op,
        "shapes": signature.shapes,
        "calls": count,
        "total_us": total_us,
        "flops": cost.flops,
        "bytes": cost.bytes,
        "bound": least and least.kind,
        "share_of_bound": share,
        "bound_us": least and least.time_us,
        "headroom_us": least and max(total_us - least.time_us * count, 0),
        "family": signature.family,
        "phase": ", ".join(sorted({calls.phase for calls in group}, key=_PHASES.index)),
        "precision": limit.precision,
        "tensor_cores": uses_tensor_cores(longest.kernel) if longest.kernel else None,
        "least_flops": round(needed),
        "flops_per_byte": needed / cost.bytes if cost.bytes else None,
        "tflop_s": needed * count / total_us / 1e6 if total_us else None,
        "gb_s": cost.bytes * count / total_us / 1e3 if total_us else None,
        "peak_tflop_s": limit.tflop_s,
        "peak_gb_s": work.peaks.memory_gb_s,
        "ranks": len(work.ranks),
        "note": "; ".join(filter(None, remarks)) or None,
    }


def _why_above(work: RunWork, calls: Calls, kind: str) -> str:
    if kind == "memory":
        return "faster than memory allows: its data was in a cache, or not all of it was touched"
    if not work.peaks.on_gpu:
        return "faster than the peak, which on a CPU is itself only a measurement"
    if calls.signature.family != "gemm":
        return "faster than the peak allows: it may use an FFT, or skip padding or masked scores"
    return "faster than the peak allows: the peak does not fit this GPU, or kernels were lost"
