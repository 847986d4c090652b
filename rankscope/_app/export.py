"""Writes one run's ranks and steps on one clock, for Perfetto."""

from collections.abc import Sequence
from pathlib import Path

from isal import igzip

from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.timeline import excerpts
from rankscope._analysis.report import perfetto
from rankscope._app.console import Console
from rankscope._app.sources import open_campaign
from rankscope._base import atomic, outputs, progress
from rankscope._base.engine import LocalEngine
from rankscope._base.wording import byte_size, counted, named_ranks, printable
from rankscope._pipeline.readers.registry import is_export
from rankscope.errors import RankscopeError

_MANY_EVENTS = 5_000_000


def export_timeline(
    sources: Sequence[Path],
    out: Path,
    run: str | None,
    ranks: set[int] | None,
    steps: range | None,
    workers: int | None,
    console: Console,
) -> None:
    """Write the file `out`. By default it holds all of the main run."""
    _refuse_to_replace(out)
    chosen = _chosen_run(open_campaign(sources, LocalEngine(workers), console.warn), run)
    wanted = excerpts(chosen, ranks, steps)
    if apart := [each.rank.number for each in wanted if each.rank.island != wanted[0].rank.island]:
        console.warn(
            f"nothing ties the clock of {named_ranks(apart)} to that of rank "
            f"{wanted[0].rank.number}. Each clock starts at zero: do not compare across them."
        )
    opener = igzip.open if out.suffix == ".gz" else open
    target = outputs.followed(out)
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(target) as draft, opener(draft, "wb") as file:
        events = perfetto.write(file, progress.each("Exporting ranks", wanted))
    console.say(
        f"{printable(chosen.info.name)}: {counted(events, 'event')} of "
        f"{named_ranks(each.rank.number for each in wanted)}, {byte_size(out.stat().st_size)}."
    )
    if events > _MANY_EVENTS:
        console.warn("a browser may lack the memory for so many. Choose with --ranks and --steps.")


def _refuse_to_replace(out: Path) -> None:
    if blocker := next((folder for folder in out.parents if folder.is_file()), None):
        raise RankscopeError(f"{blocker} is a file, not a folder. Choose another --out.")
    if out.exists() and not is_export(out):
        raise RankscopeError(f"{out} exists, and is no earlier export. Choose another --out.")


def _chosen_run(campaign: Campaign, name: str | None) -> Run:
    runs = {run.name: run for run in campaign.runs}
    if name is None:
        return campaign.main_run
    if name not in runs:
        raise RankscopeError(f"--run: there is no run `{name}`. Runs: {', '.join(runs)}.")
    return runs[name]
