"""Finds the steps of one trace, as its host saw them."""

from itertools import pairwise

import numpy as np

from rankscope.pipeline.store.events import Events
from rankscope.pipeline.store.schema import Kind, StepMark

_WORK = (Kind.OPERATOR, Kind.LAUNCH, Kind.COMM_CALL)


def find_steps(events: Events, is_cut: bool) -> tuple[str | None, list[StepMark]]:
    """The steps, and what they were taken from."""
    if marked := _marked_steps(events, is_cut):
        return "profiler", marked
    if updates := _steps_between_updates(events):
        return "optimizer", updates
    return None, []


def _marked_steps(events: Events, is_cut: bool) -> list[StepMark]:
    marks = np.sort(events.load([Kind.STEP], "name"), order="start_ns")
    steps: list[StepMark] = []
    for mark, name in zip(marks, events.text(marks["name"]), strict=True):
        step = StepMark(int(name.rpartition("#")[2]), int(mark["start_ns"]), int(mark["end_ns"]))
        if not steps or step.step != steps[-1].step:
            steps.append(step)
    # A profiler that stops right after `step()` leaves a last range with nothing in it.
    if len(steps) > 1 and not is_cut:
        work = events.load(_WORK)["start_ns"]
        if len(work) and work.max() < steps[-1].start_ns:
            steps.pop()
    return steps


def _steps_between_updates(events: Events) -> list[StepMark]:
    """Optimizer calls with no backward pass between them are one update.

    What precedes the first update may be only part of a step, and is left out.
    """
    ends = np.sort(events.load([Kind.OPTIMIZER])["end_ns"])
    if len(ends) < 2:
        return []
    backward_before = np.searchsorted(np.sort(events.load([Kind.BACKWARD])["start_ns"]), ends)
    updates = ends[np.append(np.diff(backward_before) > 0, True)].tolist()
    return [StepMark(step, *span) for step, span in enumerate(pairwise(updates), start=1)]
