"""Leave the process without unwinding it, and keep every wrapper from its next line.

A `finally: save()`, an exit handler or a wrapper would each publish a half-trained model.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from . import processes, wind_down, worlds
from .guard import within
from .open_files import flush_output
from .settings import VARIABLE
from .wrapped import PID_VARIABLE

TASK_VARIABLE = "RANKSCOPE_TASK_PROCESS"
"""`host:pid` of the `task.sh` that started the command, where a supervisor follows the run."""
STOPPED = ".stopped"
"""Made when all ranks leave. The supervisor removes it once it has ended the wrappers."""
STAY_S = 120
"""How long a rank that may not leave waits for the supervisor to end the whole run."""
_MPI_S = 30.0
_INTERPRETERS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "busybox", "python")


class Exit:
    """The way out of the process. Making one freezes the wrappers, which then see no rank end."""

    def __init__(self, out_dir: Path) -> None:
        self._out_dir = out_dir
        self._tool_script = int(os.environ.get(PID_VARIABLE, 0))
        self._ancestors = processes.ancestors()
        in_task = _below_the_task(self._ancestors)
        self._wrappers = [
            pid for pid in self._ancestors if _is_wrapper(pid, self._tool_script, pid in in_task)
        ]
        for pid in reversed(self._wrappers):
            wind_down.ancestor(pid)
            processes.send(pid, signal.SIGSTOP)

    def take(self, together: bool, leave: Callable[[int], NoReturn] = os._exit) -> NoReturn:
        """Leave the process. Without `together`, some rank would see this one go, and unwind."""
        try:
            if together:
                within(_MPI_S, _leave_mpi)
                with suppress(OSError):
                    (self._out_dir / STOPPED).touch()
            flush_output()
            self._end_wrappers(together)
        finally:
            leave(0 if together else 1)

    def _stay_s(self, together: bool) -> int:
        """Return how long to wait for the supervisor to end the wrappers."""
        # Only the supervisor can reach a wrapper beyond srun, ssh or a container's walls.
        in_reach = any(map(_is_the_task, self._ancestors))
        return STAY_S if os.environ.get(TASK_VARIABLE) and not (together and in_reach) else 0

    def _end_wrappers(self, together: bool) -> None:
        inner, stay_s = self._wrappers, self._stay_s(together)
        if together and self._tool_script in self._ancestors:
            # The tool saves nothing until its program has ended, so `wrap.sh` does the rest.
            below = self._ancestors[: self._ancestors.index(self._tool_script)]
            inner = [pid for pid in self._wrappers if pid in below]
            outer = self._with_side_lines([pid for pid in self._wrappers if pid not in below])
            orders = self._out_dir / f".wrappers.{socket.gethostname()}.{self._tool_script}"
            with suppress(OSError):
                orders.write_text(" ".join(map(str, [stay_s, *outer])))
        else:
            is_announced = together and (self._out_dir / STOPPED).exists()
            for _ in range(stay_s):
                time.sleep(1)
                if is_announced and not any(self._out_dir.glob(f"{STOPPED}*")):
                    break
        for pid in self._with_side_lines(inner):
            processes.send(pid, signal.SIGKILL)

    def _with_side_lines(self, wrappers: list[int]) -> list[int]:
        """Add the shells beside the wrappers, as in `train | { tee log; publish; }`."""
        # A mere filter is left to write its last lines.
        tree = processes.children_by_parent() if wrappers else {}
        own = {os.getpid(), *self._ancestors}
        beside = [
            pid
            for wrapper in wrappers
            for pid, status in tree.get(wrapper, {}).items()
            if pid not in own and status.name != wind_down.RANK_NAME and _has_next_line(pid)
        ]
        # Innermost first: the system wakes stopped processes whose parent dies.
        return [*beside, *wrappers]


def await_the_end(out_dir: Path, announce: Callable[[], None]) -> NoReturn:
    """Leave after a failure. `announce` tells the supervisor, which then ends all ranks at once."""
    try:
        processes.rename(wind_down.RANK_NAME)
        wind_down.this_rank()
        wind_down.remove_leftovers()
        way_out = Exit(out_dir)
        with suppress(Exception):
            announce()
        way_out.take(together=False)
    finally:
        os._exit(1)


def report(out_dir: Path, rank: int, cause: str, reason: str) -> None:
    """Note why the run is of no use, as `wrap.sh` does. A full disk may still take the name."""
    with suppress(OSError):
        (out_dir / f".rank{rank}.failed").write_text(f"{cause}\n{reason}\n", errors="replace")


def _is_the_task(pid: int) -> bool:
    return os.environ.get(TASK_VARIABLE) == f"{socket.gethostname()}:{pid}"


def _below_the_task(ancestors: list[int]) -> list[int]:
    """Return the ancestors below `task.sh`, or below Slurm's daemon behind a script's own srun."""
    for depth, pid in enumerate(ancestors):
        status = processes.status(pid)
        if _is_the_task(pid) or (status and status.name == "slurmstepd"):
            return ancestors[:depth]
    return []


def _is_wrapper(pid: int, tool_script: int, is_in_task: bool) -> bool:
    """Return whether an ancestor is a program of the user's, with a next line to keep it from.

    The user's programs were started with capture's variable. The launch's own set it later.
    Landlock hides the variables of a shell from a rank without root. Then its place decides.
    """
    status = processes.status(pid)
    if not status or status.name == wind_down.RANK_NAME or pid == tool_script:
        return False
    variables = processes.words(pid, "environ")
    is_captured = any(v.startswith(f"{VARIABLE}=") for v in variables) if variables else is_in_task
    return is_captured and not processes.is_service(pid)


def _has_next_line(pid: int) -> bool:
    is_interpreter = processes.program(pid).rstrip("0123456789.") in _INTERPRETERS
    return is_interpreter and not processes.is_service(pid)


def _leave_mpi() -> None:
    """Finalize MPI, since mpirun and srun count an exit without that as a failure."""
    if worlds.is_multiprocessing_child():
        return  # Whatever MPI a forked rank has is its parent's.
    horovod = sys.modules.get("horovod.torch")
    if horovod and horovod.is_initialized():
        horovod.shutdown()
    distributed = sys.modules.get("torch.distributed")
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.Finalize()
    elif distributed and distributed.is_initialized() and distributed.get_backend() == "mpi":
        # torch finalises MPI only in a C exit handler, but loads the library globally.
        sys.modules["ctypes"].CDLL(None).MPI_Finalize()
