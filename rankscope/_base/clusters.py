"""Dask clusters: one that is running, or one started as Slurm jobs. Needs the `cluster` extra."""

import logging
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, KilledWorker, wait

from rankscope._base import progress
from rankscope.errors import RankscopeError

Get = Callable[[dict[Any, Any], list[Any]], Any]
"""Dask's interface to a scheduler: from a graph and some of its keys to their results."""

_CONNECT_TIMEOUT_S = 10
_CHECK_EVERY_S = 5
_WORKERS_PER_JOB = 4
_GIB_PER_WORKER = 2
_TIME_LIMIT = "01:00:00"


@contextmanager
def running_cluster(address: str) -> Iterator[Get]:
    """`address` is the scheduler's, or the file that `dask scheduler --scheduler-file` wrote."""
    where = {"scheduler_file" if Path(address).is_file() else "address": address}
    try:
        client = _client(**where)
    except (OSError, ValueError) as error:
        raise RankscopeError(
            f"{address}: no Dask scheduler answers ({error}). Check the address, "
            "or leave out --scheduler to use this machine."
        ) from error

    def say_so() -> None:
        print(f"waiting for workers to join {address}", file=sys.stderr)

    with client:
        yield _getter(client, say_so)


@contextmanager
def slurm_cluster(jobs: int, workers_per_job: int | None, sbatch: Sequence[str]) -> Iterator[Get]:
    """Settings under `jobqueue.slurm` in the user's Dask configuration apply too."""
    from dask_jobqueue.slurm import SLURMCluster

    if shutil.which("sbatch") is None:
        raise RankscopeError("--slurm-jobs needs Slurm, and there is no sbatch on PATH.")
    workers = workers_per_job or _WORKERS_PER_JOB
    listening = {"host": socket.gethostname(), "dashboard_address": None, "dashboard": False}
    # Keys and logs must be where the compute nodes see them.
    parent = Path(_configured("shared-temp-directory") or ".").expanduser().absolute()
    with (
        tempfile.TemporaryDirectory(
            prefix=".dask-", dir=parent, ignore_cleanup_errors=True
        ) as logs,
        SLURMCluster(
            job_name="rankscope-worker",
            cores=workers,
            processes=workers,
            memory=_configured("memory") or f"{workers * _GIB_PER_WORKER}GiB",
            walltime=_TIME_LIMIT,
            python=shlex.quote(sys.executable),
            job_extra_directives=[*(_configured("job-extra-directives") or ()), *sbatch],
            log_directory=logs,
            shared_temp_directory=str(parent),
            # A login node is shared, and whoever reaches an open scheduler can run code as us.
            security=True,
            scheduler_options=listening | _configured("scheduler-options"),
            silence_logs=logging.CRITICAL,
        ) as cluster,
        _client(address=cluster) as client,
    ):
        # dask-jobqueue only logs a refusal, and would then wait for ever.
        trial = _slurm("sbatch", "--test-only", script=cluster.job_script())
        if trial.returncode:
            raise RankscopeError(
                f"Slurm refuses the workers: {trial.stderr.strip()}. See --sbatch."
            )
        cluster.scale(jobs=jobs)
        yield _getter(client, lambda: _check_jobs(cluster, Path(logs)))


def _configured(key: str) -> Any:
    return dask.config.get(f"jobqueue.slurm.{key}")


def _client(**where: Any) -> Any:
    return Client(**where, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]


def _getter(client: Any, without_workers: Callable[[], None]) -> Get:
    def get(graph: dict[Any, Any], keys: list[Any]) -> Any:
        futures = client.get(graph, keys, sync=False)
        for future in progress.each("Tasks on the cluster", futures):
            while not future.done():
                with suppress(TimeoutError), client.as_current():
                    wait([future], _CHECK_EVERY_S)  # type: ignore[no-untyped-call]
                    break
                if not client.nthreads():
                    without_workers()
        try:
            return client.gather(futures)
        except KilledWorker as error:
            raise RankscopeError(
                "Dask workers kept dying, most likely for lack of memory. Give each 2 GiB."
            ) from error

    return get


def _check_jobs(cluster: Any, logs: Path) -> None:
    ids = [job.job_id for job in list(cluster.workers.values())]
    if not ids:
        return
    queue = _slurm("squeue", "--noheader", "--format=%A", f"--jobs={','.join(filter(None, ids))}")
    if any(ids) and (queue.stdout or (queue.returncode and "Invalid job id" not in queue.stderr)):
        return
    lines = [
        line for log in logs.glob("*.err") for line in log.read_text(errors="replace").splitlines()
    ]
    raise RankscopeError(
        "the workers' jobs ended before the work was done. Allow more with --sbatch=--time=..., "
        "and check that nodes can reach this machine."
        + "".join(f"\n  {line}" for line in lines[-5:])
    )


def _slurm(*command: str, script: str | None = None) -> "subprocess.CompletedProcess[str]":
    # SQUEUE_PARTITION and its like would hide our jobs.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    return subprocess.run(command, input=script, capture_output=True, text=True, env=environment)
