"""Finds the steps of one trace, as its host saw them."""

import re
from collections import defaultdict
from itertools import pairwise

import numpy as np

from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.parts import StepMark
from rankscope._pipeline.store.periods import period_ends_ns
from rankscope._pipeline.store.schema import NONE, Array, Kind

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
_OPTIMIZER_RANGE = re.compile(
    r"^(optimi[sz]er([ _.-]?step)?|opt(im)?[ _.-]step)(\(\))?$", re.IGNORECASE
)
_LITTLE_WORK_SHARE = 0.1


def find_steps(events: Events, is_cut: bool) -> tuple[str | None, list[StepMark]]:
    """Return what the steps were taken from, and the steps."""
    if marked := _marked_steps(events, is_cut):
        return "profiler", marked
    ends_ns = _ends_of_updates(events)
    ranges, updates = _own_ranges(events), _between(ends_ns)
    if ranges and not (updates and _contradict(updates, ranges)):
        return "ranges", ranges
    if ends_ns:  # With a single update, whatever else repeats is only a piece of a step.
        return "optimizer" if updates else None, updates
    fetches, periods = _between(_starts_of_fetches(events)), _between(period_ends_ns(events))
    if fetches and not (periods and _contradict(periods, fetches)):
        return "loader", fetches
    return "kernels" if periods else None, periods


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
    return _renumbered(best, events) if best else []


def _renumbered(ranges: list[StepMark], events: Events) -> list[StepMark]:
    """Number ranges that have no numbers, or start again in each epoch, and mark the breaks.

    Without numbers, a break is a gap with far more work than usual, such as a validation.
    """
    if ranges[0].step != NONE:
        breaks = np.diff([mark.step for mark in ranges]) != 1
    else:
        edges = [edge for mark in ranges for edge in (mark.start_ns, mark.end_ns)]
        work = np.diff(np.searchsorted(_work_ns(events), edges))
        inside, between = work[::2], work[1::2]
        usual = np.quantile(between, 0.5, method="lower") if len(between) else 0
        breaks = between > np.median(inside) + 2 * usual
    return [
        StepMark(step, mark.start_ns, mark.end_ns, step > 1 and bool(breaks[step - 2]))
        for step, mark in enumerate(ranges, start=1)
    ]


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


def _between(edges_ns: list[int]) -> list[StepMark]:
    """Take steps from their edges. What lies before or after may be only part of a step."""
    return [StepMark(step, *span) for step, span in enumerate(pairwise(edges_ns), start=1)]


def _ends_of_updates(events: Events) -> list[int]:
    """Find the updates. Optimizer calls with no backward pass between are one."""
    calls = events.load([Kind.OPTIMIZER])
    if not len(calls):
        ranges = events.load([Kind.ANNOTATION], "name")
        calls = ranges[events.match(ranges["name"], _OPTIMIZER_RANGE)]
    if len(backward_ns := np.sort(events.load([Kind.BACKWARD])["start_ns"])) and len(calls):
        ends = np.sort(calls["end_ns"])
        return list(ends[np.append(np.diff(np.searchsorted(backward_ns, ends)) > 0, True)].tolist())
    return [end for _, end in _bursts(calls, events)]


def _starts_of_fetches(events: Events) -> list[int]:
    calls = events.load([Kind.INPUT], "thread")
    if not len(calls):
        return []
    thread = np.bincount(calls["thread"], calls["end_ns"] - calls["start_ns"]).argmax()
    return [start for start, _ in _bursts(calls[calls["thread"] == thread], events)]


def _bursts(calls: Array, events: Events) -> list[tuple[int, int]]:
    """Join calls that have little of the model's work between them, and return their edges."""
    calls = calls[np.argsort(calls["start_ns"])]
    starts, ends = calls["start_ns"], np.maximum.accumulate(calls["end_ns"])
    if len(calls) > 1:
        work = np.diff(np.searchsorted(_work_ns(events), [ends[:-1], starts[1:]]), axis=0)[0]
        # The busiest gaps may hold a validation.
        apart = work > _LITTLE_WORK_SHARE * max(np.quantile(work, 0.9, method="nearest"), 0)
        starts, ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _work_ns(events: Events) -> Array:
    return np.sort(events.load(_WORK)["start_ns"])
