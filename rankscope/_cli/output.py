"""How a command prints its table."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rankscope._base.wording import printable
from rankscope._cli.terminal import say

if TYPE_CHECKING:
    import pandas as pd


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[Format, Option(help="Only text is rounded.")]


def show(rows: "pd.DataFrame", format: Format, conclusions: Sequence[str] = ()) -> None:
    """Print a table and its conclusions, which go to stderr if the table is for programs."""
    from rankscope._analysis.report.formats import FORMATS

    sys.stdout.buffer.write(FORMATS[format](rows).encode())
    sys.stdout.flush()
    if conclusions and format is Format.TEXT:
        print("", *map(printable, conclusions), sep="\n")
    elif conclusions:
        say("\n".join(map(printable, conclusions)))
