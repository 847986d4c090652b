"""Under `record`, a job that the command has submitted becomes a run of its own.

Such a job inherits capture's variables. Its first Python points them at a new run, and leaves a
`job.json` there, from which the run is worked out when the folder is read.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import arguments, identity, provenance, script, wrapped
from .files import replacing
from .imports import after_import, call_before
from .profilers import PROFILERS
from .recorders import WORK_VARIABLE
from .settings import VARIABLE, Settings

JOB_FILE = "job.json"
NO_STEP = 0xFFFFFFF0
"""Step numbers from here up stand for the batch script or an interactive shell."""


def current_job(env: Mapping[str, str]) -> str:
    """Return a name for the job of sbatch, or of submitit on this machine. Empty outside any."""
    if env.get("SUBMITIT_EXECUTOR") == "local" and "SUBMITIT_LOCAL_JOB_ID" in env:
        return f"{os.uname().nodename}-{env['SUBMITIT_LOCAL_JOB_ID']}"
    # A job that srun or salloc has made for the command is the command's own.
    if "SLURM_JOB_ID" not in env or env.get("ENVIRONMENT") != "BATCH":
        return ""
    restarts = env.get("SLURM_RESTART_COUNT")
    return f"job{env['SLURM_JOB_ID']}" + (f"-restart{restarts}" if restarts else "")


def is_the_users_own() -> bool:
    """Return whether this is in a job that the command has submitted under `run --finish`."""
    job = os.environ.get("SLURM_JOB_ID", "")
    return bool(current_job(os.environ)) and os.environ.get("RANKSCOPE_JOB", job) != job


def adopt() -> None:
    """Point capture at a new run, if this process is in a job that a recorded command submitted."""
    settings, job = Settings.decode(os.environ[VARIABLE]), current_job(os.environ)
    if settings.job is None or not job:
        return
    if job != settings.job:
        if "rankscope" in (script.module_name(), Path(sys.argv[0]).name):
            identity.announce_rank()  # This job records itself, and its `record` is no run.
            return
        settings = _in_a_new_run(settings, job)
        os.environ.update({VARIABLE: settings.encode(), identity.PARENT_VARIABLE: ""})
    out = Path(settings.out_dir)
    if identity.launched_as(os.environ).rank == 0 and out.with_name(JOB_FILE).exists():
        _watch_calls(out / f"{provenance.PREFIX}0")


def _in_a_new_run(settings: Settings, job: str) -> Settings:
    launcher = Path(settings.out_dir).parent
    out, profiler = launcher.with_name(_run_name(job)) / "ranks", settings.profiler
    out.mkdir(parents=True, exist_ok=True)
    for name in (WORK_VARIABLE, wrapped.PID_VARIABLE):
        os.environ.pop(name, None)
    if wrapper := os.environ.get(wrapped.SCRIPT_VARIABLE):
        old, new = (os.fsencode(shlex.quote(str(path))) for path in (settings.out_dir, out))
        own = out.with_name(f"wrap.{identity.launched_as(os.environ).rank}.sh")
        with replacing(own) as draft:
            draft.touch(0o600)
            draft.write_bytes(Path(wrapper).read_bytes().replace(old, new))
        os.environ.update({wrapped.SCRIPT_VARIABLE: str(own), wrapped.TASK_VARIABLE: ""})
    elif PROFILERS[profiler].tool:
        profiler = "none"  # The tool was started round the submitter.
    if identity.launched_as(os.environ).rank == 0 and not out.with_name(JOB_FILE).exists():
        _describe_job(out.with_name(JOB_FILE), launcher.name, job, profiler)
        provenance.note_variables(out / f"{provenance.PREFIX}0", os.environ)
    return dataclasses.replace(settings, out_dir=str(out), job=job, profiler=profiler, native=False)


def _run_name(job: str) -> str:
    """Name a run by its job and step. Open MPI starts its own node's ranks outside that step."""
    step = int(os.environ.get("SLURM_STEP_ID", NO_STEP))
    is_a_step = step < NO_STEP and job.startswith("job") and "OMPI_MCA_ess" not in os.environ
    return f"{job}.{step}" if is_a_step else job


def _describe_job(path: Path, launcher: str, job: str, profiler: str) -> None:
    env = os.environ if job.startswith("job") else {}
    facts = {
        "launcher": launcher,
        "job": job,
        "profiler": profiler,
        "tasks": identity.launched_as(os.environ).size,
        "nodes": int(env.get("SLURM_STEP_NUM_NODES") or env.get("SLURM_JOB_NUM_NODES") or 1),
        "job_id": env.get("SLURM_JOB_ID"),
        "cluster": env.get("SLURM_CLUSTER_NAME"),
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(facts))


def _watch_calls(log: Path) -> None:
    """Note the call that a job of submitit or Hydra makes, since all have one command line."""

    def called(submission: Any) -> None:
        # Hydra's launcher has the state of all jobs among its arguments.
        if not type(submission.function).__module__.startswith("hydra_plugins."):
            words = arguments.of_call(submission.function, submission.args, submission.kwargs)
            provenance.note(log, call=words)

    def watch_submitit(utils: Any) -> None:
        call_before(getattr(utils, "DelayedSubmission", None), "result", called)

    def watch_hydra(utils: Any) -> None:
        if hasattr(utils, "run_job"):
            utils.run_job = _noting_its_job(utils.run_job, log)

    after_import({"submitit.core.utils": watch_submitit, "hydra.core.utils": watch_hydra})


def _noting_its_job(run_job: Any, log: Path) -> Any:
    @functools.wraps(run_job)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with suppress(Exception):
            provenance.note(log, overrides=list(map(str, kwargs["config"].hydra.overrides.task)))
        result = run_job(*args, **kwargs)
        # Hydra hands an exception back to the submitter, and the job ends as if all were well.
        with suppress(Exception):
            if result.status.name == "FAILED":
                provenance.note_exception(log, result._return_value)
        return result

    return wrapper
