"""How a task speaks to the user while it runs. The command line decides where the words go."""

from collections.abc import Callable, Iterable
from typing import Protocol

from rankscope._base.wording import printable

Tell = Callable[[str], None]


class Console(Protocol):
    def say(self, message: str) -> None:
        """Tell of progress."""

    def warn(self, message: str) -> None:
        """Tell of a fault that does not end the task."""

    def answer(self, text: str) -> None:
        """Give a result, which a script may read."""


def tell_each(tell: Tell, messages: Iterable[str]) -> None:
    """Pass on messages that may quote a user's file, made safe for a terminal."""
    for message in messages:
        tell(printable(message))
