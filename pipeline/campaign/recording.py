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
from rankscope.pipeline.campaign import diagnosis, logs
from rankscope.pipeline.campaign.attempt import Outcome, this_host
from rankscope.pipeline.campaign.folder import (
    FORMAT_VERSION,
    RunRecord,
    capture_folder,
    ranks_folder,
    run_folder,
    write_run,
)
from rankscope.pipeline.campaign.scripts import traced_ranks
from rankscope.pipeline.capture import deploy
from rankscope.pipeline.capture.identity import launched_as
from rankscope.pipeline.capture.settings import Settings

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


def begin(folder: Path, command: list[str], profiler: str, config: str) -> RunRecord:
    env, place = os.environ, launched_as(os.environ)
    run = RunRecord(
        name=_run_name(place.size),
        config=config,
        command=command,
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
        traced_ranks=traced_ranks(run.ranks, max_traced_ranks),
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


def finish(folder: Path, run: RunRecord, status: int) -> Outcome | None:
    """The first task to fail writes the verdict, or else task 0. The others return None."""
    rank, ranks = launched_as(os.environ).rank, ranks_folder(folder, run.name)
    if rank and not status:
        return None
    deadline = time.monotonic() + (0 if status else _WAIT_FOR_RANKS_S)
    verdict = run_folder(folder, run.name) / "verdict"
    while True:
        records = diagnosis.read_records(ranks)
        ended = sum(record.outcome != "running" for record in records)
        if not records or ended >= run.ranks or verdict.exists() or time.monotonic() > deadline:
            break
        time.sleep(0.2 + run.ranks / 100)
    if run.ranks == 1:  # the command may have been a launcher, whose sizes only the ranks know
        sizes = [record.world_size or record.rank + 1 for record in records]
        hosts = {record.host for record in records}
        run = run.but(ranks=max(sizes, default=1), nodes=len(hosts) or 1)
    if status:
        witness = logs.Witness(f"Task {rank} on {this_host()}", status, "")
        outcome = diagnosis.of_failed_task(witness)
    else:
        outcome = diagnosis.of_records(records, run.ranks)
    with suppress(FileExistsError):
        verdict.touch(exist_ok=False)
        write_run(folder, run.but(state=outcome.state, cause=outcome.cause, reason=outcome.reason))
        return outcome
    return None
