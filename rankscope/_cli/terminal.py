"""How commands print: progress and warnings go to stderr, and results to stdout.

The module itself is the `Console` that they hand to `_app`.
"""

import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rankscope._base.wording import printable

if TYPE_CHECKING:
    import pandas as pd


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[Format, Option(help="Only text is rounded.")]


def show(rows: "pd.DataFrame", format: Format) -> None:
    from rankscope._analysis.report.formats import FORMATS

    sys.stdout.flush()
    sys.stdout.buffer.write(FORMATS[format](rows).encode())
    sys.stdout.flush()


def conclude(conclusions: Sequence[str], rows: "pd.DataFrame", format: Format) -> None:
    """Print the conclusions, to stderr if the table is for programs, and then the table."""
    from rankscope._analysis.report.formats import for_people

    if format is Format.TEXT:
        print(*map(printable, conclusions), "", sep="\n")
    elif conclusions:
        say("\n".join(map(printable, conclusions)))
    show(for_people(rows) if format is Format.TEXT else rows, format)


def answer(text: str) -> None:
    print(text)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
