"""Profiles a command inside the user's own job, and never makes that job fail."""

import os
import shlex
from pathlib import Path

from rankscope._app.console import Console
from rankscope._pipeline.campaign import recorded, recorder
from rankscope._pipeline.campaign.folder import ranks_folder
from rankscope.errors import RankscopeError


def record_command(
    command: list[str],
    out: Path,
    profiler: str,
    options: list[str],
    ranks: list[int] | None,
    max_traced_ranks: int,
    config: str,
    console: Console,
) -> int:
    """Run the command to its end, and return its own exit status."""
    wrapping = recorder.wrapping_for(command, profiler, options, ranks, max_traced_ranks)
    if objection := wrapping.objection():
        console.warn(f"the command is only timed: {objection}")
        wrapping = recorder.wrapping_for(command, "none", [], ranks, max_traced_ranks)
    folder, run, words = Path(os.path.realpath(out)), None, command
    variables: dict[str, str] = {}
    try:
        run = recorder.begin(folder, command, wrapping.profiler.name, config)
        words, variables = recorder.prepare(folder, run, wrapping)
    except (OSError, ValueError, RankscopeError) as error:
        console.warn(f"the command runs unprofiled, because --out {out} cannot be used ({error}).")
        run = None
    wrapper_out = ranks_folder(folder, run.name) if run and words != command else None
    try:
        status = recorder.execute(words, variables, wrapper_out)
    except OSError as error:
        console.say(f"error: {command[0]}: {error.strerror}.")
        status = 127
    shown = shlex.quote(str(out))
    hint = f"For the report: rankscope report {shown} --out {shown}/report"
    try:
        if run and (outcome := recorder.finish(folder, run, status, wrapping)):
            if recorded.has_submitted(folder, run.name):
                console.say(f"rankscope: Each submitted job becomes a run when it starts. {hint}")
            else:
                console.say(f"rankscope: {outcome.reason if outcome.cause else hint}")
    except Exception as error:  # Whatever it is, the job's status must stay the command's.
        console.warn(f"the run's record in {out} could not be finished ({error}).")
    return status
