"""Tells the ranks in a recording from launchers, loader workers and other helpers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from rankscope._base.wording import counted, printable
from rankscope._pipeline.readers.file_names import rank_in_name
from rankscope._pipeline.readers.nsys import cuda, mpi, nvtx, system
from rankscope._pipeline.readers.nsys.database import ID_BITS, Database
from rankscope._pipeline.readers.nsys.marks import NVTX
from rankscope._pipeline.readers.nsys.session import Session
from rankscope._pipeline.readers.ranges import Marks
from rankscope._pipeline.store.marks import step_range
from rankscope._pipeline.store.schema import NONE, Note

TABLES = (*cuda.DEVICE_TABLES, cuda.RUNTIME, NVTX, *mpi.TABLES, system.OS_CALLS, system.SAMPLES)

_LEAST_SHARE_OF_BUSIEST = 0.05
# The kernel cuts a process's name to 15 characters.
_HELPER = re.compile(
    r"(ba|da|z|k|t?c)?sh|env|time|timeout|numactl|taskset|nsys.*|srun|slurm\w+|ssh|mpi(run|exec).*"
    r"|hydra_\w+|orte\w+|prte\w*|torchrun|pt_elastic|deepspeed|accelerate|horovodrun"
    r"|pt_data_\w+|torch_shm_\w+|wandb.*|nvidia-smi"
)
_TRAINS = re.compile(r"ProfilerStep#|Optimizer\.step#|autograd::engine|c10d::|gloo:")


@dataclass
class Process:
    owner: int
    rank: int | None = None
    world_size: int | None = None
    helpers: list[int] = field(default_factory=list)
    """Others that put a little work on its GPU."""


def find_ranks(
    database: Database, session: Session, marks: Mapping[int, Marks], path: Path
) -> tuple[list[Process], list[Note]]:
    """Return the processes that are ranks, by rank, or else by device and pid."""
    work = _device_work(database)
    if NONE in work:
        database.adopt(_adopters(database, work))
        work = _device_work(database)
    owners = sorted({owner for table in TABLES for owner in database.shares(table)})
    names = {
        pid >> ID_BITS: PurePosixPath(name or "").name
        for pid, name in database.select("PROCESSES", "globalPid name")
    }
    named = [owner for owner in owners if owner in marks and marks[owner].rank is not None]
    device_of = {owner: counts.most_common(1)[0][0] for owner, counts in work.items()}
    if named or device_of:
        processes = _with_device_work(database, named, device_of)
    else:
        processes = list(map(Process, _on_the_host(database, owners, names, session)))
    notes = list(_number(processes, marks, session, path))
    if NONE in work and len(owners) > 1:
        message = (
            f"the export does not say which process ran {counted(work[NONE].total(), 'GPU event')}"
            ", so they may be under the wrong rank and without their steps"
        )
        notes.append(Note("unowned_work", message, work[NONE].total()))
    kept = {owner for process in processes for owner in (process.owner, *process.helpers)}
    if others := [printable(names.get(o) or "unnamed") for o in owners if o not in kept]:
        listed = ", ".join(sorted(set(others))[:8])
        message = (
            f"left out {counted(len(others), 'helper process', 'helper processes')} ({listed})"
        )
        notes.append(Note("helper_processes", message, len(others), level="info"))
    return processes, notes


def _rows(database: Database, owner: int, *tables: str) -> int:
    shares = (database.shares(table).get(owner) for table in tables)
    return sum(share.rows for share in shares if share)


def _device_work(database: Database) -> dict[int, Counter[int]]:
    """Count the rows that each process has on each GPU."""
    work: dict[int, Counter[int]] = defaultdict(Counter)
    for table in cuda.DEVICE_TABLES:
        for owner, device, count in database.rows_by_device(table):
            work[owner][device] += count
    return work


def _adopters(database: Database, work: dict[int, Counter[int]]) -> dict[int, int]:
    """Find an owner for rows that name no process: the only user of their GPU, CUDA or NVTX."""
    adopters = {}
    for device in work[NONE]:
        users = {owner for owner, counts in work.items() if owner != NONE and device in counts}
        likely = users or database.shares(cuda.RUNTIME).keys() or database.shares(NVTX).keys()
        if len(likely) == 1:
            (adopters[device],) = likely
    return adopters


def _with_device_work(
    database: Database, named: list[int], device_of: dict[int, int]
) -> list[Process]:
    """Pick the ranks of a GPU job. A helper's work counts for the rank whose GPU it used."""
    work = {owner: _rows(database, owner, *cuda.DEVICE_TABLES) for owner in device_of}
    least = _LEAST_SHARE_OF_BUSIEST * max(work.values(), default=0)
    processes = list(map(Process, named))
    for owner in sorted(work.keys() - named, key=lambda owner: (-work[owner], owner)):
        sharing = [p for p in processes if device_of.get(p.owner) == device_of[owner]]
        if sharing and (named or work[owner] < least):
            sharing[0].helpers.append(owner)
        else:
            processes.append(Process(owner))
    # A rank may have lost all its kernels. It still calls CUDA about as often as the others.
    calls = {owner: share.rows for owner, share in database.shares(cuda.RUNTIME).items()}
    usual = max((calls.get(owner, 0) for owner in work), default=0)
    processes += [
        Process(owner)
        for owner in calls.keys() - work.keys() - {*named, NONE}
        if usual and not named and 2 * calls[owner] >= usual
    ]
    processes.sort(key=lambda process: process.owner)
    if all(process.owner in device_of for process in processes):
        processes.sort(key=lambda process: device_of[process.owner])
    return processes


def _on_the_host(
    database: Database, owners: list[int], names: Mapping[int, str], session: Session
) -> list[int]:
    """Pick the ranks of a CPU job by the best sign. Forked loader workers have ranges too."""
    own = [owner for owner in owners if not _HELPER.fullmatch(names.get(owner, ""))] or owners
    if len(own) < 2:
        return own
    if training := [owner for owner in own if _trains(database, owner)]:
        return training
    for tables in (mpi.TABLES, (NVTX,), (system.SAMPLES,), TABLES):
        activity = {owner: _rows(database, owner, *tables) for owner in own}
        if most := max(activity.values()):
            break
    if session.rank is not None:
        return [max(own, key=activity.__getitem__)]
    return [owner for owner in own if activity[owner] >= _LEAST_SHARE_OF_BUSIEST * most]


def _trains(database: Database, owner: int) -> bool:
    where = f"{nvtx.RANGES} AND coalesce(text, '') NOT GLOB 'aten::*'"
    for text, text_id, _ in database.select(NVTX, "text textId eventType", owner, where):
        name = text or database.string(text_id) or ""
        if _TRAINS.match(name) or step_range(name.partition(", op_id")[0]):
            return True
    return False


def _number(
    processes: list[Process], marks: Mapping[int, Marks], session: Session, path: Path
) -> Iterator[Note]:
    """Give the processes their ranks. The merge numbers those that stay None."""
    for process in processes:
        if own := marks.get(process.owner):
            process.rank, process.world_size = own.rank, own.world_size
    count, in_name = len(processes), rank_in_name(path.name)
    if in_name is not None and (session.world_size or 1) == 1:
        # A job script has rank 0 in its variables, and hands that on to whatever it starts.
        session = replace(session, rank=in_name, world_size=None)
    if count == 1 and processes[0].rank in (None, session.rank):
        processes[0].rank = session.rank
        processes[0].world_size = processes[0].world_size or session.world_size
    elif session.rank is not None and all(process.rank is None for process in processes):
        # nsys wrapped a launcher, whose own number is that of its node.
        for at, process in enumerate(processes):
            process.rank = session.rank * count + at
            process.world_size = session.world_size and session.world_size * count
        message = (
            f"{count:,} processes without a rank, numbered from {session.rank * count} in the "
            "order of their GPUs and pids, as if every node had as many"
        )
        yield Note("assumed_ranks", message, count)
    processes.sort(key=lambda process: (process.rank is None, process.rank or 0))
