"""How each launch fills its GPU, what its shape costs, and the nearest better one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from rankscope._analysis.core.frames import TEXT
from rankscope._analysis.kernels.hardware import launch_advice, occupancy
from rankscope._analysis.kernels.hardware.families import MATRIX_FAMILIES, kernel_family
from rankscope._analysis.kernels.hardware.launch_advice import Loss
from rankscope._analysis.kernels.hardware.occupancy import Multiprocessors
from rankscope._analysis.kernels.hardware.operator_times import Calls
from rankscope._analysis.kernels.hardware.operator_work import RunWork, operator_work
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._pipeline.store.schema import NONE, Kind

SCHEMA = {
    **dict.fromkeys(("name", "op", "shapes", "phase"), TEXT),
    "calls": "int64",
    "total_us": "float64",
    "problem": TEXT,
    "at_stake_us": "float64",
    **dict.fromkeys(("suggestion", "grid", "block"), TEXT),
    **dict.fromkeys(("registers", "shared_bytes", "resident_blocks"), "Int64"),
    **dict.fromkeys(("blocks_per_sm", "occupancy", "most_occupancy"), "float64"),
    "limiter": TEXT,
    "waves": "Int64",
    **dict.fromkeys(("last_wave_share", "wave_efficiency"), "float64"),
    **dict.fromkeys(("waves_us", "occupancy_us", "alignment_us"), "float64"),
    "misaligned": TEXT,
    **dict.fromkeys(("batch", "smaller_batch", "larger_batch"), "Int64"),
    "ranks": "int64",
}


@dataclass
class _Sum:
    calls: int = 0
    total_us: float = 0
    headroom_us: float | None = None
    """The kernel's part in its operator's time above the roofline."""
    operator: Calls | None = None


@run_table(SCHEMA, operator_work)
def launches(run: Run) -> list[dict[str, Any]]:
    rows = _rows(work, _batch(run)) if (work := operator_work(run)) else ()
    return sorted(rows, key=lambda row: (-(row["at_stake_us"] or 0), -row["total_us"], row["name"]))


def _rows(work: RunWork, batch: int | None) -> Iterator[dict[str, Any]]:
    sm = occupancy.multiprocessors(work.peaks.properties)
    units = occupancy.compute_units(work.peaks.properties)
    is_nvidia = any(word in (work.peaks.device or "") for word in ("NVIDIA", "Tesla"))
    if not (sm or units or is_nvidia):
        return
    for (name, detail, op, phase, *_), total in _sums(work).items():
        row = dict.fromkeys(SCHEMA) | {"name": name, "op": op, "phase": phase}
        row |= {"ranks": len(work.ranks), "calls": total.calls, "total_us": total.total_us}
        losses = _shape(row, sm, detail, total.operator) if sm else _on_amd(row, units, detail)
        if operator := total.operator:
            row["shapes"] = operator.signature.shapes
            odd = launch_advice.misaligned(operator.signature, work.limit(operator).precision)
            if odd and name == operator.kernel and not units:
                losses["alignment"], row["misaligned"] = odd, odd.dimensions
        if losses or row["grid"]:
            if "waves" in losses:
                losses["waves"] = _with_batches(row, losses["waves"], total, batch)
            yield row | _stakes(row, losses, total)


def _sums(work: RunWork) -> dict[tuple[Any, ...], _Sum]:
    sums: dict[tuple[Any, ...], _Sum] = defaultdict(_Sum)
    for rank in work.ranks:
        pieces = rank.timing.pieces
        columns = ["name", "detail", "op", "phase", "group", "calls", "total_ns"]
        for *key, group, calls, total_ns in pieces[pieces["kind"] == Kind.KERNEL][columns].values:
            operator = rank.timing.calls[group] if group != NONE else None
            total = sums[*key, operator and operator.signature]
            total.calls += calls
            total.total_us += total_ns / 1000
            total.operator = operator
            if operator and operator.total_ns and (least := work.limit(operator).bound):
                above = max(1 - least.time_us * 1000 * operator.count / operator.total_ns, 0)
                total.headroom_us = (total.headroom_us or 0) + above * total_ns / 1000
    return sums


def _shape(
    row: dict[str, Any], sm: Multiprocessors, detail: str | None, operator: Calls | None
) -> dict[str, Loss]:
    """Fill in the row's columns on occupancy, and return what its shape loses."""
    shape = occupancy.launch(detail)
    if shape is None or (filled := occupancy.occupancy(sm, shape)) is None:
        return {}
    row |= asdict(shape) | asdict(filled) | {"waves_us": 0.0, "occupancy_us": 0.0}
    row |= {"grid": str(list(shape.grid)), "block": str(list(shape.block))}
    grows = operator.signature if operator and _grows_with_batch(operator, row["name"]) else None
    losses = {"waves": launch_advice.underfilled(sm, shape, filled, row["name"], grows)}
    # Matrix kernels give up occupancy on purpose, for larger tiles.
    if kernel_family(row["name"]) not in MATRIX_FAMILIES:
        losses["occupancy"] = launch_advice.crowded(sm, shape, filled)
    return {problem: loss for problem, loss in losses.items() if loss}


def _on_amd(row: dict[str, Any], units: int | None, detail: str | None) -> dict[str, Loss]:
    """Fill in what needs no count of registers: a grid too small to reach every compute unit."""
    if not units or (shape := occupancy.grid(detail)) is None:
        return {}
    row |= {"grid": str(list(shape.grid)), "block": str(list(shape.block)), "waves_us": 0.0}
    row["blocks_per_sm"] = shape.blocks / units
    if shape.blocks >= units:
        return {}
    row |= {"limiter": "grid", "waves": 1}
    row |= dict.fromkeys(("last_wave_share", "wave_efficiency"), shape.blocks / units)
    said = f"Reaching every compute unit takes {units:,} blocks, not {shape.blocks:,}."
    return {"waves": Loss(1 - shape.blocks / units, said)}


def _grows_with_batch(operator: Calls, kernel: str) -> bool:
    """Tell whether the grid grows with the batch, unlike a weight gradient's or batch norm's."""
    own = operator.signature
    by_sample = own.is_matrix or own.family in ("elementwise", "pooling") or "layer_norm" in own.op
    forward = by_sample and operator.phase == "forward" and kernel == operator.kernel
    return forward or (own.family == "convolution" and "dgrad" in kernel)


def _stakes(row: dict[str, Any], losses: dict[str, Loss], total: _Sum) -> dict[str, Any]:
    """Work out the time at stake in each problem. No shape takes a kernel past its roofline."""
    stakes: dict[str, float | None] = {}
    above_floor_us = max(total.total_us - total.calls * launch_advice.SHORTEST_KERNEL_US, 0)
    for problem, loss in losses.items():
        own_us = None if loss.share is None else loss.share * total.total_us
        known_us = [time_us for time_us in (own_us, total.headroom_us) if time_us is not None]
        stakes[problem] = min(above_floor_us, *known_us) if known_us else None
    found: dict[str, Any] = {f"{problem}_us": time_us for problem, time_us in stakes.items()}
    if (row["wave_efficiency"] or 0) >= launch_advice.LOW_WAVE_EFFICIENCY:
        stakes.pop("waves", None)
    stakes = {problem: time_us for problem, time_us in stakes.items() if time_us != 0}
    if not stakes:
        return found | {"at_stake_us": 0.0}
    worst = max(stakes, key=lambda problem: stakes[problem] or 0)
    said = " ".join(losses[problem].suggestion for problem in dict.fromkeys([worst, *stakes]))
    return found | {"problem": worst, "at_stake_us": stakes[worst], "suggestion": said}


def _with_batches(row: dict[str, Any], loss: Loss, total: _Sum, measured: int | None) -> Loss:
    """Fill in the row's batches, if the first dimension is one or a multiple of the measured."""
    if not loss.size or total.operator is None:
        return loss
    own = total.operator.signature.family in launch_advice.BY_SAMPLE
    batch = loss.size if own else measured
    if not batch or loss.size % batch:
        return loss
    smaller, larger = ((size or 0) * batch // loss.size for size in (loss.smaller, loss.larger))
    larger *= larger > batch
    row |= {"batch": batch, "smaller_batch": smaller or None, "larger_batch": larger or None}
    if batch == loss.size or not (sizes := launch_advice.either([smaller, larger])):
        return loss
    return replace(loss, suggestion=f"{loss.suggestion} That is a batch of {sizes}, not {batch}.")


def _batch(run: Run) -> int | None:
    samples = set(run.steps.timings["samples"].tolist()) - {NONE}
    return samples.pop() if len(samples) == 1 else None
