"""Calls into the operating system, and samples of the CPU."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, islice, pairwise
from pathlib import PurePosixPath
from statistics import median

from rankscope._pipeline.readers.nsys.database import Database, thread_name
from rankscope._pipeline.readers.nsys.rows import Meaning, Row
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.tally import MAX_ROWS, Tally
from rankscope._pipeline.store.handover import Hotspots
from rankscope._pipeline.store.schema import NONE, Kind, Note

OS_CALLS = "OSRT_API"
SAMPLES = "COMPOSITE_EVENTS"
_FRAMES = "SAMPLING_CALLCHAINS"
_FRAME_COLUMNS = {"id", "symbol", "module", "stackDepth"}

_IS_CALL = "eventClass IN (27, -1)"
"""Other classes say that tracing started or stopped."""
_IS_SAMPLE = "cpuCycles != 0"
"""The others are stacks taken when a thread was switched out."""
_TRIGGER = re.compile(r"[Ee]vent '([^']+)', with sampling period ([0-9]{1,12})")
_GAPS = range(20, 10_000)


def os_calls(database: Database, owner: int) -> Iterator[Row]:
    @lru_cache(maxsize=1 << 14)
    def meaning(thread: int, name_id: int) -> Meaning:
        return Meaning(
            Kind.OS_CALL, database.string(name_id) or "unnamed call", thread_name(thread)
        )

    calls = database.select(OS_CALLS, "start end globalTid nameId eventClass", owner, _IS_CALL)
    for start, end, thread, name_id, _ in calls:
        yield start, end, NONE, NONE, meaning(thread, name_id)


def hotspots(database: Database, owner: int, since_ns: int, notes: list[Note]) -> Hotspots | None:
    """Add up the CPU samples of a process.

    By default only one sample in four has its callers. The others of the same function are shared
    among those stacks, so self cost is exact and inclusive cost is not understated.
    """
    tally = Tally()
    by_function: dict[int, Counter[tuple[int, ...]]] = defaultdict(Counter)
    frames = 0
    for stack in _stacks(database, owner, since_ns, tally):
        frames += len(stack) * (stack not in by_function[stack[-1]])
        by_function[stack[-1]][stack] += 1
        if frames > 10 * MAX_ROWS:
            raise Unreadable(f"samples past the limit of {10 * MAX_ROWS:,} distinct stack frames")
    if not by_function:
        return None
    cost, unit = _cost_of_a_sample(database, owner, notes)
    for function, stacks in by_function.items():
        total = stacks.total()
        if len(stacks) > 1:
            stacks.pop((function,), None)
        share = total / stacks.total()
        for stack, count in stacks.items():
            tally.add_stack(stack, count * share * cost)
    return tally.finish(unit)


def _stacks(
    database: Database, owner: int, since_ns: int, tally: Tally
) -> Iterator[tuple[int, ...]]:
    """Yield stacks, outermost first. Addresses without a symbol are one function in each module."""

    @lru_cache(maxsize=1 << 16)
    def function(symbol: int, module_id: int) -> tuple[int, bool]:
        name, path = database.string(symbol) or "0x", database.string(module_id)
        module = PurePosixPath(path).name if path else None
        is_named = not name.startswith("0x")
        name = name if is_named else f"[{(module or 'unknown').strip('[]')}]"
        return tally.function(name, module), is_named

    if owner not in database.shares(SAMPLES) or not database.columns(_FRAMES) >= _FRAME_COLUMNS:
        return
    where = f"{_IS_SAMPLE} AND start >= {since_ns:d}"
    samples = database.statement(SAMPLES, "id start cpuCycles", owner, where)
    frames = database.query(
        f"SELECT id, symbol, module FROM {_FRAMES} WHERE id IN (SELECT id FROM ({samples})) "
        "ORDER BY id, stackDepth"
    )
    for _, chain in groupby(frames, key=lambda frame: frame[0]):
        stack: list[int] = []
        for _, symbol, module in chain:
            number, is_named = function(symbol, module)
            if is_named or stack[-1:] != [number]:
                stack.append(number)
        yield tuple(reversed(stack))


def _cost_of_a_sample(database: Database, owner: int, notes: list[Note]) -> tuple[float, str]:
    """Return a sample's cost and unit. nsys samples by time, instructions or cycles."""
    said = (_TRIGGER.search(text or "") for (text,) in database.select("DIAGNOSTIC_EVENT", "text"))
    if trigger := next(filter(None, said), None):
        event, period = trigger[1].lower(), int(trigger[2])
        if "(sw)" in event or "clock" in event.replace("-", " ").split():
            return period / 1e9, "s"
        if "instructions" in event:
            return period, "instructions"
    times = database.select(SAMPLES, "globalTid start cpuCycles", owner, _IS_SAMPLE, "1, 2")
    gaps = [b[1] - a[1] for a, b in pairwise(islice(times, _GAPS.stop)) if a[0] == b[0]]
    if len(gaps) < _GAPS.start:
        return 1, "samples"
    message = (
        "the CPU was not sampled by the clock, or the export does not say so: hotspots' seconds "
        "are estimated from the usual time between samples"
    )
    notes.append(Note("estimated_sample_time", message, level="info"))
    return median(gaps) / 1e9, "s"
