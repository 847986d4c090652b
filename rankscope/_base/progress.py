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
    """Call what it yields after each piece of work."""
    pid, display = _display.get() or (None, None)
    return display(doing, total) if display and pid == os.getpid() and total else nullcontext(_skip)


def each(doing: str, items: Sequence[Item]) -> Iterator[Item]:
    with counting(doing, len(items)) as advance:
        for item in items:
            yield item
            advance()


def _skip() -> None:
    pass
