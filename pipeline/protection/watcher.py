"""Runs a program so that the kernel asks before each of its writes: see seccomp_unotify(2)."""

import ctypes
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

# For each call that changes a file: its number on x86-64 and on AArch64, and its arguments.
# d is a directory or an open file, p a path from there, l a path whose link is not followed,
# f the flags of open, and - anything else.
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
    "symlink": (88, None, "-l"),
    "symlinkat": (266, 36, "-dl"),
    "mknod": (133, None, "l"),
    "mknodat": (259, 33, "dl"),
    "chmod": (90, None, "p"),
    "fchmodat": (268, 53, "dp"),
    "fchmodat2": (452, 452, "dp"),
    "chown": (92, None, "p"),
    "fchownat": (260, 54, "dp"),
    "utimensat": (280, 88, "dp"),
}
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
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def _filter() -> bytes:
    """Classic BPF over `struct seccomp_data`, whose arguments start at byte 16."""
    ask, allow = (_RETURN, 0, 0, _ASK), (_RETURN, 0, 0, _ALLOW)
    lines = [(_LOAD, 0, 0, 0)]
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


def _changed_files(pid: int, number: int, values: list[int]) -> Iterator[Path]:
    (name, arguments), process = _BY_NUMBER[number], f"/proc/{pid}"
    start = f"{process}/cwd"
    for kind, value in zip(arguments, values, strict=False):
        if kind == "d":
            fd = ctypes.c_int(value).value
            start = f"{process}/cwd" if fd == _HERE else f"{process}/fd/{fd}"
        elif kind in "pl":
            with Path(process, "mem").open("rb", buffering=0) as memory:
                text = os.pread(memory.fileno(), 4096, value) if value else b""
            given = os.fsdecode(text.partition(b"\0")[0])
            path = Path(start, re.sub("^(/proc/self|/dev(?=/fd/))", process, given))
            file = path.resolve() if kind == "p" else path.parent.resolve() / path.name
            # Making what is there, or removing what is not, fails by itself.
            is_there = os.path.lexists(file)
            if not (is_there if "mkdir" in name else not is_there and re.match("rmd|unl", name)):
                yield file


def _answer(listener: int, before_write: Callable[[Path], None]) -> None:
    while True:
        with suppress(FileNotFoundError, ProcessLookupError, InterruptedError):  # It was signalled.
            notice = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
            identity, pid, _, number, _, _, *values = _NOTICE.unpack(notice)
            error = 0
            try:
                for file in _changed_files(pid, number, values):
                    before_write(file)
            except (OSError, RuntimeError) as problem:
                error = getattr(problem, "errno", None) or 1
            answer = struct.pack("QqiI", identity, 0, -error, 0 if error else _CONTINUE)
            fcntl.ioctl(listener, _SEND, answer)


def run(
    path: str, words: list[str], variables: Mapping[str, str], before_write: Callable[[Path], None]
) -> int | None:
    """Return the program's exit code, or minus its signal. None if it cannot be watched."""
    listeners, is_set = [], threading.Event()

    def answer() -> None:
        is_set.wait()
        _answer(listeners[0], before_write)

    # Started first, so that it is not under the filter itself.
    threading.Thread(target=answer, daemon=True).start()
    if (listener := _listen()) < 0:
        return None
    listeners.append(listener)
    is_set.set()
    child = os.posix_spawn(path, words, variables)
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: os.kill(child, number))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
