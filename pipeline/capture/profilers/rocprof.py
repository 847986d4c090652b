"""AMD's rocprofv3. This follows its documentation and source, and has not met the real tool."""

from __future__ import annotations

import functools
import os
import shlex
import signal
from contextlib import suppress
from typing import Any, NoReturn

from .description import Profiler, Tool, ToolRequest, ToolShell
from .ranges import WINDOW, RangedProfile

_TRACES = ("kernel-trace", "memory-copy-trace", "hip-runtime-trace")
_ALL_THREADS = 0
_LONGEST_EXIT_S = 600

# The tool keeps its drafts in the working folder by default. ROCm 6.2 refuses --rccl-trace.
_BEFORE = """\
export ROCPROF_TMPDIR="$rs_work"
rs_rccl=
case $(rocprofv3 --help 2>/dev/null </dev/null) in *--rccl-trace*) rs_rccl=--rccl-trace ;; esac"""

# Every process below the tool may write a file. Without capture, the largest is the program's.
_COLLECT = """\
rs_result=$rs_work/out/$(cat "$rs_work/rank_pid" 2>/dev/null)_results.json
[ -e "$rs_work/rank_pid" ] ||
    rs_result=$(ls -S "$rs_work"/out/*_results.json 2>/dev/null | head -n 1)
rs_deliver "$rs_result" rocprofv3.json ||
    rs_why="rocprofv3 writes its file only when the program returns from main or calls exit.\""""


def _shell(request: ToolRequest) -> ToolShell:
    return ToolShell(
        before=_BEFORE,
        prefix=[
            "rocprofv3 --marker-trace",
            " ".join(request.default(f"--{trace}", trace) for trace in _TRACES).strip(),
            request.default("$rs_rccl", "rccl-trace"),
            '--output-format json --output-directory "$rs_work/out" --output-file %pid%',
            shlex.join(request.options),
            "--",
        ],
        collect=_COLLECT,
    )


class _Roctx:
    """The library that `--marker-trace` preloads. ROCm's older libroctx64 cannot pause."""

    def __init__(self) -> None:
        import ctypes

        library = ctypes.CDLL(None)
        try:
            self._push, self.pop = library.roctxRangePushA, library.roctxRangePop
            self._mark = library.roctxMarkA
            self._switches = {True: library.roctxProfilerResume, False: library.roctxProfilerPause}
        except AttributeError:
            raise OSError("rocprofv3 has not loaded its ROCTx library into this process") from None
        for switch in self._switches.values():
            switch.argtypes = [ctypes.c_uint64]
        self._is_on = True

    def push(self, name: str) -> None:
        self._push(name.encode())

    def mark(self, text: str) -> None:
        self._mark(text.encode())

    def collect(self, on: bool) -> None:
        if on != self._is_on:  # The tool aborts the program if it is paused twice.
            self._is_on = on
            self._switches[on](_ALL_THREADS)


_roctx = functools.cache(_Roctx)


class Rocprof(RangedProfile):
    no_operators = (
        "Without ROCm, torch cannot name its operators to rocprofv3. The torch profiler shows them."
    )

    def at_start(self) -> None:
        if not self._settings.native:
            with suppress(OSError):  # `prepare` reports it.
                _roctx().collect(False)

    @staticmethod
    def leave(status: int) -> NoReturn:
        """Run C's exit handlers, in which the tool writes its file, and none of Python's."""
        try:
            import ctypes

            libc = ctypes.PyDLL(None)  # It keeps the GIL, so the script's threads stand still.
            libc.signal(signal.SIGALRM, None)
            signal.alarm(_LONGEST_EXIT_S)
            libc.exit(status)
        finally:
            os._exit(status)

    def prepare(self, device: Any) -> None:
        self._ranges, self._device = _roctx(), device
        super().prepare(device)
        self._ranges.collect(True)
        self._ranges.push(WINDOW)

    def _names_operators(self, torch: Any) -> bool:
        return bool(torch.version.hip)

    def _end_collection(self, keep: bool) -> None:
        self._ranges.pop()
        self._ranges.collect(False)
        if keep:
            (self.work / "rank_pid").write_text(str(os.getpid()))


PROFILER = Profiler(
    "rocprofv3",
    "rocprofv3.json",
    Rocprof,
    Tool(
        "rocprofv3",
        "Load ROCm's module, of version 6.2 or later, or put /opt/rocm/bin on PATH.",
        _shell,
        own_options=(
            *("o", "output-file", "d", "output-directory", "f", "output-format", "i", "input"),
            *("marker-trace", "suppress-marker-preload", "selected-regions"),
            *("P", "collection-period"),
        ),
    ),
    traces=True,
)
