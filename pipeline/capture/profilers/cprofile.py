"""cProfile, on the thread that takes the steps."""

from __future__ import annotations

import _thread
import importlib
import marshal
import sys
import time
from pathlib import Path
from typing import Any

from ..files import replacing
from ..recorders import Profile
from ..settings import Settings
from .description import Profiler

Function = tuple[str, int, str]

ALREADY_RUNNING: Function = ("~", 0, "<the loop around the steps>")
"""cProfile sees only calls that begin while it is on, and so not the training loop's own lines."""
_EVENTS = (
    "PY_START", "PY_RESUME", "PY_THROW", "PY_RETURN", "PY_YIELD", "PY_UNWIND",
    "CALL", "C_RETURN", "C_RAISE",
)  # fmt: skip


class CProfile(Profile):
    def __init__(self, settings: Settings, target: Path) -> None:
        super().__init__(settings, target)
        self._profiler: Any = None
        self._began_s = 0.0
        self._elapsed_s: float | None = None

    def begin_step(self, step: int) -> None:
        if self._profiler is None:
            # `import cProfile` would import a `profile.py` beside the script.
            profiler = importlib.import_module("_lsprof").Profiler()
            try:
                profiler.enable()
            except ValueError as error:
                raise OSError("the script runs a Python profiler of its own") from error
            self._profiler = profiler
            _keep_to_this_thread(profiler)
            self._began_s = time.perf_counter()

    def pause(self) -> None:
        if self._profiler is not None and self._elapsed_s is None:
            self._profiler.disable()
            self._elapsed_s = time.perf_counter() - self._began_s

    def forked(self) -> None:
        self.finish(keep=False)

    def finish(self, keep: bool) -> None:
        self.pause()
        profiler, self._profiler, self.active = self._profiler, None, False
        if keep and profiler is not None:
            stats = _pstats(profiler.getstats(), self._elapsed_s or 0.0)
            with replacing(self.target) as temporary:
                temporary.write_bytes(marshal.dumps(stats))
            self.saved = True


def _keep_to_this_thread(profiler: Any) -> None:
    """From Python 3.12 cProfile puts the calls of all threads on one stack.

    A thread that falls asleep is then charged for whatever the training does meanwhile.
    """
    if (monitoring := getattr(sys, "monitoring", None)) is None:
        return
    tool, current, thread = monitoring.PROFILER_ID, _thread.get_ident, _thread.get_ident()

    def filtered(callback: Any) -> Any:
        return lambda *arguments: callback(*arguments) if current() == thread else None

    wanted = monitoring.get_events(tool)
    monitoring.set_events(tool, 0)
    for event in (getattr(monitoring.events, name) for name in _EVENTS):
        if callback := monitoring.register_callback(tool, event, None):
            monitoring.register_callback(tool, event, filtered(callback))
    profiler.clear()
    monitoring.set_events(tool, wanted)


def _function(code: Any) -> Function:
    if isinstance(code, str):
        return "~", 0, code
    return code.co_filename, code.co_firstlineno, code.co_name


def _added(sums: tuple[Any, ...], entry: Any) -> tuple[Any, ...]:
    """Calls, calls that were not recursive, self time and inclusive time."""
    outermost = entry.callcount - entry.reccallcount
    figures = (entry.callcount, outermost, entry.inlinetime, entry.totaltime)
    return tuple(map(sum, zip(sums, figures))) if sums else figures


def _pstats(entries: list[Any], elapsed_s: float) -> dict[Function, tuple[Any, ...]]:
    """As `pstats` loads it. Code that shares a name and a line, as lambdas may, is added up."""
    sums: dict[Function, tuple[Any, ...]] = {}
    callers: dict[Function, dict[Function, tuple[Any, ...]]] = {}
    for entry in entries:
        function = _function(entry.code)
        sums[function] = _added(sums.get(function, ()), entry)
        for call in entry.calls or ():
            known = callers.setdefault(_function(call.code), {})
            known[function] = _added(known.get(function, ()), call)
    if (unseen_s := elapsed_s - sum(entry.inlinetime for entry in entries)) > 0:
        sums[ALREADY_RUNNING] = (1, 1, unseen_s, unseen_s)
    return {
        function: (outermost, calls, self_s, inclusive_s, callers.get(function, {}))
        for function, (calls, outermost, self_s, inclusive_s) in sums.items()
    }


PROFILER = Profiler("cprofile", "pstats", CProfile)
