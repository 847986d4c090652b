from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rankscope._cli import options, terminal
from rankscope.errors import RankscopeError


def record(
    command: Annotated[list[str], Argument(metavar="-- COMMAND")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets one run for each launch.")],
    profiler: Annotated[str, Option(metavar="NAME", help=options.PROFILERS)] = "torch",
    profiled_ranks: options.ProfiledRanks = None,
    profiler_options: options.ProfilerOptions = None,
    config: Annotated[
        str, Option(metavar="LABEL", help="Names the runs, and lets numbers follow the size.")
    ] = "default",
    max_traced_ranks: Annotated[int, Option(min=1, help="The rest are timed only.")] = 64,
) -> None:
    """Profile a command inside your own job script.

    It runs to its end, with its own status. Each job that it submits becomes a run.

    \b
    srun rankscope record --out DIR -- python train.py
    rankscope report DIR --out DIR/report
    """
    from rankscope._app.record import record_command
    from rankscope._cli.quantities import parsed
    from rankscope._pipeline.campaign import profiler_values

    parsed("--profiler", profiler_values.known, profiler)
    ranks = (
        parsed("--profiled-ranks", profiler_values.ranks, profiled_ranks)
        if profiled_ranks
        else None
    )
    further = parsed("--profiler-options", profiler_values.options, profiler_options or [])
    for other in further.keys() - {profiler}:
        raise RankscopeError(f"--profiler-options: the profiler is {profiler}, not {other}.")
    status = record_command(
        command,
        out,
        terminal,
        profiler=profiler,
        options=further.get(profiler, []),
        ranks=ranks,
        max_traced_ranks=max_traced_ranks,
        config=config,
    )
    raise typer.Exit(status)
