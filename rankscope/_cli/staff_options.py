"""What `allocation` and `guidelines` share: their options, and reading what those name."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rankscope._analysis.centre.extension import Extension
from rankscope._base.wording import counted, printable
from rankscope._cli.terminal import warn
from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope._analysis.advice.rulebook import Rulebook
    from rankscope._analysis.centre.summary import Study
    from rankscope._pipeline.campaign.sites import Site as SiteSettings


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
    str | None, Option(metavar="D", help="Likewise. As in Slurm, that day itself is left out.")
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


def studies_in(
    sources: Sequence[Path], book: "Rulebook", workers: int | None, discreet: bool = False
) -> list["Study"]:
    """If `discreet`, no message names a file, since people name those after themselves."""
    if not sources:
        return []
    from rankscope._analysis.centre.sources import gather, without_disabled
    from rankscope._base.engine import open_engine

    remedy = "Leave out --anonymize to see which, and why."
    try:
        with open_engine(workers) as engine:
            gathered = gather(sources, engine)
    except RankscopeError:
        if discreet:
            raise RankscopeError(f"a source cannot be used. {remedy}") from None
        raise
    if discreet and gathered.warnings:
        warn(f"{counted(len(gathered.warnings), 'file')} skipped among the sources. {remedy}")
    else:
        warn_of(gathered.warnings)
    return [without_disabled(study, book) for study in gathered.studies]


def site_named(name: str | None) -> "SiteSettings | None":
    from rankscope._at_site import load_site

    return load_site(name) if name else None


def rulebook_of(site: "SiteSettings | None") -> "Rulebook":
    from rankscope._analysis.advice.rulebook import rulebook

    return rulebook(site.advice.as_data() if site else {})
