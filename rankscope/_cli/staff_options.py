"""The options that `allocation` and `guidelines` share."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from rankscope._analysis.centre.extension import Extension
from rankscope._base.wording import printable
from rankscope._cli.terminal import warn


class Readers(StrEnum):
    OWNER = "owner"
    GROUP = "group"
    ALL = "all"


Sacct = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Saved output of sacct, or - for standard input. Repeatable."),
]
Columns = Annotated[
    str | None, Option(metavar="JobID,...", help="The --format of a dump that has no header.")
]
Since = Annotated[
    str | None,
    Option(metavar="D", help="2026-01-31, 2026-01-31T14:00, now-30days, last-month, this-year."),
]
Until = Annotated[
    str | None, Option(metavar="D", help="The end, written like --since. That day is left out.")
]
Cluster = Annotated[
    str | None, Option(metavar="NAME", help="Only this cluster. It names that of a dump without.")
]
Extend = Annotated[
    Extension | None,
    Option(help="Also estimate for the same user's unprofiled jobs that are alike in this."),
]
Site = Annotated[
    str | None, Option(metavar="NAME|FILE", help="The site whose charge and advice apply.")
]
ReadableBy = Annotated[Readers, Option(help="Who may read what is written.")]


def warn_of(warnings: Iterable[str]) -> None:
    for warning in warnings:
        warn(printable(warning))
