"""Notice when a program joins a world of ranks or ends a thread."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import identity
from .identity import RankPlace

_LAUNCHERS = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
    "deepspeed.launcher.launch",
    "horovod.runner.launch",
)
_LAUNCHER_PROGRAMS = ("torchrun", "accelerate", "deepspeed", "horovodrun")
_THREAD = threading.local()


class Membership:
    """The worlds of ranks that a process has joined, and what that makes of it."""

    def __init__(self) -> None:
        self.joined: RankPlace | None = None
        """The largest so far."""
        self._inherited_place = identity.is_plain_child()
        self._framework_size: int | None = None
        self._mpi_size: int | None = None

    @property
    def place(self) -> RankPlace:
        return identity.place(self.joined)

    @property
    def world_size(self) -> int | None:
        return self._framework_size or self._mpi_size

    @property
    def is_plain_child(self) -> bool:
        """Whether the process has no rank of its own, but only its parent's."""
        unplaced = self._inherited_place or is_multiprocessing_child()
        return unplaced and self.joined is None

    def join(self, world: RankPlace, through_mpi: bool) -> bool:
        """Note a world that was joined, and return whether this shows the process to be a rank."""
        if not through_mpi:
            self._framework_size = max(world.size, self._framework_size or 0)
        else:
            self._mpi_size = world.size
            # A world of one may be a launcher's, or a library's that merely imports mpi4py.
            if world.size == 1:
                return False
        if self.joined is None or world.size > self.joined.size:
            self.joined = world
        return True


def watch_torch(torch: Any, joined: Callable[[RankPlace], None]) -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    original, c10d = distributed.init_process_group, distributed.distributed_c10d
    _call_after(
        c10d,
        "init_process_group",
        lambda: joined(RankPlace(c10d.get_rank(), c10d.get_world_size())),
    )
    # Such as device_mesh, which joins by itself.
    for name, module in list(sys.modules.items()):
        if (
            name.startswith("torch.distributed")
            and vars(module).get("init_process_group") is original
        ):
            vars(module)["init_process_group"] = c10d.init_process_group


def watch_horovod(horovod: Any, joined: Callable[[RankPlace], None]) -> None:
    basics = sys.modules["horovod.common.basics"].HorovodBasics
    _call_after(basics, "init", lambda: joined(RankPlace(horovod.rank(), horovod.size())))


def watch_thread(ended: Callable[[], None]) -> None:
    """Call `ended` on the calling thread as that ends, unless it is the main one."""
    if threading.current_thread() is not threading.main_thread():
        _THREAD.sentinel = threading.Event()
        weakref.finalize(_THREAD.sentinel, ended).atexit = False


def watch_mpi(mpi: Any, joined: Callable[[RankPlace], None]) -> None:
    def initialized() -> None:
        joined(RankPlace(mpi.COMM_WORLD.Get_rank(), mpi.COMM_WORLD.Get_size()))

    if not mpi.Is_initialized():
        _call_after(mpi, "Init", initialized)
        _call_after(mpi, "Init_thread", initialized)
    elif not mpi.Is_finalized():
        initialized()


def is_multiprocessing_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def is_launcher() -> bool:
    module = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "")
    return names_a_launcher(module) or names_a_launcher(sys.argv[0] if sys.argv else "")


def names_a_launcher(module_or_path: str) -> bool:
    return module_or_path in _LAUNCHERS or module_or_path.rpartition("/")[2] in _LAUNCHER_PROGRAMS


def _call_after(owner: Any, name: str, action: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        action()
        return result

    setattr(owner, name, wrapper)
