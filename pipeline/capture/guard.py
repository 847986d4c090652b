"""A fault in capture ends capture, and never reaches the training."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class Guard:
    def __init__(self, give_up: Callable[[str], None]) -> None:
        self.off = False
        self._give_up = give_up

    def __call__(self, function: Callable[..., None], *arguments: Any) -> None:
        if self.off:
            return
        try:
            function(*arguments)
        except Exception as error:
            self.off = True
            with suppress(Exception):
                self._give_up(f"Capture failed ({type(error).__name__}: {error}).")

    def around(self, function: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: self(function, *arguments)


def within(limit_s: float, task: Callable[[], Any]) -> Any:
    """Run a task for up to `limit_s`. Return its result, or None if it raised or is not done."""
    results, done = [], _thread.allocate_lock()

    def attempt() -> None:
        with suppress(Exception):
            results.append(task())
        done.release()

    done.acquire()
    _thread.start_new_thread(attempt, ())
    done.acquire(timeout=limit_s)
    return results[0] if results else None
