"""The `Console` of the commands: progress and warnings go to stderr, and results to stdout."""

import sys


def answer(text: str) -> None:
    print(text)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
