"""Long work counts its pieces here. Only the command line shows them: the API prints nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]

_display: ContextVar[tuple[int, Display] | None] = ContextVar("display", default=None)
"""With the id of its process, since a forked worker inherits it and must not draw as well."""


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set((os.getpid(), display))
    try:
        yield
    finally:
        _display.reset(token)


def counting(doing: str, total: int) -> AbstractContextManager[Advance]:
    """Count pieces of work. Call what it yields after each."""
    pid, display = _display.get() or (None, None)
    is_shown = pid == os.getpid() and total
    return display(doing, total) if display and is_shown else nullcontext(lambda: None)


def each(doing: str, items: Sequence[Item]) -> Iterator[Item]:
    with counting(doing, len(items)) as advance:
        for item in items:
            yield item
            advance()
