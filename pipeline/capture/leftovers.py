"""Remove the lock files and temporary files that the script's own exit would have removed.

None of the script's code is run for that, since the same handler may publish a model.
"""

from __future__ import annotations

import atexit
import functools
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any

from .open_files import instances

_LOCK = re.compile(r"(?<![a-z])(lock|lck|pid)(file)?(?![a-z])", re.IGNORECASE)
_REMOVERS = {"remove", "unlink", "rmdir"}
_LARGEST_LOCK_BYTES = 4096
_CLOCK_SLACK_S = 1.0
# The priority with which multiprocessing removes its folder of sockets.
_TEMPORARY_FOLDER = -100

_began = time.time()
_handlers: list[tuple[int, functools.partial[Any]]] = []


def watch_exit_handlers() -> None:
    """Note the exit handlers that may remove files, since Python cannot list them."""
    register: Any = atexit.register

    @functools.wraps(register)
    def wrapper(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = register(function, *args, **kwargs)
        handler = functools.partial(function, *args, **kwargs)
        code = getattr(handler.func, "__code__", None)
        if _REMOVERS & {getattr(handler.func, "__name__", ""), *(code.co_names if code else ())}:
            _handlers.append((os.getpid(), handler))
        return result

    atexit.register = wrapper


def remove_locks(frame: FrameType | None) -> None:
    """Remove the locks named by an exit handler, or a caller of `frame`, that removes files."""
    values = [v for pid, handler in _handlers if pid == os.getpid() for v in _of_handler(handler)]
    while frame:
        if _REMOVERS & set(frame.f_code.co_names):
            values += _of_code(frame.f_code, frame.f_globals, list(frame.f_locals.values()))
        frame = frame.f_back
    for path in (Path(value) for value in values if issubclass(type(value), (str, PurePath))):
        with suppress(OSError, ValueError):
            found = path.stat() if _LOCK.search(path.name) else None
            is_new = found and found.st_mtime > _began - _CLOCK_SLACK_S
            if found and is_new and found.st_size <= _LARGEST_LOCK_BYTES:
                path.rmdir() if path.is_dir() else path.unlink()
    for lock in instances("filelock.BaseFileLock"):
        with suppress(Exception):
            lock.release(force=True)


def remove_temporary_files() -> None:
    for folder in instances("tempfile.TemporaryDirectory"):
        with suppress(Exception):
            folder.cleanup()
    for file in instances("tempfile._TemporaryFileWrapper"):
        with suppress(Exception):
            file.__exit__(None, None, None)


def remove_sockets() -> None:
    """Remove the folder of sockets of a loader's worker. Finalizers skip their parent's."""
    finalizers = getattr(sys.modules.get("multiprocessing.util"), "_finalizer_registry", {})
    for (priority, _), finalizer in list(finalizers.items()):
        if priority == _TEMPORARY_FOLDER:
            with suppress(Exception):
                finalizer()


def _of_handler(handler: functools.partial[Any]) -> Iterator[Any]:
    function: Any = handler.func
    values = [*handler.args, *handler.keywords.values(), getattr(function, "__self__", None)]
    yield from values
    with suppress(AttributeError, ValueError):
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from _of_code(function.__code__, function.__globals__, values + cells)


def _of_code(code: CodeType, variables: dict[str, Any], own: list[Any]) -> list[Any]:
    """Return what the code can name: constants, variables, and attributes such as `self.lock`."""
    values = [*own, *(variables.get(name) for name in code.co_names)]
    for owner in list(values):
        with suppress(Exception):
            attributes = object.__getattribute__(owner, "__dict__")
            values += [attributes.get(name) for name in code.co_names]
    return [*code.co_consts, *values]
