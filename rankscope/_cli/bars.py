"""Progress as bars on a terminal, and in a log as a plain line now and then."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

from rankscope._base.progress import Advance
from rankscope._cli.terminal import say

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BETWEEN_DRAWINGS = 0.1


def display(doing: str, total: int) -> AbstractContextManager[Advance]:
    can_draw = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return _bar(doing, total) if can_draw else nullcontext(_lines(doing, total))


def _lines(doing: str, total: int) -> Advance:
    counts = _now_and_then(_SECONDS_BETWEEN_LINES, time.monotonic())

    def advance() -> None:
        if done := next(counts):
            say(f"{doing}: {done:,} of {total:,}")

    return advance


@contextmanager
def _bar(doing: str, total: int) -> Iterator[Advance]:
    bars, counts = _bars(), _now_and_then(_SECONDS_BETWEEN_DRAWINGS, time.monotonic())
    task = bars.add_task(doing, total=total)
    bars.start()

    def advance() -> None:
        if done := next(counts):
            bars.update(task, completed=done, refresh=True)

    try:
        yield advance
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


def _now_and_then(seconds: float, shown_at: float) -> Iterator[int]:
    """Count from 1, but yield 0 until `seconds` have passed since the last count yielded."""
    for done in range(1, sys.maxsize):
        is_due = time.monotonic() - shown_at >= seconds
        shown_at = time.monotonic() if is_due else shown_at
        yield done if is_due else 0


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    # A thread that refreshed them could hold a lock just when workers are forked.
    return Progress(
        *("{task.description}", BarColumn(), MofNCompleteColumn()),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
