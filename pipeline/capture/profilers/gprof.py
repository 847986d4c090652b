"""gprof, for programs that were built with -pg."""

from __future__ import annotations

import mmap
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..recorders import ToolProfile
from .description import Profiler, Tool, ToolRequest, ToolShell

# The start-up code that -pg links in calls this, so a stripped program names it too.
_SIGN = "monstartup"
_NOT_BUILT = "was not built with -pg, and gprof sees only programs that were."
_FOR_PYTHON = "For a plain Python, use cprofile, or else nsys, vtune or callgrind for native code."

_BEFORE = f"""\
rs_built=
for rs_word in "$@" IN_SCRIPT; do
    rs_file=$(command -v -- "$rs_word") && [ -f "$rs_file" ] && [ -x "$rs_file" ] &&
        grep -qs {_SIGN} "$rs_file" && rs_built=$rs_file && break
done
[ -n "$rs_built" ] || rs_unfit "$1 {_NOT_BUILT} Name that program in the command. {_FOR_PYTHON}"
export GMON_OUT_PREFIX="$rs_work/gmon\""""

# A forked child has a file of its own, and gprof adds them up.
_COLLECT = """\
set -- "$rs_work"/gmon.*
if [ -e "$1" ]; then
    gprof -b {options} "$rs_built" "$@" >"$rs_work/report" && rs_deliver "$rs_work/report" gprof.txt
    for rs_file; do rs_keep "$rs_file" "${{rs_file##*/}}"; done
else
    rs_why="A program writes its profile only when it returns from main or calls exit."
fi"""


def _shell(request: ToolRequest) -> ToolShell:
    before = _BEFORE.replace("IN_SCRIPT", shlex.join(map(str, request.in_script)))
    return ToolShell(before=before, collect=_COLLECT.format(options=shlex.join(request.options)))


def _objection(program: Path) -> str | None:
    with (
        suppress(OSError, ValueError),
        program.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if content.find(_SIGN.encode()) < 0:
            is_python = program.name.startswith("python")
            remedy = _FOR_PYTHON if is_python else "Compile and link it with -pg."
            return f"{program} {_NOT_BUILT} {remedy}"
    return None


class Gprof(ToolProfile):
    """Steers gprof in a Python that was itself built with -pg."""

    @staticmethod
    def at_start() -> None:
        _libc().moncontrol(0)

    @staticmethod
    def at_early_stop() -> None:
        """Write the profile, as the exit handler would that the early stop passes over."""
        _libc()._mcleanup()

    def begin_step(self, step: int) -> None:
        _libc().moncontrol(1)

    def stop(self, keep: bool) -> None:
        _libc().moncontrol(0)


def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


PROFILER = Profiler(
    "gprof",
    "gprof.txt",
    Gprof,
    Tool("gprof", "Load or install GNU binutils.", _shell, ("s", "sum"), objection=_objection),
    slows_every_step=True,
)
