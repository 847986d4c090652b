"""Runs on each node of a job, and prints what the job's ranks there are doing: `node JOBID`."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from rankscope._pipeline.capture import identity, lookout, processes
from rankscope._pipeline.readers import py_spy
from rankscope._pipeline.store.stalls.states import RankState

LOOKS, APART_S = 21, 0.2
_SPY_S, _ATTEMPTS = 10, 3
_JOINS = re.compile(r"/(subprocess|multiprocessing/(spawn|process))\.py$")
_FRAMEWORK = re.compile(rb"/lib(torch_python|mpi)\b")


class Found(msgspec.Struct, frozen=True):
    """A process that may be a rank. Its `state` has the number that its launcher gave it."""

    state: RankState
    size: int
    order: tuple[int, int]
    """Its place among those of the node that have one number."""
    step: str
    has_framework: bool
    has_moved: bool
    passes_waits: bool
    """Whether it was seen to come out of a wait, or into one."""


class NodeReport(msgspec.Struct, frozen=True):
    host: str
    found: list[Found]
    refusal: str | None
    """What py-spy said of a process that it could not read."""


@dataclass
class _Python:
    pid: int
    variables: dict[str, str]
    children: "list[_Python]" = field(default_factory=list)
    refusal: str | None = None

    @property
    def marks(self) -> list[str | None]:
        return [self.variables.get(name) for name in ("LOCAL_RANK", *dict(identity.LAUNCHERS))]

    @cached_property
    def first_look(self) -> list[py_spy.Thread]:
        return self.look()

    def look(self) -> list[py_spy.Thread]:
        spy = lookout.find_spy(str(Path(sys.executable).parent)) or "py-spy"
        # Without a pause, a stack may change while it is read.
        for _ in range(_ATTEMPTS):
            try:
                command = [spy, *lookout.SPY_OPTIONS, str(self.pid)]
                done = subprocess.run(command, capture_output=True, timeout=_SPY_S)
            except (OSError, subprocess.TimeoutExpired) as error:
                self.refusal = str(error)
                break
            if threads := py_spy.threads_in(done.stdout):
                return threads
            self.refusal = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        return []


def pythons_of(job_id: str) -> list[_Python]:
    """Return the user's Pythons in the job on this node, as trees."""
    own, found = os.environ, {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            pid = int(folder.name)
            if folder.stat().st_uid == os.getuid() and processes.program(pid).startswith("python"):
                words = processes.words(pid, "environ")
                variables = dict(word.partition("=")[::2] for word in words)
                is_here = variables.get("SLURMD_NODENAME") in (None, own.get("SLURMD_NODENAME"))
                if variables.get("SLURM_JOB_ID") == job_id and is_here and pid != os.getpid():
                    found[pid] = _Python(pid, variables)
    roots: list[_Python] = []
    for python in found.values():
        parent = next((found[pid] for pid in processes.ancestors(python.pid) if pid in found), None)
        (parent.children if parent else roots).append(python)
    return roots


def _ranks(python: _Python, parent: _Python | None = None) -> Iterator[_Python]:
    """Leave out launchers, and the workers that have their rank's variables."""
    if processes.is_service(python.pid):
        owner = parent
    elif parent and python.marks == parent.marks:
        return
    else:
        owner = None if _only_joins(python) else python
        yield from filter(None, [owner])
    for child in python.children:
        yield from _ranks(child, owner)


def _only_joins(python: _Python) -> bool:
    """Tell whether a process waits for its Python children, as a wrapper or mp.spawn does."""
    if not python.children:
        return False
    lines = py_spy.training_lines(python.first_look, holder_first=False)
    waits = ("wait", "communicate", "join")
    is_joining = any(_JOINS.search(file) and name in waits for file, _, name in lines)
    return is_joining and not any("/torch/utils/data/" in file for file, _, _ in lines)


def _observe(python: _Python) -> Found | None:
    looks = [python.first_look]
    for _ in range(LOOKS - 1):
        time.sleep(APART_S)
        looks.append(python.look())
    if not (looks := list(filter(None, looks))):
        return None
    python.refusal = None
    place, host = identity.launched_as(python.variables), socket.gethostname()
    holders = {next((t.thread_id for t in look if t.owns_gil), None) for look in looks}
    holds_gil = len(holders) == 1 and None not in holders
    states = [py_spy.state_of(place.rank, host, look, holds_gil) for look in looks]
    state, stacks = states[-1], {state.stack for state in states}
    if len({tuple((frame.file, frame.function) for frame in stack) for stack in stacks}) > 1:
        state = msgspec.structs.replace(state, sign="moving")
    local_rank = python.variables.get("LOCAL_RANK", "")
    return Found(
        state,
        place.size,
        (int(local_rank) if local_rank.isdecimal() else 0, python.pid),
        python.variables.get("SLURM_STEP_ID", ""),
        _has_framework(python.pid),
        len(stacks) > 1,
        len(stacks) > 1 and any(one.waits for one in states),
    )


def _has_framework(pid: int) -> bool:
    with suppress(OSError):
        return _FRAMEWORK.search(Path(f"/proc/{pid}/maps").read_bytes()) is not None
    return False


def report(pythons: Sequence[_Python]) -> NodeReport:
    ranks = [rank for python in pythons for rank in _ranks(python)]
    with ThreadPoolExecutor(len(ranks) or 1) as pool:
        found = list(filter(None, pool.map(_observe, ranks)))
    refusal = next(filter(None, (rank.refusal for rank in ranks)), None)
    return NodeReport(socket.gethostname(), found, refusal)


if __name__ == "__main__":
    print(msgspec.json.encode(report(pythons_of(sys.argv[1]))).decode())
