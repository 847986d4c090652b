"""Leave the process without unwinding it, so that no `finally: save()` overwrites a good model."""

from __future__ import annotations

import _thread
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .settings import VARIABLE
from .wrapped import PID_VARIABLE

_GRACE_S = 30.0
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish")


def exit_now(out_dir: Path) -> NoReturn:
    try:
        # mp.spawn's ranks are sent SIGINT when their parent ends.
        with suppress(ValueError):
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        _thread.start_new_thread(_exit_after_grace, ())
        for task in (_end_workers, _leave_mpi, flush_output, lambda: _end_wrapper_scripts(out_dir)):
            with suppress(Exception):
                task()
        _take_parent_along(out_dir)
    finally:
        os._exit(0)


def await_the_end() -> NoReturn:
    """After an error. The supervisor kills all ranks at once; an exit would unwind the others."""
    try:
        sys.excepthook(*sys.exc_info())
        flush_output()
        time.sleep(4 * _GRACE_S)
    finally:
        os._exit(1)


def expect_stop(out_dir: Path) -> None:
    """Before the ranks agree to stop, so that a parent knows how many to wait for."""
    flush_output()
    if parent := _parent():
        _children(out_dir, parent.pid).mkdir(parents=True, exist_ok=True)
        (_children(out_dir, parent.pid) / f"{os.getpid()}.busy").touch()


def follow_children(out_dir: Path) -> None:
    """In a parent such as mp.spawn's, which would unwind, or wait for results for ever."""
    if {path.suffix for path in _children(out_dir, os.getpid()).glob("*")} == {".done"}:
        try:
            flush_output()
        finally:
            os._exit(0)


def _take_parent_along(out_dir: Path) -> None:
    if parent := _parent():
        busy = _children(out_dir, parent.pid) / f"{os.getpid()}.busy"
        busy.rename(busy.with_suffix(".done"))
        parent.join(_GRACE_S)


def _parent() -> Any:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing and multiprocessing.parent_process()


def _children(out_dir: Path, parent: int) -> Path:
    return out_dir / ".sync" / f"parent.{socket.gethostname()}.{parent}"


def _exit_after_grace() -> None:
    time.sleep(_GRACE_S)
    os._exit(0)


def flush_output() -> None:
    streams: list[Any] = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    handlers = getattr(sys.modules.get("logging"), "_handlerList", [])
    for stream in [*(reference() for reference in handlers), *streams]:
        with suppress(Exception):
            stream.flush()
    if ctypes := sys.modules.get("ctypes"):
        ctypes.CDLL(None).fflush(None)


def _end_workers() -> None:
    if "multiprocessing" not in sys.modules:
        return
    # torch's handler would raise "DataLoader worker is killed" in the training thread.
    with suppress(ValueError):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    workers = sys.modules["multiprocessing"].active_children()
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join(1)


def _end_wrapper_scripts(out_dir: Path) -> None:
    """A shell script around the training would go on as if it had finished, and publish its model.

    The user's shells were started with capture's variable. The launch's own only set it later.
    """
    if wrapper := int(os.environ.get(PID_VARIABLE, 0)):
        # `wrap.sh` ends those around itself when the profiles are saved. They wait for it.
        outer = " ".join(map(str, _shells(_parent_of(wrapper))))
        with suppress(OSError):
            (out_dir / f".shells.{socket.gethostname()}.{wrapper}").write_text(outer)
        # The tool saves nothing until its program has ended, be that a shell or not.
        doomed = list(_captured_ancestors(os.getppid(), until=wrapper))
    else:
        doomed = _shells(os.getppid())
    for pid in doomed:
        with suppress(ProcessLookupError):  # Another rank came first.
            os.kill(pid, signal.SIGKILL)


def _shells(innermost: int) -> list[int]:
    ancestors = _captured_ancestors(innermost)
    return [pid for pid in ancestors if Path(f"/proc/{pid}/exe").resolve().name in _SHELLS]


def _captured_ancestors(pid: int, until: int | None = None) -> Iterator[int]:
    mark = f"\0{VARIABLE}=".encode()
    with suppress(OSError):
        while pid != until and mark in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
            parent = _parent_of(pid)
            yield pid
            pid = parent


def _parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def _leave_mpi() -> None:
    """mpirun and srun count an exit without MPI_Finalize as a failure."""
    if _parent():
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
