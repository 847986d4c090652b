import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rankscope._cli import options
from rankscope._cli.terminal import say, warn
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
    from rankscope._cli.quantities import parsed
    from rankscope._pipeline.campaign import profiler_values, recorded, recorder
    from rankscope._pipeline.campaign.folder import ranks_folder

    parsed("--profiler", profiler_values.known, profiler)
    ranks = (
        parsed("--profiled-ranks", profiler_values.ranks, profiled_ranks)
        if profiled_ranks
        else None
    )
    further = parsed("--profiler-options", profiler_values.options, profiler_options or [])
    for other in further.keys() - {profiler}:
        raise RankscopeError(f"--profiler-options: the profiler is {profiler}, not {other}.")
    wrapping = recorder.wrapping_for(
        command, profiler, further.get(profiler, []), ranks, max_traced_ranks
    )
    if objection := wrapping.objection():
        warn(f"the command is only timed: {objection}")
        wrapping = recorder.wrapping_for(command, "none", [], ranks, max_traced_ranks)
    folder, run, words = Path(os.path.realpath(out)), None, command
    variables: dict[str, str] = {}
    try:
        run = recorder.begin(folder, command, wrapping.profiler.name, config)
        words, variables = recorder.prepare(folder, run, wrapping)
    except (OSError, ValueError, RankscopeError) as error:
        warn(f"the command runs unprofiled, because --out {out} cannot be used ({error}).")
        run = None
    wrapper_out = ranks_folder(folder, run.name) if run and words != command else None
    try:
        status = recorder.execute(words, variables, wrapper_out)
    except OSError as error:
        say(f"error: {command[0]}: {error.strerror}.")
        status = 127
    shown = shlex.quote(str(out))
    hint = f"For the report: rankscope report {shown} --out {shown}/report"
    try:
        if run and (outcome := recorder.finish(folder, run, status, wrapping)):
            if recorded.has_submitted(folder, run.name):
                say(f"rankscope: Each submitted job becomes a run when it starts. {hint}")
            else:
                say(f"rankscope: {outcome.reason if outcome.cause else hint}")
    except Exception as error:  # Whatever it is, the job's status must stay the command's.
        warn(f"the run's record in {out} could not be finished ({error}).")
    raise typer.Exit(status)
