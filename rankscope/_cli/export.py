from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope._base.wording import byte_size, counted, named_ranks, printable
from rankscope._cli.source_options import Sources, Workers
from rankscope._cli.terminal import say, warn
from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope._pipeline.store.reader import Run, Store

_MANY_EVENTS = 5_000_000


def export(
    sources: Sources,
    out: Annotated[Path, typer.Option(metavar="FILE", help="JSON, gzipped if it ends in .gz.")],
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the largest with a trace.")
    ] = None,
    ranks: Annotated[str | None, typer.Option(metavar="0,4-7", help="Default: all.")] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="N|FIRST-LAST", help="Default: the whole trace.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Write ranks and steps on one clock, for Perfetto.

    \b
    rankscope export study --out timeline.json.gz
    rankscope export traces/ --ranks 0,4-7 --steps 12-13 --out timeline.json
    """
    from isal import igzip

    from rankscope._analysis.report import perfetto
    from rankscope._analysis.timeline import excerpts
    from rankscope._base import atomic, outputs, progress
    from rankscope._base.engine import LocalEngine
    from rankscope._cli import quantities
    from rankscope._cli.notes import warn_of_gaps
    from rankscope._pipeline.merge.cache import load

    chosen_ranks = quantities.optional(quantities.ranks, "--ranks", ranks)
    chosen_steps = quantities.optional(quantities.span, "--steps", steps)
    _refuse_to_replace(out)
    store = load(sources, LocalEngine(workers))
    warn_of_gaps(store)
    chosen = _chosen_run(store, run)
    wanted = excerpts(chosen, chosen_ranks, chosen_steps)
    if apart := [each.rank.number for each in wanted if each.island != wanted[0].island]:
        warn(
            f"nothing ties the clock of {named_ranks(apart)} to that of rank "
            f"{wanted[0].rank.number}. Each clock starts at zero: do not compare across them."
        )
    opener = igzip.open if out.suffix == ".gz" else open
    target = outputs.followed(out)
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(target) as draft, opener(draft, "wb") as file:
        events = perfetto.write(file, progress.each("Exporting ranks", wanted))
    say(
        f"{printable(chosen.info.name)}: {counted(events, 'event')} of "
        f"{named_ranks(each.rank.number for each in wanted)}, {byte_size(out.stat().st_size)}."
    )
    if events > _MANY_EVENTS:
        warn("a browser may lack the memory for so many. Choose with --ranks and --steps.")
    print(out)


def _refuse_to_replace(out: Path) -> None:
    from rankscope._pipeline.readers.registry import is_export

    if blocker := next((folder for folder in out.parents if folder.is_file()), None):
        raise RankscopeError(f"{blocker} is a file, not a folder. Choose another --out.")
    if out.exists() and not is_export(out):
        raise RankscopeError(f"{out} exists, and is no earlier export. Choose another --out.")


def _chosen_run(store: "Store", name: str | None) -> "Run":
    from rankscope._analysis.model.main_run import main_run

    runs = {run.info.name: run for run in store.runs}
    if name is None:
        return main_run(store.runs)
    if name not in runs:
        raise RankscopeError(f"--run: there is no run `{name}`. Runs: {', '.join(runs)}.")
    return runs[name]
