"""A rank that a launcher such as torchrun has started puts itself under the run's tool."""

from __future__ import annotations

import os
import sys

from . import identity, script, worlds

SHELL_VARIABLE = "RANKSCOPE_WRAP_SHELL"
SCRIPT_VARIABLE = "RANKSCOPE_WRAP"
"""The path of `wrap.sh`, which removes this variable."""
TASK_VARIABLE = "RANKSCOPE_TASK"
"""The values of `PLACE_NAMES` before the launcher. A process with others is a rank."""
PID_VARIABLE = "RANKSCOPE_WRAPPER"
PLACE_NAMES = (*(rank for rank, _ in identity.LAUNCHERS), "MPI_LOCALRANKID", "SLURM_STEP_ID")


def place_marks() -> str:
    return ",".join(os.environ.get(name, "") for name in PLACE_NAMES)


def restart_under_tool() -> None:
    """Start this rank again under its tool, before the script runs. Return if it needs none."""
    if not (wrapper := os.environ.get(SCRIPT_VARIABLE)):
        return
    program = script.module_name() or sys.argv[0]
    if worlds.names_a_launcher(program):
        if "accelerate" in program:  # It gives a single process no rank.
            os.environ[TASK_VARIABLE] = ""
        return
    if program != "-c" and place_marks() != os.environ.get(TASK_VARIABLE):
        shell = os.environ[SHELL_VARIABLE]
        os.execvp(shell, [shell, wrapper, sys.executable, *script.command_line()])
