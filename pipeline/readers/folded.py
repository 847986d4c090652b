"""Folded stacks, such as `main;train;load 12`, as flame graph tools and py-spy write them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.tally import Tally
from rankscope._pipeline.readers.text import cut_short, lines_of
from rankscope._pipeline.store.handover import Header, Hotspots

_COUNT = re.compile(r"[0-9]{1,18}(?:\.[0-9]{1,18})?")
_MARK = re.compile(r"_\[[kijw0-9]\]$")
"""Of the kernel's, inlined, compiled or a waker's code, for the colours of a flame graph."""
_OF_PY_SPY = re.compile(r"(.+) \(([^()]+\.\w+|<[^()]+>)(?::[0-9]+)?\)")
_LINES_SEEN = 50


def _split(line: str) -> tuple[str, float] | None:
    *stack, count = line.rsplit(None, 1)
    return ("".join(stack), float(count)) if _COUNT.fullmatch(count) else None


def _is_text(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")


def recognises(head: bytes) -> bool:
    whole, _, last = head.decode(errors="replace").rpartition("\n")
    lines = list(filter(_is_text, (whole or last).splitlines()))[:_LINES_SEEN]
    found = [split[0] for line in lines if (split := _split(line))]
    has_callers = any(re.search(r"[^\s;];[^\s;]", stack) for stack in found)
    return b"\0" not in head and has_callers and len(found) >= 0.9 * len(lines)


def read(path: Path) -> Iterator[Hotspots | Header]:
    content, tally = Content(path), Tally()

    @lru_cache(maxsize=1 << 16)
    def function(frame: str) -> int:
        # py-spy's line is that of the sample, and would split a function into many.
        if found := _OF_PY_SPY.fullmatch(frame):
            return tally.function(found[1], file=found[2])
        return tally.function(_MARK.sub("", frame) or "[unknown]")

    lines = damaged = doubled = 0
    for line in filter(_is_text, lines_of(content)):
        if split := _split(line):
            stack, count = split
            tally.add_stack([function(frame.strip()) for frame in stack.split(";")], count)
            lines += 1
            doubled += " " in stack and _split(stack) is not None
        else:
            damaged += 1
    if not lines:
        raise Unreadable("folded stacks without a whole line")
    if doubled == lines:
        raise Unreadable("folded stacks with two counts, as of a comparison; give each profile")
    notes = [cut_short(f"{counted(max(damaged, 1), 'line')} left out")]
    yield tally.finish("samples")
    yield Header(
        format="folded",
        is_trace=False,
        checksum=content.checksum,
        notes=notes if damaged or content.is_cut else [],
    )
