"""Carries a campaign on with nobody logged in, through a small job that waits for the runs.

It releases what waited for a pilot, a retry or room in the queue, and submits its own successor.
The last one writes the report.
"""

import dataclasses
import os
import time
from pathlib import Path

from rankscope._pipeline.campaign import driver, privacy, processes, scripts
from rankscope._pipeline.campaign.folder import RunRecord
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.slurm import controller, environment, sbatch
from rankscope.errors import RankscopeError

_LARGEST_MERGE_ON_A_LOGIN_NODE_BYTES = 500 << 20
"""Of compressed traces, which is some 5 GB of JSON."""
_RESERVED_PLACES = 2
"""A follow-up job and its successor count against a cap on queued jobs."""
_PAUSE_S = 20


def log(folder: Path) -> Path:
    return folder / "follow-up" / "job.log"


def _make_log(folder: Path) -> None:
    privacy.make_folder(log(folder).parent)
    privacy.create(log(folder))


def is_too_big_for_a_login_node(folder: Path) -> bool:
    size = sum(path.stat().st_size for path in folder.glob("runs/*/ranks/rank*"))
    return size > _LARGEST_MERGE_ON_A_LOGIN_NODE_BYTES


def _is_attended() -> bool:
    """Return whether a user is there to try again. A job must sit out an outage by itself."""
    return "SLURM_JOB_ID" not in os.environ


def advance(folder: Path, plan: Plan) -> list[RunRecord]:
    while True:
        try:
            driver.advance(folder, plan, "batch", _RESERVED_PLACES)
            time.sleep(1)  # a job that can never start gets its reason just after submission
            runs = driver.advance(folder, plan, "batch", _RESERVED_PLACES)
            if any(run.is_active for run in runs) or all(run.has_ended for run in runs):
                return runs
        except controller.UnreachableError:
            if _is_attended():
                raise
        time.sleep(_PAUSE_S)


def start_here(folder: Path) -> str:
    _make_log(folder)
    command = scripts.follow_up_command(folder)
    return processes.start(command, log(folder), environment.outside_any_job())


def submit(folder: Path, plan: Plan) -> str:
    """Submit a follow-up behind the runs' jobs, in the place of any that is waiting."""
    _make_log(folder)
    name = scripts.follow_up_name(plan)
    while True:
        try:
            controller.cancel_pending(name)
            after = controller.live_jobs(plan.job_name)
            return _submit(scripts.follow_up_request(folder, plan, after), plan)
        except controller.UnreachableError:
            if _is_attended():
                raise
        except sbatch.RefusedError as refused:
            if not refused.for_now:
                raise RankscopeError(
                    f"Slurm refused the follow-up job ({refused}). Set `follow_up` in the site. "
                    f"Runs in the queue go on, and `rankscope resume {folder}` finishes the rest."
                ) from refused
        time.sleep(_PAUSE_S)


def _submit(request: sbatch.JobRequest, plan: Plan) -> str:
    try:
        return sbatch.submit(request)
    except sbatch.RefusedError as refused:
        if refused.for_now or not plan.site.gpus or plan.site.gpus_by_option:
            raise
    # Many GPU partitions take no job without a GPU.
    options = request.options | {"gpus-per-node": "1"}
    return sbatch.submit(dataclasses.replace(request, options=options))


def wait(plan: Plan) -> None:
    while controller.live_jobs(scripts.follow_up_name(plan)):
        time.sleep(_PAUSE_S / 4)
