"""Dask clusters: one that is running, or one started as Slurm jobs. Needs the `cluster` extra."""

import logging
import shlex
import shutil
import socket
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client

from rankscope.errors import RankscopeError

_CONNECT_TIMEOUT_S = 10
_WORKERS_PER_JOB = 4
_GIB_PER_WORKER = 2
_TIME_LIMIT = "01:00:00"


def connect(address: str) -> Any:
    """`address` is the scheduler's, or the file that `dask scheduler --scheduler-file` wrote."""
    where = {"scheduler_file" if Path(address).is_file() else "address": address}
    try:
        return Client(**where, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise RankscopeError(
            f"{address}: no Dask scheduler answers ({error}). Check the address, "
            "or leave out --scheduler to use this machine."
        ) from error


def start_slurm_jobs(jobs: int, workers_per_job: int | None, sbatch: Sequence[str]) -> Any:
    """Settings under `jobqueue.slurm` in the user's Dask configuration apply too."""
    from dask_jobqueue.slurm import SLURMCluster

    if shutil.which("sbatch") is None:
        raise RankscopeError("--slurm-jobs needs Slurm, and there is no sbatch on PATH.")
    configured = dask.config.get("jobqueue.slurm")
    workers = workers_per_job or _WORKERS_PER_JOB
    # Keys and logs must be where the compute nodes see them.
    shared = tempfile.mkdtemp(
        prefix=".rankscope-dask-", dir=configured["shared-temp-directory"] or "."
    )
    options = {"host": socket.gethostname(), "dashboard_address": None, "dashboard": False}
    cluster = SLURMCluster(
        job_name="rankscope-worker",
        cores=workers,
        processes=workers,
        memory=configured["memory"] or f"{workers * _GIB_PER_WORKER}GiB",
        walltime=_TIME_LIMIT,
        python=shlex.quote(sys.executable),
        job_extra_directives=[*(configured["job-extra-directives"] or ()), *sbatch],
        log_directory=str(Path(shared).absolute()),
        shared_temp_directory=str(Path(shared).absolute()),
        # A login node is shared, and whoever reaches an open scheduler can run code as its owner.
        security=True,
        scheduler_options=options | configured["scheduler-options"],
        silence_logs=logging.CRITICAL,
    )
    weakref.finalize(cluster, shutil.rmtree, shared, ignore_errors=True)
    cluster.scale(jobs=jobs)  # type: ignore[no-untyped-call]
    return Client(cluster, set_as_default=False)  # type: ignore[no-untyped-call]
