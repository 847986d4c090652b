"""Runs a program so that the kernel asks before each of its writes: see seccomp_unotify(2)."""

import ctypes
import errno
import fcntl
import os
import platform
import re
import signal
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

# For each call that changes a file: its number on x86-64 and on AArch64, and its arguments.
# d is a directory or an open file, p a path from there, l a path whose link is not followed,
# f the flags of open, and t a link's target.
_CALLS = {
    "open": (2, None, "pf"),
    "openat": (257, 56, "dpf"),
    "openat2": (437, 437, "dp"),
    "creat": (85, None, "p"),
    "truncate": (76, 45, "p"),
    "rename": (82, None, "ll"),
    "renameat": (264, 38, "dldl"),
    "renameat2": (316, 276, "dldl"),
    "mkdir": (83, None, "l"),
    "mkdirat": (258, 34, "dl"),
    "rmdir": (84, None, "l"),
    "unlink": (87, None, "l"),
    "unlinkat": (263, 35, "dl"),
    "link": (86, None, "pl"),
    "linkat": (265, 37, "dpdl"),
    "symlink": (88, None, "tl"),
    "symlinkat": (266, 36, "tdl"),
    "mknod": (133, None, "l"),
    "mknodat": (259, 33, "dl"),
    "chmod": (90, None, "p"),
    "fchmodat": (268, 53, "dp"),
    "fchmodat2": (452, 452, "dp"),
    "chown": (92, None, "p"),
    "lchown": (94, None, "l"),
    "fchownat": (260, 54, "dp"),
    "utime": (132, None, "p"),
    "utimes": (235, None, "p"),
    "futimesat": (261, None, "dp"),
    "utimensat": (280, 88, "dp"),
}
_NOT_DIVERTED = (
    *("open", "openat", "openat2", "creat", "chown", "lchown", "fchmodat2"),
    *("utime", "utimes", "futimesat"),
)
_IS_X86 = platform.machine() == "x86_64"
_BY_NUMBER = {
    number: (name, arguments)
    for name, (x86, arm, arguments) in _CALLS.items()
    if (number := x86 if _IS_X86 else arm)
}
_SECCOMP = 317 if _IS_X86 else 277
_SET_FILTER, _CONTINUE = 1, 1
_NEW_LISTENER, _KEEP_SPECULATING = 8, 4
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE = struct.Struct("QIIiIQ6Q")
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_SET_NO_NEW_PRIVS = 38
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_HERE = -100
_OWN_CALL = 0x72616E6B
"""The sixth argument of the library's own calls."""
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Handlers(NamedTuple):
    before_write: Callable[[Path], None]
    """Returns if the file may be changed."""
    divert: Callable[..., int] | None
    """Makes a call in the program's place, as `syscall` does. It cannot hand over an open file."""


def _filter() -> bytes:
    """Return the filter, as classic BPF over `struct seccomp_data`, with arguments from byte 16."""
    ask, allow = (_RETURN, 0, 0, _ASK), (_RETURN, 0, 0, _ALLOW)
    lines = [(_LOAD, 0, 0, 16 + 8 * 5), (_IF_EQUAL, 0, 1, _OWN_CALL), allow, (_LOAD, 0, 0, 0)]
    for number, (_, arguments) in _BY_NUMBER.items():
        flags = (_LOAD, 0, 0, 16 + 8 * arguments.find("f"))
        block = [flags, (_IF_ANY_BIT, 0, 1, _WRITES), ask, allow] if "f" in arguments else [ask]
        lines += [(_IF_EQUAL, 0, len(block), number), *block]
    return b"".join(struct.pack("HBBI", *line) for line in [*lines, allow])


def _listen() -> int:
    """Put this thread and its children under the filter. Returns -1 where that is impossible."""
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 5):
        return -1  # Older kernels can ask, but cannot then let the call go on.
    libc, code = ctypes.CDLL(None), ctypes.create_string_buffer(_filter())
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    return int(libc.syscall(_SECCOMP, _SET_FILTER, _NEW_LISTENER | _KEEP_SPECULATING, program))


def _own_arguments(pid: int, kinds: str, values: list[int]) -> list[int | bytes]:
    """Return the call's arguments as this process would give them, with absolute paths."""
    arguments: list[int | bytes] = [*values]
    process = b"/proc/%d" % pid
    start = process + b"/cwd"
    for at, (kind, value) in enumerate(zip(kinds, values, strict=False)):
        if kind == "d":
            fd, arguments[at] = ctypes.c_int(value).value, _HERE
            start = process + (b"/cwd" if fd == _HERE else b"/fd/%d" % fd)
        elif kind in "plt":
            with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
                text = os.pread(memory.fileno(), 4096, value).partition(b"\0")[0] if value else b""
            path = re.sub(rb"^(/proc/self|/dev(?=/fd/))", process, text)
            arguments[at] = text if kind == "t" else os.path.join(start, path) if path else start  # noqa: PTH118
    return arguments


def _changed_files(name: str, kinds: str, arguments: list[int | bytes]) -> Iterator[Path]:
    for kind, argument in zip(kinds, arguments, strict=False):
        if kind in "pl" and isinstance(argument, bytes):
            path = Path(os.fsdecode(argument))
            file = path.resolve() if kind == "p" else path.parent.resolve() / path.name
            # Making what is there, or removing what is not, fails by itself.
            harmless = ("mkdir",) if os.path.lexists(file) else ("rmdir", "unlink")
            if not name.startswith(harmless):
                yield file


def _verdict(pid: int, number: int, values: list[int], handlers: Handlers) -> tuple[int, int]:
    """Return the call's error, and whether the kernel is still to make it."""
    name, kinds = _BY_NUMBER[number]
    try:
        arguments = _own_arguments(pid, kinds, values)
        if handlers.divert and name not in _NOT_DIVERTED:
            words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
            return ctypes.get_errno() if handlers.divert(number, *words) else 0, 0
        for file in _changed_files(name, kinds, arguments):
            handlers.before_write(file)
    except (OSError, RuntimeError) as problem:
        return getattr(problem, "errno", None) or errno.ELOOP, 0
    return 0, _CONTINUE


def _answer(listener: int, handlers: Handlers) -> None:
    while True:
        with suppress(FileNotFoundError, InterruptedError):  # The caller was signalled.
            notice = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
            identity, pid, _, number, _, _, *values = _NOTICE.unpack(notice)
            error, flags = _verdict(pid, number, values, handlers)
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", identity, 0, -error, flags))


def run(
    path: str, words: list[str], variables: Mapping[str, str], handlers: Handlers
) -> int | None:
    """Return the program's exit code, or minus its signal. None if it cannot be watched."""
    listeners: SimpleQueue[int] = SimpleQueue()

    # Started first, so that it is not under the filter itself.
    threading.Thread(target=lambda: _answer(listeners.get(), handlers), daemon=True).start()
    if (listener := _listen()) < 0:
        return None
    listeners.put(listener)
    child = os.posix_spawn(path, words, variables)
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: os.kill(child, number))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
