"""cProfile, on the thread that takes the steps."""

from __future__ import annotations

import _thread
import importlib
import marshal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..files import replacing
from ..recorders import ProfileRecorder
from ..settings import Settings
from .description import Profiler

Function = tuple[str, int, str]

ALREADY_RUNNING: Function = ("~", 0, "<the loop around the steps>")
"""cProfile sees only calls that begin while it is on, and so not the training loop's own lines."""
_EVENTS = (
    "PY_START", "PY_RESUME", "PY_THROW", "PY_RETURN", "PY_YIELD", "PY_UNWIND",
    "CALL", "C_RETURN", "C_RAISE",
)  # fmt: skip
_GAVE_WAY = "The script switched on a Python profiler of its own, so ours was given up."
_MONITORING: Any = getattr(sys, "monitoring", None)
"""What cProfile is built on from Python 3.12."""
_DISPLACED: list[Any] = []


class CProfile(ProfileRecorder):
    def __init__(self, settings: Settings, target: Path) -> None:
        super().__init__(settings, target)
        self._profiler: Any = None
        self._began_s = 0.0
        self._elapsed_s: float | None = None
        self._stop_watching: Callable[[], None] = lambda: None

    def begin_step(self, step: int) -> None:
        if self._profiler is None:
            if sys.getprofile() or (_MONITORING and _MONITORING.get_tool(_MONITORING.PROFILER_ID)):
                raise OSError("the script runs a Python profiler of its own")
            # `import cProfile` would import a `profile.py` beside the script.
            self._profiler = profiler = importlib.import_module("_lsprof").Profiler()
            profiler.enable()
            if _MONITORING:
                self._stop_watching = _before_another_profiler(self._give_way)
                _keep_to_this_thread(profiler)
            self._began_s = time.perf_counter()

    def pause(self) -> None:
        if self._profiler is None or self._elapsed_s is not None:
            return
        if _MONITORING or sys.getprofile() is self._profiler:
            self._profiler.disable()
        else:
            # The script's has taken its place, and would go off if ours were stopped or freed.
            _DISPLACED.append(self._profiler)
            self.reason = _GAVE_WAY
        self._elapsed_s = time.perf_counter() - self._began_s
        self._stop_watching()

    def _give_way(self) -> None:
        self.pause()
        self.reason = _GAVE_WAY

    def forked(self) -> None:
        self.finish(keep=False)

    def finish(self, keep: bool) -> None:
        self.pause()
        profiler, self._profiler, self.active = self._profiler, None, False
        if keep and profiler is not None and not self.reason:
            stats = _pstats(profiler.getstats(), self._elapsed_s or 0.0)
            with replacing(self.target) as temporary:
                temporary.write_bytes(marshal.dumps(stats))
            self.saved = True


def _before_another_profiler(give_way: Callable[[], None]) -> Callable[[], None]:
    """Give way when the script starts a profiler, as only one has room. Return how to undo this."""
    use = _MONITORING.use_tool_id

    def use_tool_id(tool: int, name: str) -> None:
        if tool == _MONITORING.PROFILER_ID:
            give_way()
        use(tool, name)

    _MONITORING.use_tool_id = use_tool_id
    return lambda: setattr(_MONITORING, "use_tool_id", use)


def _keep_to_this_thread(profiler: Any) -> None:
    """Profile only this thread. From Python 3.12, cProfile puts all threads on one stack.

    A thread that falls asleep is then charged for whatever the training does meanwhile.
    """
    monitoring = _MONITORING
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
    """Add an entry to its sums: calls, calls that were not recursive, self and inclusive time."""
    outermost = entry.callcount - entry.reccallcount
    figures = (entry.callcount, outermost, entry.inlinetime, entry.totaltime)
    return tuple(map(sum, zip(sums, figures))) if sums else figures


def _pstats(entries: list[Any], elapsed_s: float) -> dict[Function, tuple[Any, ...]]:
    """Return the profile as `pstats` loads it. Code that shares a name and a line is added up."""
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
