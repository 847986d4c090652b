"""Finds the steps of one trace, as its host saw them."""

import re
from collections import defaultdict
from itertools import pairwise

import numpy as np

from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.schema import NONE, Kind, StepMark

_WORK = (Kind.OPERATOR, Kind.LAUNCH, Kind.COMM_CALL)
_STEP_RANGE = re.compile(
    r"(?:epoch\W{0,3}_?[0-9]+[\W_]{1,3})?"
    r"((?:(?:train|training|global|mini|time|profiler)[ _.-]?)?(?:step|iter|iteration|batch))"
    r"(?:[\W_]{0,3}([0-9]{1,15})(?: ?(?:/|of) ?[0-9]+)?[])]?)?",
    re.IGNORECASE,
)
_MAY_BE_A_PIECE = ("step", "batch")
"""Without a number, these may stand for the optimizer's call, or the fetching of a batch."""
_LEAST_COVERED_SHARE = 0.5


def find_steps(events: Events, is_cut: bool) -> tuple[str | None, list[StepMark]]:
    """Return what the steps were taken from, and the steps."""
    if marked := _marked_steps(events, is_cut):
        return "profiler", marked
    ranges, updates = _own_ranges(events), _steps_between_updates(events)
    if ranges and not (updates and _contradict(updates, ranges)):
        return "ranges", ranges
    return ("optimizer", updates) if updates else (None, [])


def step_range(name: str) -> tuple[str, int | None] | None:
    """Return the word and the number in a name that users give a step, such as `iteration 3`."""
    found = _STEP_RANGE.fullmatch(name.strip())
    return (found[1].lower(), int(found[2]) if found[2] else None) if found else None


def _own_ranges(events: Events) -> list[StepMark]:
    """Take steps from the user's ranges: of `step` inside `iteration`, the longer kind."""
    ranges = events.load([Kind.ANNOTATION], "name", "thread")
    codes = np.unique(ranges["name"])
    named = zip(codes.tolist(), map(step_range, events.text(codes)), strict=True)
    steps = {code: step for code, step in named if step}
    ranges = ranges[np.isin(ranges["name"], list(steps))]
    ranges = ranges[np.lexsort((-ranges["end_ns"], ranges["start_ns"]))]
    kinds: dict[tuple[str, int], list[StepMark]] = defaultdict(list)
    for start, end, code, thread in ranges[["start_ns", "end_ns", "name", "thread"]].tolist():
        word, number = steps[code]
        own = kinds[word, thread]
        if not own or start >= own[-1].end_ns:
            own.append(StepMark(NONE if number is None else number, start, end))
    likely = (own for (word, _), own in kinds.items() if not _is_a_piece(word, own))
    best: list[StepMark] = max(likely, key=_length_ns, default=[])
    if all(0 <= a.step < b.step for a, b in pairwise(best)) and best and best[0].step != NONE:
        return best
    # Without numbers, or with numbers that start again in each epoch.
    return [StepMark(step, mark.start_ns, mark.end_ns) for step, mark in enumerate(best, start=1)]


def _length_ns(steps: list[StepMark]) -> int:
    return sum(step.end_ns - step.start_ns for step in steps)


def _is_a_piece(word: str, ranges: list[StepMark]) -> bool:
    if word not in _MAY_BE_A_PIECE or ranges[0].step != NONE:
        return False
    span_ns = ranges[-1].end_ns - ranges[0].start_ns
    return len(ranges) < 2 or _length_ns(ranges) < _LEAST_COVERED_SHARE * span_ns


def _contradict(updates: list[StepMark], ranges: list[StepMark]) -> bool:
    """Return whether the ranges are no steps: the whole loop, or several to one update."""
    first_ns, last_ns = updates[0].start_ns, updates[-1].end_ns
    if len(ranges) == 1:
        return len(updates) > 1 and ranges[0].start_ns <= first_ns and last_ns <= ranges[0].end_ns
    return sum(first_ns <= mark.start_ns < last_ns for mark in ranges) >= 2 * len(updates)


def _marked_steps(events: Events, is_cut: bool) -> list[StepMark]:
    marks = events.load([Kind.STEP], "name")
    marks = marks[np.lexsort((-marks["end_ns"], marks["start_ns"]))]
    steps: list[StepMark] = []
    for mark, name in zip(marks, events.text(marks["name"]), strict=True):
        step = StepMark(int(name.rpartition("#")[2]), int(mark["start_ns"]), int(mark["end_ns"]))
        is_a_copy = steps and step.step == steps[-1].step and step.start_ns < steps[-1].end_ns
        if not is_a_copy:
            steps.append(step)
    # A profiler that stops right after `step()` leaves a last range with nothing in it.
    if len(steps) > 1 and not is_cut:
        work = events.load(_WORK)["start_ns"]
        if len(work) and work.max() < steps[-1].start_ns:
            steps.pop()
    return steps


def _steps_between_updates(events: Events) -> list[StepMark]:
    """Take steps from updates. Optimizer calls with no backward pass between are one.

    What precedes the first update may be only part of a step, and is left out.
    """
    ends = np.sort(events.load([Kind.OPTIMIZER])["end_ns"])
    if len(ends) < 2:
        return []
    backward_before = np.searchsorted(np.sort(events.load([Kind.BACKWARD])["start_ns"]), ends)
    updates = ends[np.append(np.diff(backward_before) > 0, True)].tolist()
    return [StepMark(step, *span) for step, span in enumerate(pairwise(updates), start=1)]
