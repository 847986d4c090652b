"""Folded stacks, such as `main;train;load 12`, as flame graph tools and py-spy write them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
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
_PROCESS = re.compile(r'(?:^|";)(process [0-9]+):"')
_PROCESSES = re.compile(r'(?s).*"(?=(?:;| [0-9]+$)[^"]*\Z)', re.MULTILINE)
_MOST_LINES_OF_A_COMMAND = 10_000
_LINES_SEEN = 50


def _split(line: str) -> tuple[str, float] | None:
    *stack, count = line.rsplit(None, 1)
    return ("".join(stack), float(count)) if _COUNT.fullmatch(count) else None


def _stacks(lines: Iterable[str]) -> Iterator[str]:
    return (line for line in _without_commands(lines) if line.strip() and line[0] != "#")


def _without_commands(lines: Iterable[str]) -> Iterator[str]:
    """Cut py-spy's `process 7:"COMMAND"` down to its number, since a command may hold secrets.

    Nothing in it is escaped, not even a line end, so a stack lasts until the next one starts.
    """
    held: list[str] = []
    for line in chain(lines, [None]):
        starts = line is None or _PROCESS.match(line)
        if held and (starts or len(held) == _MOST_LINES_OF_A_COMMAND):
            text, held = "\n".join(held), []
            if found := _PROCESSES.match(text):
                text = ";".join(_PROCESS.findall(found[0])) + text[found.end() :]
            yield from text.split("\n") if found else ["(cut off)"]
        if line is not None and (starts or held):
            held.append(line)
        elif line is not None:
            yield line


def recognises(head: bytes) -> bool:
    whole, _, last = head.decode(errors="replace").rpartition("\n")
    lines = list(islice(_stacks((whole or last).splitlines()), _LINES_SEEN))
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
    for line in _stacks(lines_of(content)):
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
