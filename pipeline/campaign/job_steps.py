"""Ending the steps that a command has started with its own srun."""

import os
from contextlib import suppress

from rankscope._pipeline.campaign.attempt import Attempt


def end(attempt: Attempt) -> None:
    """A killed srun leaves its tasks running, and an allocation outlasts the run."""
    steps = [path.name for path in attempt.folder.glob("steps/*")]
    if steps and attempt.order().where == "allocation":
        from rankscope._pipeline.campaign import slurm  # Slow to import.

        with suppress(slurm.UnreachableError):
            slurm.kill_steps([f"{os.environ['SLURM_JOB_ID']}.{step}" for step in steps])
