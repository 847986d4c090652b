"""Adds up perf's samples, by process and event."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePosixPath

from rankscope._pipeline.readers.perf.syntax import Frame, Record
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.tally import MAX_ROWS, Tally
from rankscope._pipeline.store.handover import Hotspots

_CLOCKS = ("cpu-clock", "task-clock")
_PREFERRED = (*_CLOCKS, "cycles")
_UNNAMED = "events"
_DRESSED = re.compile(r"(?:\w+/)?([^/:,]+)(?:[/,].*|:[a-zA-Z]{1,6})?")
"""Such as `cycles:ppp`, `cpu-clock/period=1000/` and, on a hybrid CPU, `cpu_atom/cycles/P`."""
_MOST_FRAMES = 10 * MAX_ROWS

_Function = tuple[str, str | None]
_Stack = tuple[_Function, ...]


class Samples:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        """By event."""
        self._costs: dict[tuple[str, int], Counter[_Stack]] = defaultdict(Counter)
        self._unweighted: set[str] = set()
        self._frames = self._times_us = 0
        self._has_addresses = False

    def add(self, record: Record, process: int, innermost_first: Sequence[Frame]) -> None:
        event, stack = plain_event(record.event), _stack(innermost_first)
        costs = self._costs[event, process]
        self._frames += len(stack) * (stack not in costs)
        if self._frames > _MOST_FRAMES:
            raise Unreadable(f"samples past the limit of {_MOST_FRAMES:,} distinct stack frames")
        costs[stack] += 1 if record.period is None else record.period
        self.counts[event] += 1
        self._times_us += (record.ns or 0) // 1000
        self._has_addresses |= bool(innermost_first)
        if record.period is None:
            self._unweighted.add(event)

    @property
    def checksum(self) -> int | None:
        """Alike for perf.data and for each text of it that has times."""
        digest = self._times_us, self.counts.total(), sum(self.totals().values())
        return zlib.crc32(ascii(digest).encode()) if self._times_us else None

    @property
    def event(self) -> str | None:
        """The one that counts, since costs in different units cannot be added: time, if any."""
        if not self._has_addresses:
            return None
        commonest = sorted(self.counts, key=lambda name: (":" in name, -self.counts[name]))
        return next((name for name in (*_PREFERRED, *commonest) if name in self.counts), None)

    def totals(self) -> dict[int, int]:
        chosen = self.event
        return {pid: own.total() for (event, pid), own in self._costs.items() if event == chosen}

    def hotspots(self, process: int) -> Hotspots | None:
        event, tally = self.event, Tally()
        if event is None or not (costs := self._costs.get((event, process))):
            return None
        unit = "samples" if event in self._unweighted else "s" if event in _CLOCKS else event
        for stack, cost in costs.items():
            functions = [tally.function(*function) for function in stack]
            tally.add_stack(functions, cost / 1e9 if unit == "s" else cost)
        return tally.finish(unit)


@lru_cache(maxsize=256)
def plain_event(event: str | None) -> str:
    found = _DRESSED.fullmatch(event or _UNNAMED)
    is_tracepoint = event and re.fullmatch(r"\w+:(?![ukhpPIGHSDWeb]+$)\w+", event)
    name = found[1] if found and not is_tracepoint else str(event)
    return "cycles" if name == "cpu-cycles" else name


def _stack(innermost_first: Sequence[Frame]) -> _Stack:
    """Name the functions, outermost first. As in `perf report`, inlined code is its caller's."""
    stack: list[_Function] = []
    outer = None
    for frame in reversed(innermost_first):
        is_inlined = outer and frame.address == outer.address and frame.module in ("inlined", None)
        # Without modules only the name tells inlining from recursion.
        if not (is_inlined and outer and (frame.module or frame.symbol != outer.symbol)):
            function = _function(frame.symbol, frame.module)
            if frame.symbol or stack[-1:] != [function]:
                stack.append(function)
        outer = frame
    return tuple(stack) or (_function(None, None),)


@lru_cache(maxsize=1 << 16)
def _function(symbol: str | None, path: str | None) -> _Function:
    """Addresses without a symbol are one function in each module."""
    module = None if path in (None, "inlined", "[unknown]") else PurePosixPath(str(path)).name
    return symbol or f"[{(module or 'unknown').strip('[]')}]", module
