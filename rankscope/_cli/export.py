from pathlib import Path
from typing import Annotated

import typer

from rankscope._cli import terminal
from rankscope._cli.source_options import Sources, Workers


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
    from rankscope._app.export import export_timeline
    from rankscope._base.engine import LocalEngine
    from rankscope._cli import quantities

    export_timeline(
        sources,
        out,
        LocalEngine(workers),
        terminal,
        run=run,
        ranks=quantities.optional(quantities.ranks, "--ranks", ranks),
        steps=quantities.optional(quantities.span, "--steps", steps),
    )
    print(out)
