"""Leaves a rank's stack and flight recorder in `ranks/.stalls/` for as long as it takes no step.

They are there before anything ends the job, so no signal has to be caught. The next step removes
them. A stack has files, lines and functions, and never a value.
"""

from __future__ import annotations

import _thread
import json
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import flight_log, waits
from .files import replacing
from .lookout import Lookout
from .pace import ALWAYS_WARMUP
from .stacks import caller_of, current_frames

FOLDER = ".stalls"
STILL_S = 5
"""The shortest time without a step after which a rank says where it is."""
LONGEST_PAUSE_S = 600
"""Of a healthy job, in which its model does not run. NCCL's time-out is as long."""
_STARTING = ("<frozen importlib", "/torch/_dynamo/convert_frame.py")
_TICK_S = 1.0
_GROWTH, _MOST_APART_S = 1.4, 300.0
_LOOKS, _MOST_FRAMES = 5, 200


class Progress(NamedTuple):
    rank: int
    steps: int
    model_calls: int
    thread: int
    """The one that takes the steps."""


class StallWatch:
    def __init__(
        self,
        out_dir: Path,
        spy: str | None,
        progress: Callable[[], Progress | None],
        is_replaced: Callable[[], bool],
    ) -> None:
        """`progress` gives None once there is nothing to watch."""
        self._folder, self._progress, self._is_replaced = out_dir / FOLDER, progress, is_replaced
        self._pid, self._lock, self.is_over = os.getpid(), _thread.allocate_lock(), False
        self._lookout: Lookout | None = None
        with suppress(Exception):
            self._lookout = Lookout(spy) if spy else None
        self._last: Progress | None = None
        self._counts: Any = None
        self._gaps_s: deque[float] = deque([0.0], maxlen=2)
        self._places: deque[list[tuple[str, str]]] = deque(maxlen=_LOOKS)
        self._stepless_s = self._idle_s = self._longest_s = self._due_s = 0.0
        self._was_working = False
        self._began_at, self._alive_at = time.monotonic(), float("-inf")
        self._has_written = True  # An earlier process of this rank may have.
        _thread.start_new_thread(self._watch, ())

    def stop(self) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                self.is_over = True
                if self._lookout:
                    self._lookout.rest()

    def _watch(self) -> None:
        looked_at, late_ticks = time.monotonic(), 0
        with suppress(Exception):
            while not self.is_over and (now := self._progress()):
                held = self._folder / f"rank{now.rank}.held"
                with self._lock:
                    if self._lookout and not self.is_over:
                        self._lookout.expect_within(STILL_S, held)
                passed_s, looked_at = time.monotonic() - looked_at, time.monotonic()
                # py-spy may only just be starting, so its file is looked for more than once.
                late_ticks = _LOOKS if passed_s > STILL_S - _TICK_S else max(0, late_ticks - 1)
                with suppress(Exception):  # The file system may be back next time.
                    if late_ticks:
                        held.unlink(missing_ok=True)
                    # Time in which the job was suspended does not count.
                    self._look(now, min(passed_s, 2 * _TICK_S))
                time.sleep(_TICK_S)
        self.stop()

    def _look(self, now: Progress, passed_s: float) -> None:
        last, self._last = self._last or now, now
        self._stepless_s += passed_s
        self._idle_s += passed_s
        if now.steps != last.steps or now.rank != last.rank:
            self._gaps_s.append(self._stepless_s)
            self._stepless_s, self._due_s, self._counts = 0.0, 0.0, None
            self._moved_on(last)
            if self._has_written:
                for suffix in ("json", "held"):
                    (self._folder / f"rank{last.rank}.{suffix}").unlink(missing_ok=True)
                self._has_written = False
            return
        patience_s = max(STILL_S, 1.5 * min(self._gaps_s))
        has_moved = has_run_the_model = now.model_calls != last.model_calls
        if self._stepless_s >= patience_s - _LOOKS + 2:
            with suppress(Exception):
                before, self._counts = self._counts, flight_log.counts()
                has_moved = has_moved or before not in (None, self._counts)
            self._places.append([(file, name) for file, _, name in _stack(now.thread)])
        if self._stepless_s >= 2 * _TICK_S and (has_run_the_model or self._is_starting(now)):
            self._show_life(now.rank)
        if has_moved:
            self._moved_on(last)
        # The step that hangs may have got some way first.
        is_working = self._idle_s < patience_s - 2 * _TICK_S
        age_s = self._stepless_s if is_working else self._idle_s
        is_due = age_s >= self._due_s or is_working != self._was_working
        if self._stepless_s >= patience_s and is_due:
            self._was_working, self._due_s = is_working, min(_GROWTH * age_s, age_s + _MOST_APART_S)
            self._write(now, is_working)

    def _is_starting(self, now: Progress) -> bool:
        """Return whether the rank imports, compiles or runs other code before its first steps."""
        if now.steps >= ALWAYS_WARMUP or time.monotonic() - self._began_at > LONGEST_PAUSE_S:
            return False
        stack = _stack(now.thread)
        is_loading = any(part in file for file, _, _ in stack for part in _STARTING)
        return (is_loading or self._is_moving()) and not waits.is_waiting(stack)

    def _is_moving(self) -> bool:
        return any(place != self._places[0] for place in self._places)

    def _show_life(self, rank: int) -> None:
        """Keep `hang_after` from ending a rank that is at work without taking steps."""
        if time.monotonic() - self._alive_at >= 2 * _TICK_S:
            self._alive_at = time.monotonic()
            self._folder.with_name(f".rank{rank}.alive").touch()

    def _moved_on(self, last: Progress) -> None:
        if last.steps > 1:
            self._longest_s = max(self._longest_s, self._idle_s)
        self._idle_s = 0.0
        self._places.clear()

    def _write(self, now: Progress, is_working: bool) -> None:
        if self._is_replaced():
            self.stop()
            return
        stack = _stack(now.thread)
        is_busy = is_working or waits.is_in_capture(stack)
        state = {
            "rank": now.rank,
            "host": socket.gethostname(),
            "steps": now.steps,
            "idle_s": self._idle_s,
            "longest_s": self._longest_s,
            "stack": stack,
            "waits": waits.is_waiting(stack) and not is_working,
            "sign": "working" if is_busy else "moving" if self._is_moving() else None,
        }
        self._has_written = True
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # A dump asks the GPU about open calls, and may hang with it. So the stack goes first.
        if not (target := self._folder / f"rank{now.rank}.json").exists() or is_working:
            _save(target, state)
        if not is_working:
            with suppress(Exception):
                state["flights"] = flight_log.dumps()
            _save(target, state)


def _save(target: Path, state: dict[str, Any]) -> None:
    with replacing(target) as draft:
        draft.write_text(json.dumps(state))


def _stack(thread: int) -> list[waits.Line]:
    frames = current_frames()
    del frames[_thread.get_ident()]
    stacks = {ident: _lines(frame) for ident, frame in frames.items()}
    return waits.of_training(stacks.pop(thread, []), stacks.values())


def _lines(frame: Any) -> list[waits.Line]:
    lines: list[waits.Line] = []
    while frame and len(lines) < _MOST_FRAMES:
        lines.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = caller_of(frame)
    return lines
