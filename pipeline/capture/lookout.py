"""Has py-spy take this process's stacks once no Python thread has been able to run for a while.

A kernel timer calls libc's `system` on a thread of its own, so the GIL plays no part. py-spy only
reads memory from outside. `faulthandler` would walk the frames in the process, and crashes it if
they are changing, as they are when its timer runs out during a suspension of the job.
"""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

_MONOTONIC, _SIGEV_THREAD, _SIGEVENT_BYTES = 1, 2, 64
_PR_SET_PTRACER = 0x59616D61
_COMMAND_BYTES = 1 << 14
SPY_OPTIONS = ("dump", "--nonblocking", "--json", "--pid")
"""Without a pause of the process, and without its variables."""


def admit_children() -> None:
    """Where Yama lets only ancestors read a process, let its own children do so too.

    This has to come first, since MPI makes a wider choice that it would replace.
    """
    with suppress(Exception):
        if Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip() == "1":
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), 0, 0, 0)


def find_spy(beside: str | None) -> str | None:
    return shutil.which("py-spy", path=beside) or shutil.which("py-spy")


class Lookout:
    def __init__(self, spy: str) -> None:
        import ctypes

        libc = ctypes.CDLL(None)
        self._library: Any = libc if hasattr(libc, "timer_create") else ctypes.CDLL("librt.so.1")
        self._spy, self._timer = spy, ctypes.c_void_p()
        self._target: Path | None = None
        # Never freed, since the timer may outlive this object.
        libc.calloc.restype = ctypes.c_void_p
        address = libc.calloc(1, _COMMAND_BYTES)
        self._command = (ctypes.c_char * _COMMAND_BYTES).from_address(address)
        system = ctypes.cast(libc.system, ctypes.c_void_p).value
        event = struct.pack("PiiP", address, 0, _SIGEV_THREAD, system).ljust(_SIGEVENT_BYTES, b"\0")
        if self._library.timer_create(_MONOTONIC, event, ctypes.byref(self._timer)):
            raise OSError("no timer")

    def expect_within(self, seconds: int, target: Path) -> None:
        """Have the host and the stacks written to `target`, unless this is called again in time."""
        if target != self._target:
            self._target = target
            folder, file, host = (
                shlex.quote(str(word)) for word in (target.parent, target, socket.gethostname())
            )
            spy = shlex.join([self._spy, *SPY_OPTIONS, str(os.getpid())])
            self._command.value = os.fsencode(
                f"exec </dev/null >/dev/null 2>&1; umask 077; [ -d {folder} ] || mkdir {folder}; "
                f"{{ echo {host}; {spy}; }} >{file}"
            )
        self._set(seconds)

    def rest(self) -> None:
        self._set(0)

    def _set(self, seconds: int) -> None:
        self._library.timer_settime(self._timer, 0, struct.pack("4l", 0, 0, seconds, 0), None)
