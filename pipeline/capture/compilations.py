"""What torch.compile has compiled and where its graphs break, from Dynamo's own counters."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import suppress
from typing import Any

from .stacks import is_installed, place_at

_MOST_STEPS = 256


class Compilations:
    def __init__(self) -> None:
        self._total_ns = 0
        self._by_step: list[tuple[int, int]] = []

    def lap(self, step: int) -> None:
        spent = getattr(sys.modules.get("torch._dynamo.utils"), "cumulative_time_spent_ns", {})
        total_ns = int(spent.get("entire_frame_compile", 0))
        if total_ns > self._total_ns and len(self._by_step) < _MOST_STEPS:
            self._by_step.append((step, total_ns - self._total_ns))
        self._total_ns = total_ns

    def describe(self) -> dict[str, Any] | None:
        """Return the facts, unless nothing was compiled or this torch keeps them otherwise."""
        with suppress(Exception):
            if self._by_step:
                dynamo = sys.modules["torch._dynamo.utils"]
                return {"steps_ns": list(self._by_step), **_repeats(dynamo), **_breaks(dynamo)}
        return None


def _repeats(dynamo: Any) -> dict[str, Any]:
    functions = Counter(
        place_at(one.co_name, one.co_filename, one.co_firstlineno)
        for one in dynamo.get_compilation_metrics()
        if one.co_name and one.cache_size
    )
    place, count = next(iter(functions.most_common(1)), (None, 0))
    refusals = " ".join(dynamo.counters["unimplemented"]).lower().replace("_", " ")
    gave_up = "recompile limit" in refusals or "cache size limit" in refusals
    return {"repeats": count, "repeated_at": place, "gave_up": gave_up}


def _breaks(dynamo: Any) -> dict[str, Any]:
    """Count the lines at which graphs break. A break in a library counts at the user's call."""
    lines: Counter[str] = Counter()
    for reason in list(dynamo.graph_break_reasons):
        frames = [one for one in reason.user_stack if not is_installed(one.filename)]
        for frame in (frames or reason.user_stack)[-1:]:
            lines[place_at(frame.name, frame.filename, frame.lineno)] += 1
    return {"breaks": len(lines), "broken_at": next(iter(lines), None)}
