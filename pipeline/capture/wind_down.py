"""Before a process is ended: let its saves finish, and leave its files whole.

A rank does that for itself. It asks the Pythons around it with a signal, and they answer by
stopping themselves, or by taking a name that says that they are still saving.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

from . import leftovers, open_files, processes, saves
from .guard import within
from .processes import Status
from .spans import SAVE_EVENT

RANK_NAME = "rankscope-rank"
"""Of a rank that has come to the stop, and sees to itself."""
_SAVING_NAME = "rankscope-saves"
# A process without our handler ignores this one.
_REQUEST = signal.SIGURG
_POLL_S = 0.1
_BUSY_S = 2.0
_SWITCH_S = 5e-5
_DEFAULT, _IGNORE = 0, 1
_CLOSING_S = 60.0
LONGEST_S = saves.CERTAIN_S + _CLOSING_S
_CHANGES = {SAVE_EVENT, "open", "os.fork", "os.remove", "os.rename", "os.system"}
_CHANGES |= {"shutil.rmtree", "socket.connect", "subprocess.Popen"}


def install() -> None:
    """Prepare a Python to be stopped early. Every Python of such a job calls this."""
    os.register_at_fork(after_in_child=open_files.note_inherited)
    leftovers.watch_exit_handlers()
    signal.signal(_REQUEST, _Answer())


def this_rank() -> None:
    """Let this rank's saves finish, close its files, and end its children."""
    with suppress(Exception):
        _disarm_signals()
    # A thread that spins would hold up each of our calls of the system by 5 ms.
    sys.setswitchinterval(_SWITCH_S)
    training, looks = threading.get_ident(), _Looks()
    _wait(lambda: saves.of_threads(training))

    def pythons_and_callbacks() -> float:
        is_saving = saves.of_threads(training) == saves.CERTAIN_S
        return saves.CERTAIN_S if is_saving else looks.ask(_children())

    _wait(pythons_and_callbacks)
    within(_CLOSING_S, open_files.drain_writers)
    _park_threads(training)
    within(_CLOSING_S, _close)
    # A program that compresses what it is sent ends only when no forked child holds its pipe.
    family = _children()
    _kill(pid for pid, status in family.items() if status.is_still)
    _wait(lambda: max(map(looks.at_program, family), default=0.0))
    _kill([*family, *_children()])


def remove_leftovers() -> None:
    """Remove locks and temporary files, once no rank is saving, since ranks may share them."""
    frame = sys._getframe()
    within(_CLOSING_S, lambda: leftovers.remove_locks(frame))
    within(_CLOSING_S, leftovers.remove_temporary_files)


def ancestor(pid: int) -> None:
    """Let an ancestor finish its saves, if it is a Python."""
    _wait(lambda: _ask(pid))


def _children() -> dict[int, Status]:
    """Return this process's descendants, parents first, apart from other ranks and services."""
    tree, found = processes.children_by_parent(), {}
    parents = [os.getpid()]
    for parent in parents:
        for pid, status in tree.get(parent, {}).items():
            if status.name != RANK_NAME and not processes.is_service(pid):
                found[pid] = status
                parents.append(pid)
    return found


def _wait(earned_s: Callable[[], float]) -> None:
    patience = saves.Patience()
    with suppress(Exception):
        while not patience.is_over(earned_s()):
            time.sleep(_POLL_S)


def _kill(pids: Iterable[int]) -> None:
    for pid in pids:
        processes.send(pid, signal.SIGKILL)


def _ask(pid: int) -> float:
    """Ask a Python to finish, and return how long it is worth waiting for."""
    status = processes.status(pid)
    if not status or status.is_still or not processes.program(pid).startswith("python"):
        return 0.0
    processes.send(pid, _REQUEST)
    # One that sits in a call of C may never answer.
    return saves.CERTAIN_S if status.name == _SAVING_NAME else saves.POSSIBLE_S


class _Looks:
    """How long other processes are worth waiting for, by what they did since the last look."""

    def __init__(self) -> None:
        self._cpu_ticks: dict[int, int] = {}
        self._ask_from: dict[int, float] = {}

    def ask(self, children: dict[int, Status]) -> float:
        earned_s, now = [0.0], time.monotonic()
        for pid, status in children.items():
            if self._is_busy(pid, status):
                earned_s.append(saves.of_program(pid, is_busy=True))
            else:
                self._ask_from[pid] = now
            # A busy one may be taking in what it is about to save.
            if now >= self._ask_from.setdefault(pid, now + _BUSY_S):
                earned_s.append(_ask(pid))
        return max(earned_s)

    def at_program(self, pid: int) -> float:
        status = processes.status(pid)
        if not status or status.is_still:
            return 0.0
        return saves.of_program(pid, self._is_busy(pid, status))

    def _is_busy(self, pid: int, status: Status) -> bool:
        before, self._cpu_ticks[pid] = self._cpu_ticks.get(pid), status.cpu_ticks
        return not status.is_still and (status.state in "RD" or before != status.cpu_ticks)


class _Answer:
    """The signal's handler, which takes one look each time that it is asked."""

    def __init__(self) -> None:
        self._patience: saves.Patience | None = None
        self._answering = False

    def __call__(self, _: int, frame: FrameType | None) -> None:
        status = processes.status(os.getpid())
        if self._answering or not status or status.name == RANK_NAME:
            return
        self._answering = True
        try:
            if self._is_done(frame):
                self._finish()
        except Exception:  # It would surface in the code that was interrupted.
            pass
        finally:
            self._answering = False

    def _is_done(self, frame: FrameType | None) -> bool:
        processes.rename(_SAVING_NAME)
        self._patience = self._patience or saves.Patience()
        return self._patience.is_over(saves.of_threads(interrupted=frame))

    def _finish(self) -> None:
        try:
            if not open_files.is_forked():
                within(_CLOSING_S, open_files.drain_writers)
            _park_threads(threading.get_ident())
            within(_CLOSING_S, _close)
            if not open_files.is_forked():
                remove_leftovers()
        finally:
            while True:
                os.kill(os.getpid(), signal.SIGSTOP)


def _disarm_signals() -> None:
    """Ignore the signals that start a save. Through C, as Python lets only its main thread."""
    import ctypes

    libc = ctypes.CDLL(None)
    # Many scripts save on these. mp.spawn's ranks are sent SIGINT when their parent ends.
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM"):
        libc.signal(int(getattr(signal, name)), ctypes.c_void_p(_IGNORE))
    # torch's handler would raise "DataLoader worker is killed".
    libc.signal(int(signal.SIGCHLD), ctypes.c_void_p(_DEFAULT))


def _park_threads(own: int) -> None:
    """Hold the script's other threads at their next save, file or connection."""
    # A thread of `within` may be listed as a dummy for ever, and the next one gets its id.
    known = (t for t in threading.enumerate() if not isinstance(t, threading._DummyThread))
    others = {thread.ident: thread for thread in known if thread.ident != own}

    def park(event: str, _: Any) -> None:
        thread = others.get(threading.get_ident()) if event in _CHANGES else None
        while thread and thread.is_alive():  # A new thread may get the id of a dead one.
            time.sleep(_CLOSING_S)

    if others:
        threading.excepthook = lambda _: None  # They are about to find their files closed.
        sys.addaudithook(park)


def _close() -> None:
    leftovers.remove_sockets()
    open_files.flush_output()
    open_files.close_all()
