"""Capture inside a job script that the user already has.

Under srun or mpirun every task runs this at once. None may fail or delay the job on our account.
"""

import hashlib
import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rankscope import atomic
from rankscope.errors import RankscopeError
from rankscope.pipeline.campaign import diagnosis, logs, redaction
from rankscope.pipeline.campaign.attempt import Outcome, this_host
from rankscope.pipeline.campaign.folder import (
    FORMAT_VERSION,
    RunRecord,
    capture_folder,
    ranks_folder,
    read_runs,
    run_folder,
    write_run,
)
from rankscope.pipeline.campaign.scripts import traced_ranks
from rankscope.pipeline.capture import deploy
from rankscope.pipeline.capture.identity import launched_as
from rankscope.pipeline.capture.settings import Settings
from rankscope.pipeline.readers.rank_record import RankRecord

_WAIT_FOR_RANKS_S = 30
_NO_STEP = 0xFFFFFFF0
"""Step numbers from here up stand for the batch script or an interactive shell."""


def _run_name(tasks: int) -> str:
    """The same in all the tasks of one launch, and in no other launch."""
    env = os.environ
    job = f"job{env['SLURM_JOB_ID']}" if "SLURM_JOB_ID" in env else this_host()
    if restarts := env.get("SLURM_RESTART_COUNT"):
        job += f"-restart{restarts}"
    if tasks == 1:
        return f"{job}-{_birth(os.getpid())}"
    if "OMPI_COMM_WORLD_RANK" in env and (world := env.get("PMIX_NAMESPACE")):
        return f"mpi-{hashlib.sha256(world.encode()).hexdigest()[:8]}"
    if int(env.get("SLURM_STEP_ID", _NO_STEP)) < _NO_STEP:
        return f"{job}.{env['SLURM_STEP_ID']}"
    return f"{job}-{_birth(os.getppid())}"


def _birth(pid: int) -> str:
    """An id alone would come round again, in a container every time."""
    return f"{pid}-{psutil.Process(pid).create_time():.0f}"


def _program(command: list[str]) -> str:
    scripts = (word for word in command if word.endswith((".py", ".sh")))
    return Path(next(scripts, command[0])).name


def _config(folder: Path, command: list[str], given: str) -> str:
    """Another script is another configuration, or the two would be pooled as repeats."""
    with suppress(RankscopeError):
        programs = {_program(run.command) for run in read_runs(folder) if run.config == given}
        if given == "default" and programs - {_program(command)}:
            return _program(command)
    return given


def begin(folder: Path, command: list[str], profiler: str, config: str) -> RunRecord:
    env, place = os.environ, launched_as(os.environ)
    run = RunRecord(
        name=_run_name(place.size),
        config=_config(folder, command, config) if place.rank == 0 else config,
        command=redaction.redacted_command(command, env),
        ranks=place.size,
        nodes=int(env.get("SLURM_STEP_NUM_NODES") or env.get("SLURM_JOB_NUM_NODES") or 1),
        profiler=profiler,
        repeat=0,
        state="running",
        job_id=env.get("SLURM_JOB_ID"),
        cluster=env.get("SLURM_CLUSTER_NAME"),
    )
    ranks_folder(folder, run.name).mkdir(parents=True, exist_ok=True)
    deploy.deploy(capture_folder(folder))
    if place.rank == 0:
        if not (folder / "campaign.json").exists():
            marker = json.dumps({"format_version": FORMAT_VERSION}).encode()
            atomic.write_bytes(folder / "campaign.json", marker)
        write_run(folder, run)
    return run


def variables(folder: Path, run: RunRecord, max_traced_ranks: int) -> dict[str, str]:
    settings = Settings(
        out_dir=str(ranks_folder(folder, run.name)),
        profiler=run.profiler,
        stop=False,
        # A launcher's ranks cannot be counted beforehand, so the first ones are traced.
        traced_ranks=traced_ranks(run.ranks, max_traced_ranks) or [*range(max_traced_ranks)],
    )
    return deploy.environment(capture_folder(folder), settings, os.environ)


def execute(command: list[str], extra: dict[str, str]) -> int:
    """Returns the status as a shell gives it."""
    # MPI reaches its launcher through an inherited descriptor, so none may be closed.
    child = subprocess.Popen(command, env=os.environ | extra, close_fds=False)
    # A terminal, and Slurm in a step, signal every process, and a second signal can do harm.
    in_step = int(os.environ.get("SLURM_STEP_ID", _NO_STEP)) < _NO_STEP
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN if in_step else lambda n, _: child.send_signal(n))
    status = child.wait()
    return status if status >= 0 else 128 - status


def _size(records: list[RankRecord], tasks: int) -> int:
    """A task may be a launcher, whose number of ranks only they know."""
    return max([tasks, *(record.world_size or record.rank + 1 for record in records)])


def _outcome(records: list[RankRecord], ranks: int, status: int, task: int) -> Outcome:
    measured = diagnosis.of_records(records, ranks)
    if not status:
        return measured
    timed = all(any(step.phase == "timed" for step in record.steps) for record in records)
    # The usual end of a long training is its time limit, hours after the measurement.
    if status - 128 in (signal.SIGTERM, signal.SIGINT) and timed and not measured.cause:
        return Outcome(state="completed", reason="The job was stopped after steps had been timed.")
    return diagnosis.of_failed_task(logs.Witness(f"Task {task} on {this_host()}", status, ""))


def finish(folder: Path, run: RunRecord, status: int) -> Outcome | None:
    """The first task to fail writes the verdict, or else task 0. The others return None."""
    task, verdict = launched_as(os.environ).rank, run_folder(folder, run.name) / "verdict"
    if (task and not status) or verdict.exists():
        return None
    deadline = time.monotonic() + (0 if status else _WAIT_FOR_RANKS_S)
    while True:
        records = diagnosis.read_records(ranks_folder(folder, run.name))
        ranks = _size(records, run.ranks)
        ended = sum(record.outcome != "running" for record in records)
        if not records or ended >= ranks or verdict.exists() or time.monotonic() > deadline:
            break
        time.sleep(0.2 + ranks / 100)
    outcome = _outcome(records, ranks, status, task)
    run = run.but(ranks=ranks, state=outcome.state, cause=outcome.cause, reason=outcome.reason)
    if len(records) == ranks:
        run = run.but(nodes=len({record.host for record in records}))
    with suppress(FileExistsError):
        verdict.touch(exist_ok=False)
        write_run(folder, run)
        return outcome
    return None
