"""Shares tasks among the ranks of `mpirun -n N rankscope merge`, or of srun."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from rankscope._base.engine import Item, Result
from rankscope.errors import RankscopeError

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def launched_tasks() -> int:
    """Return how many copies of this command a launcher started."""
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((int(size) for size in sizes if size.isdigit()), 1)


class MpiEngine:
    """Rank 0 calls `map` and then `close`; the others call `serve`."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise RankscopeError(
                f"started as {launched_tasks()} tasks, but mpi4py does not load ({error}). "
                "Install rankscope with its `mpi` extra, or start one task."
            ) from error
        self._world = MPI.COMM_WORLD
        if self._world.size != launched_tasks():
            raise RankscopeError(
                f"started as {launched_tasks()} tasks, but MPI's world has {self._world.size}. "
                "Use the mpirun of mpi4py's own library, or srun with --mpi=pmi2 for MPICH "
                "and --mpi=pmix for Open MPI."
            )

    @property
    def is_leader(self) -> bool:
        return self._world.rank == 0

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], doing: str, *, small: bool
    ) -> list[Result]:
        self._world.bcast((task, items))
        results: list[Any] = [None] * len(items)
        for rank, share in enumerate(self._do_share(task, items) or ()):
            if isinstance(share, Exception):
                raise share
            results[rank :: self._world.size] = share
        return results

    def serve(self) -> None:
        while (work := self._world.bcast(None)) is not None:
            self._do_share(*work)

    def close(self) -> None:
        self._world.bcast(None)

    def _do_share(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any] | None:
        share: list[Any] | Exception
        try:
            share = [task(item) for item in items[self._world.rank :: self._world.size]]
        except Exception as error:  # Raised on rank 0, or the others would wait for ever.
            share = error
        return self._world.gather(share)
