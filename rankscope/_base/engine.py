"""Where independent tasks run: this process, local cores, a Dask cluster or Slurm jobs."""

import multiprocessing
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar

from rankscope._base import progress
from rankscope.errors import RankscopeError

Item = TypeVar("Item")
Result = TypeVar("Result")

LOGIN_NODE_CORES = 4


class Engine(Protocol):
    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], doing: str, *, small: bool
    ) -> list[Result]:
        """Results in the order of `items`. `small` work is not worth starting workers for.

        `doing` is the label of its progress.
        """


def on_login_node() -> bool:
    return shutil.which("sbatch") is not None and "SLURM_JOB_ID" not in os.environ


def default_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, LOGIN_NODE_CORES) if on_login_node() else cores


def _compute(
    task: Callable[[Item], Result], items: Sequence[Item], get: Callable[..., Any] | None = None
) -> list[Result]:
    """Runs a graph on one of Dask's schedulers; by default, on that of this thread.

    `dask.compute` would import `distributed`, which takes longer than a small analysis.
    """
    from dask.local import get_sync

    name = f"{task.__name__}-{uuid.uuid4().hex}"
    # Binding an item keeps Dask from searching it for tasks of its own.
    graph = {(name, at): (partial(task, item),) for at, item in enumerate(items)}
    return list((get or get_sync)(graph, list(graph))) if graph else []


@dataclass(frozen=True)
class LocalEngine:
    cores: int | None = None

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], doing: str, *, small: bool
    ) -> list[Result]:
        from dask.callbacks import Callback

        if small:
            return _compute(task, items)
        with (
            progress.counting(doing, len(items)) as advance,
            Callback(posttask=lambda *_: advance()),  # type: ignore[no-untyped-call]
        ):
            return self._on_cores(task, items)

    def _on_cores(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        cores = min(self.cores or default_cores(), len(items))
        if cores <= 1 or multiprocessing.current_process().daemon:
            return _compute(task, items)
        # Forked workers start at once, and do not import the caller's script again as spawned
        # ones do. Forking is safe on Linux only.
        if sys.platform != "linux":
            from dask.threaded import get as on_threads

            return _compute(task, items, partial(on_threads, num_workers=cores))
        from dask.multiprocessing import get as on_processes

        try:
            with ProcessPoolExecutor(
                cores, multiprocessing.get_context("fork"), initializer=_die_with_parent
            ) as pool:
                get = partial(on_processes, pool=pool, chunksize=1, optimize_graph=False)
                return _compute(task, items, get)
        except BrokenExecutor as error:
            raise RankscopeError(
                "a worker process was killed, most likely for lack of memory. "
                "Use fewer --workers, or run inside a job."
            ) from error


def _die_with_parent() -> None:
    """A pool's workers otherwise outlive a parent that is killed, and wait for ever."""
    import ctypes
    import signal

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the parent's to report.
    set_parent_death_signal = 1  # PR_SET_PDEATHSIG, prctl(2)
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


@dataclass(frozen=True)
class ClusterEngine:
    """Runs on a Dask cluster whose workers see the same files."""

    scheduler: Callable[[], Callable[..., Any]]
    """Called at need, so that nothing is started for a source that is already merged."""
    is_running: bool

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], doing: str, *, small: bool
    ) -> list[Result]:
        here = not items or (small and not self.is_running)
        return _compute(task, items, None if here else self.scheduler())


@contextmanager
def open_engine(
    workers: int | None = None,
    scheduler: str | None = None,
    slurm_jobs: int | None = None,
    sbatch: Sequence[str] = (),
) -> Iterator[Engine]:
    if scheduler and slurm_jobs:
        raise RankscopeError("--scheduler and --slurm-jobs exclude each other: give one of them.")
    if sbatch and not slurm_jobs:
        raise RankscopeError("--sbatch applies to the jobs of --slurm-jobs: give that too.")
    if not scheduler and not slurm_jobs:
        yield LocalEngine(workers)
        return
    try:
        from rankscope._base import clusters
    except ImportError as error:
        raise RankscopeError(
            f"Dask clusters need {error.name}: install rankscope with its `cluster` extra."
        ) from error
    cluster = (
        clusters.running_cluster(scheduler)
        if scheduler
        else clusters.slurm_cluster(slurm_jobs or 1, workers, sbatch)
    )
    with ExitStack() as stack:
        yield ClusterEngine(cache(lambda: stack.enter_context(cluster)), bool(scheduler))
