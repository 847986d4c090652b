"""Samples the training thread's Python stack in the profiled steps, to tell where time passes.

The profiler's own stacks record every call, which slows the host a lot. Samples cost the same
however many calls there are. They hold no values, and no path above a folder of `sys.path`.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys
import sysconfig
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from .recorders import Recorder

_INTERVAL_S = 0.001
_SWITCH_INTERVAL_S = 0.0002
"""How soon running Python yields to the sampler. Else samples would fall only into operators."""
_BUSY_SHARE = 0.1
_MOST_SAMPLES, _MOST_CALLS, _MOST_FRAMES = 4000, 2000, 200
_CALL = methodcaller("__call__")
_OURS = os.path.dirname(__file__)  # noqa: PTH120
_INSTALLED = (_OURS, sysconfig.get_path("stdlib"), "<frozen", "<string>", "<eval_with_key>")

Stack = tuple[int, ...]
"""From the inside out, the id of each frame's code and its line."""


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or "-packages/" in file


def _short(file: str) -> str:
    """Name a file as its import does."""
    if "-packages/" in file:
        return file.rpartition("-packages/")[2]
    folders = [f"{folder}/" for folder in sys.path if file.startswith(f"{folder}/") and folder]
    return file[max(map(len, folders)) :] if folders else file.rpartition("/")[2]


def _function(code: Any) -> str:
    return str(getattr(code, "co_qualname", code.co_name)).rpartition("<locals>.")[2]


def place_of(code: Any, line: int) -> str:
    return place_at(_function(code), code.co_filename, line)


def place_at(function: str, file: str, line: int) -> str:
    return f"{function} ({_short(file)}:{line})"


def place_in_script() -> str | None:
    """Return the innermost caller that belongs to no installed package."""
    frame: Any = sys._getframe(1)
    while frame:
        if not is_installed(frame.f_code.co_filename):
            return place_of(frame.f_code, frame.f_lineno)
        frame = frame.f_back
    return None


def current_frames() -> dict[int, Any]:
    frames: dict[int, Any] = _without_collector(sys._current_frames)
    return frames


def caller_of(frame: Any) -> Any:
    """Return `frame.f_back`, safely even if the frame's thread is running."""
    return _without_collector(partial(getattr, frame, "f_back"))


def _without_collector(call: Callable[[], Any]) -> Any:
    # Up to Python 3.11, making a frame object can start a collection, in which other threads run.
    # They then deadlock (CPython's issue 106883), or free the frame that is being read.
    # No bytecode runs between the three, so no other thread finds the collector off.
    if not gc.isenabled():
        return call()
    return tuple(map(_CALL, (gc.disable, call, gc.enable)))[1]


def _cpu_times_ns() -> Counter[int]:
    """Return the CPU time so far of the script's other threads, by Linux's sched-stats."""
    times_ns: Counter[int] = Counter()
    for thread in threading.enumerate():
        # Torch's own, such as the one that pins memory, work without the interpreter.
        is_torchs = str(getattr(getattr(thread, "_target", None), "__module__", "")).startswith(
            "torch."
        )
        if thread.ident and thread is not threading.current_thread() and not is_torchs:
            with suppress(OSError, ValueError, IndexError):
                counts = Path(f"/proc/self/task/{thread.native_id}/schedstat").read_text()
                times_ns[thread.ident] = int(counts.split()[0])
    return times_ns


class StackSampler(Recorder):
    def __init__(self) -> None:
        self.described: dict[str, Any] = {}
        """`pipeline/store/context.py` describes it, as `Stacks`."""
        self._window: object = None
        self._codes: dict[int, Any] = {}
        self._stacks: dict[Stack, int] = {}
        self._samples: list[tuple[int, int]] = []
        self._calls: list[tuple[int, int]] = []
        self._switch_interval_s = 0.0
        self._prepared = time.monotonic_ns(), Counter[int]()
        self._rival: int | None = None
        self._of_rival: Counter[int] = Counter()

    def prepare(self, device: Any) -> None:
        self._prepared = time.monotonic_ns(), _cpu_times_ns()

    def begin_step(self, step: int) -> None:
        if self._window is None:
            self._window, self._samples, self._calls = object(), [], []
            self._switch_interval_s = sys.getswitchinterval()
            self._rival, self._of_rival = self._busy_thread(), Counter()
            # Quicker turns would hide how long a busy thread keeps the training waiting.
            if self._rival is None:
                sys.setswitchinterval(_SWITCH_INTERVAL_S)
            with suppress(RuntimeError):  # The process may have no thread to spare.
                _thread.start_new_thread(self._sample, (self._window, _thread.get_ident()))

    def _busy_thread(self) -> int | None:
        since_ns, before_ns = self._prepared
        least_ns = _BUSY_SHARE * (time.monotonic_ns() - since_ns)
        busiest = (_cpu_times_ns() - before_ns).most_common(1)
        return next((ident for ident, ns in busiest if ident in before_ns and ns > least_ns), None)

    def collective_called(self) -> None:
        """Take the caller's stack, since asking for a collective is too brief to be sampled."""
        if self._window is not None and len(self._calls) < _MOST_CALLS:
            self._calls.append((time.time_ns(), self._number(sys._getframe(1))))

    def finish(self, keep: bool) -> None:
        if self._window is not None:
            self._window = None
            sys.setswitchinterval(self._switch_interval_s)
            self.described = self._describe() if keep else {}

    def _sample(self, window: object, thread: int) -> None:
        interval_s = _INTERVAL_S
        with suppress(Exception):  # The thread may have ended.
            while self._window is window:
                self._take(thread)
                if len(self._samples) >= _MOST_SAMPLES:
                    self._samples, interval_s = self._samples[::2], 2 * interval_s
                time.sleep(interval_s)

    def _take(self, thread: int) -> None:
        """Take a sample, and let go of the frames, whose variables they would keep alive."""
        now_ns, frames = time.time_ns(), current_frames()
        del frames[_thread.get_ident()]
        self._samples.append((now_ns, self._number(frames[thread])))
        if self._rival in frames:
            self._of_rival[self._number(frames[self._rival])] += 1

    def _number(self, frame: Any) -> int:
        stack: list[int] = []
        while frame and len(stack) < 2 * _MOST_FRAMES:
            code = frame.f_code
            self._codes[id(code)] = code
            stack += id(code), frame.f_lineno or 0
            frame = caller_of(frame)
        return self._stacks.setdefault(tuple(stack), len(self._stacks))

    def _describe(self) -> dict[str, Any]:
        samples, calls = list(self._samples), list(self._calls)
        busy = [number for number, _ in self._of_rival.copy().most_common(1)]
        frames: dict[tuple[int, int], int] = {}
        stacks = [
            [
                frames.setdefault(frame, len(frames))
                for frame in reversed(list(zip(stack[::2], stack[1::2])))
                if not self._codes[frame[0]].co_filename.startswith(_OURS)
            ]
            for stack in list(self._stacks)
        ]
        codes = ((self._codes[code], line) for code, line in frames)
        return {
            "frames": [
                (_short(code.co_filename), line, _function(code), is_installed(code.co_filename))
                for code, line in codes
            ],
            "stacks": stacks,
            "samples": samples,
            "calls": calls,
            "busy_thread": busy[0] if busy else None,
        }
