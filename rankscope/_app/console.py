"""How a task speaks to the user while it runs. The command line decides where the words go."""

from collections.abc import Callable
from typing import Protocol

Tell = Callable[[str], None]


class Console(Protocol):
    def say(self, message: str) -> None:
        """Tell of progress."""

    def warn(self, message: str) -> None:
        """Tell of a fault that does not end the task."""

    def answer(self, text: str) -> None:
        """Give a result, which a script may read."""
