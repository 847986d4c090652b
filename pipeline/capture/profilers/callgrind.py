"""Valgrind's callgrind, which counts instructions."""

from __future__ import annotations

import os
import shlex
from typing import Any

from ..recorders import ToolProfile
from .description import Profiler, Tool, ToolRequest, ToolShell

# From valgrind/callgrind.h.
_DUMP, _ZERO, _, _, _START, _STOP = range(0x43540000, 0x43540006)
# valgrind.h's client request as a function of the request's address: mov rax, rdi; xor edx, edx;
# rol rdi by 3, 13, 61 and 51; xchg rbx, rbx; mov rax, rdx; ret. A real CPU does nothing for it.
_CLIENT_REQUEST = "4889f8 31d2 48c1c703 48c1c70d 48c1c73d 48c1c733 4887db 4889d0 c3"

# Of a program that starts others, such as a shell script, the process that did most is meant.
_COLLECT = """\
if [ -e "$rs_work/window" ]; then
    rs_deliver "$rs_work/window" callgrind.out
elif rs_most=$(cd "$rs_work" && grep -sH '^totals:' process.* | sort -k2,2nr | head -n 1); then
    rs_deliver "$rs_work/${rs_most%%:*}" callgrind.out
fi"""


def _shell(request: ToolRequest) -> ToolShell:
    pausable = '[ "$(uname -m)" = x86_64 ] && rs_at_start=no || rs_at_start=yes'
    # As a -pg program ends, Valgrind may deliver its timer's last signal after the handler is gone.
    return ToolShell(
        before="trap '' PROF\n" + ("rs_at_start=yes" if request.native else pausable),
        prefix=[
            "valgrind --tool=callgrind --quiet --vgdb=no --trace-children=yes",
            # Otherwise a thread that spins, as MPI's do, starves the others.
            "--fair-sched=try",
            '--instr-atstart="$rs_at_start" --callgrind-out-file="$rs_work/process.%p"',
            shlex.join(request.options),
        ],
        collect=_COLLECT,
    )


class Callgrind(ToolProfile):
    _counting = False

    def prepare(self, device: Any) -> None:
        """Start instrumenting, so that the step before the window pays for translating all code."""
        super().prepare(device)
        _ask(_START)

    def begin_step(self, step: int) -> None:
        if not self._counting:
            self._counting = True
            _ask(_ZERO)

    def stop(self, keep: bool) -> None:
        if keep:
            _ask(_DUMP)
            dumps = self.work.glob(f"process.{os.getpid()}.*")
            if latest := max(dumps, key=lambda path: path.stat().st_mtime_ns, default=None):
                latest.replace(self.work / "window")
        _ask(_STOP)


def _ask(request: int) -> None:
    import ctypes

    from .. import machine_code

    if address := machine_code.load(_CLIENT_REQUEST):
        ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(address)((ctypes.c_size_t * 6)(request))


PROFILER = Profiler(
    "callgrind",
    "callgrind.out",
    Callgrind,
    Tool(
        "valgrind",
        "Load or install Valgrind.",
        _shell,
        own_options=("tool", "callgrind-out-file", "instr-atstart", "separate-threads"),
        collects_early=os.uname().machine == "x86_64",
    ),
    slows_every_step=True,
)
