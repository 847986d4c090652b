"""Which rank a process is, according to its launcher, and whether it is one at all."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

PARENT_VARIABLE = "RANKSCOPE_PARENT"
"""What a captured process tells its descendants, which inherit its RANK."""
_PARENT_IS_RANK = "rank"

# Innermost launcher first: torchrun may run under mpirun, and mpirun under Slurm.
# SLURM_NTASKS would not do, as it is also set where a batch script runs one plain `python`.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SUBMITIT_LOCAL_GLOBALID", "SUBMITIT_LOCAL_NTASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class RankPlace(NamedTuple):
    rank: int
    size: int


def launched_as(environment: Mapping[str, str]) -> RankPlace:
    for rank_name, size_name in LAUNCHERS:
        rank, size = environment.get(rank_name, ""), environment.get(size_name, "")
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
            return RankPlace(int(rank), int(size))
    return RankPlace(0, 1)


def place(joined: RankPlace | None) -> RankPlace:
    """Return this process's place: in the world that it joined, or else by its launcher."""
    # A wrong MPI plug-in gives N worlds of size 1, whose records must not all be rank 0's.
    return joined if joined and joined.size > 1 else launched_as(os.environ)


def descends_from_rank() -> bool:
    return os.environ.get(PARENT_VARIABLE) == _PARENT_IS_RANK


def is_plain_child() -> bool:
    """Return whether a Python parent started this process without giving it a rank of its own."""
    return os.environ.get(PARENT_VARIABLE) == _launch_marks()


def announce_process() -> None:
    os.environ[PARENT_VARIABLE] = _launch_marks()


def announce_rank() -> None:
    os.environ[PARENT_VARIABLE] = _PARENT_IS_RANK


def _launch_marks() -> str:
    names = [rank for rank, _ in LAUNCHERS] + ["LOCAL_RANK", "TORCHELASTIC_RUN_ID"]
    return ",".join(os.environ.get(name, "") for name in names)
