"""A fault in capture ends capture, and never the training."""

from __future__ import annotations

import sys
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
            reason = f"Capture failed ({type(error).__name__}: {error})."
            with suppress(Exception):
                sys.stderr.write(f"rankscope: {reason} The program runs on.\n")
            with suppress(Exception):
                self._give_up(reason)

    def around(self, function: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: self(function, *arguments)
