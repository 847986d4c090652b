"""Finds what the profiler lost, or a cut removed, and the steps that this spoils."""

import numpy as np

from rankscope._base.wording import counted, spans
from rankscope._pipeline.store.parts import StepMark
from rankscope._pipeline.store.schema import Array, Note

_MOST_LOST_SHARE = 0.25
_LEAST_SHARE_OF_USUAL_WORK = 0.6


def without_spoilt_steps(
    steps: list[StepMark], lost_ns: Array, work_ns: Array, is_cut: bool
) -> tuple[list[StepMark], list[Note]]:
    """Return the steps that have enough of their records, and notes on what was lost.

    `lost_ns` are the times of launches without a kernel. `work_ns` are those of the other launches,
    or of the operators in a trace without a GPU.
    """
    lost, work = _per_step(steps, lost_ns), _per_step(steps, work_ns)
    spoilt = lost > _MOST_LOST_SHARE * (lost + work)
    if is_cut and len(steps) > 1:
        # Kineto writes the steps' ranges before their content, so whole ranges may be left empty.
        reached = max(np.flatnonzero(work), default=0)
        is_whole = reached == len(steps) - 1 and work[-1] >= _LEAST_SHARE_OF_USUAL_WORK * work.max()
        spoilt[reached:] |= not is_whole
    notes = []
    if len(lost_ns):
        message = (
            f"{counted(len(lost_ns), 'launch', 'launches')} without a kernel: "
            "the profiler lost records, so idle time is overstated"
        )
        notes.append(Note("lost_kernels", message, len(lost_ns)))
    if numbers := [step.step for step, bad in zip(steps, spoilt, strict=True) if bad]:
        message = (
            f"left out {counted(len(numbers), 'step')} with too many records missing "
            f"({', '.join(spans(numbers)[:12])})"
        )
        notes.append(Note("spoilt_steps", message, len(numbers)))
    return [step for step, bad in zip(steps, spoilt, strict=True) if not bad], notes


def _per_step(steps: list[StepMark], times_ns: Array) -> Array:
    edges = np.array([(step.start_ns, step.end_ns) for step in steps], np.int64).reshape(-1, 2)
    return np.diff(np.searchsorted(np.sort(times_ns), edges))[:, 0]
