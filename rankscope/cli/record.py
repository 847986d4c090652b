import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rankscope.cli.terminal import say, warn
from rankscope.errors import RankscopeError


def record(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets one run for each launch.")],
    profiler: Annotated[str, Option(metavar="torch|none")] = "torch",
    config: Annotated[
        str, Option(metavar="LABEL", help="Runs with the same label are compared by size.")
    ] = "default",
    max_traced_ranks: Annotated[int, Option(min=1, help="The rest are timed only.")] = 64,
) -> None:
    """Profile a command inside your own job script. It runs to its end, with its own status.

    \b
    srun rankscope record --out DIR -- python train.py
    rankscope report DIR --out DIR/report
    """
    from rankscope.pipeline.campaign import recording

    if profiler not in ("torch", "none"):
        raise RankscopeError(f"--profiler: `{profiler}` is not known. Choose from: none, torch.")
    folder, run, variables = out.resolve(), None, {}
    try:
        run = recording.begin(folder, command, profiler, config)
        variables = recording.variables(folder, run, max_traced_ranks)
    except (OSError, ValueError) as error:
        warn(f"the command runs unprofiled, because --out {out} cannot be used ({error}).")
        run = None
    try:
        status = recording.execute(command, variables)
    except OSError as error:
        say(f"error: {command[0]}: {error.strerror}.")
        status = 127
    try:
        outcome = run and recording.finish(folder, run, status)
    except OSError as error:
        warn(f"the run's record in {out} could not be finished ({error.strerror}).")
    else:
        if outcome:
            shown = shlex.quote(str(out))
            hint = f"For the report: rankscope report {shown} --out {shown}/report"
            say(f"rankscope: {outcome.reason if outcome.cause else hint}")
    raise typer.Exit(status)
