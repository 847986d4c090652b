"""Ends the job steps that a command has started with its own srun."""

import os
from contextlib import suppress

from rankscope._pipeline.campaign.attempt import Attempt
from rankscope._pipeline.slurm import controller


def end(attempt: Attempt) -> None:
    """Kill the attempt's job steps: a killed srun leaves its tasks running in an allocation."""
    steps = [path.name for path in attempt.folder.glob("steps/*")]
    if steps and attempt.order().where == "allocation":
        with suppress(controller.UnreachableError):
            controller.kill_steps([f"{os.environ['SLURM_JOB_ID']}.{step}" for step in steps])
