"""Puts each rank under its profiler, for `run` and `record` alike."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from rankscope._pipeline.campaign import launchers, templates
from rankscope._pipeline.campaign.programs import Program
from rankscope._pipeline.capture import identity, recorders, settings, wrapped
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.capture.profilers.description import Profiler, Tool, ToolRequest

_WITH_PYTHON = "If it does start Python, set `native: false`."


def traced_ranks(ranks: int, cap: int) -> list[int] | None:
    """Choose `cap` ranks, spread over nodes and over places in a node. None stands for all."""
    if ranks <= cap:
        return None
    return [round(index * (ranks - 1) / max(1, cap - 1)) for index in range(cap)]


@dataclass(frozen=True)
class Wrapping:
    program: Program
    profiler: Profiler
    options: list[str]
    ranks: list[int] | None
    """Those to profile. None is all."""

    @cached_property
    def native(self) -> bool:
        """Whether the program lacks Python. One unseen is taken for what suits the tool."""
        if self.program.declared_native is not None:
            return self.program.declared_native
        if self.program.shows_python():
            return False
        return not self.profiler.needs_python or self.program.executable is not None

    @property
    def tool(self) -> Tool | None:
        """The one that the ranks are started under."""
        return self.profiler.any_tool if self.native else self.profiler.tool

    @property
    def sole_script(self) -> bool:
        return self.placement == "in_python" or launchers.is_python(self.program.command)

    @property
    def placement(self) -> Literal["nowhere", "in_command", "in_python"]:
        """Where the wrapper is started. Behind a launcher, each Python calls it itself."""
        if not (self.profiler.tool or self.native):
            return "nowhere"
        has_launcher = self.program.style in ("node", "once")
        return "in_python" if has_launcher and not self.native else "in_command"

    def objection(self) -> str | None:
        """Return why a run would give no profile, or None."""
        name, program = self.profiler.name, self.program
        if self.native and self.profiler.needs_python:
            others = ", ".join(p.name for p in PROFILERS.values() if not p.needs_python)
            return (
                f"{name} profiles Python, and `{program.executable or program.command[0]}` is a "
                f"compiled program. Choose from: {others}. {_WITH_PYTHON}"
            )
        if self.profiler.tool and program.spawns:
            others = ", ".join(p.name for p in PROFILERS.values() if not p.tool)
            return (
                f"{name} must be started round each rank, and this script spawns its ranks itself. "
                f"Let it take RANK and WORLD_SIZE from the environment, or choose from: {others}."
            )
        if self.placement == "in_command" and self._position() is None:
            return (
                "the ranks of a program without Python cannot be reached behind its own launcher. "
                f"Give only the program, with `launcher: mpi`. {_WITH_PYTHON}"
            )
        return None

    def _position(self) -> int | None:
        if self.program.style not in ("node", "once"):
            return 0
        return self.program.position if launchers.tool(self.program.command) else None

    def command(self, words: list[str], interpreter: str, script: str) -> list[str]:
        """Put the wrapper into `words`: the command, perhaps with more options for its launcher."""
        if self.placement != "in_command":
            return words
        position = self._position()
        start = position + len(words) - len(self.program.command) if position else 0
        return [*words[:start], interpreter, script, *words[start:]]

    def variables(self, interpreter: str, script: Path) -> dict[str, str]:
        if self.placement != "in_python":
            return {}
        return {wrapped.SHELL_VARIABLE: interpreter, wrapped.SCRIPT_VARIABLE: str(script)}

    def script(
        self, out: Path, interpreter: str, staging_dir: str | None, stops: bool, must_run: bool
    ) -> str:
        """Return `wrap.sh`. With `must_run`, the program runs unprofiled if the tool fails."""
        tool, native, program = self.tool, self.native, self.program
        request = ToolRequest(self.options, native, program.uses_mpi, program.in_script())
        facts = {
            "profiler": self.profiler,
            "tool": tool,
            "shell": tool and tool.shell(request),
            "collects_early": tool and tool.collects_early and not (stops or native),
            "native": native,
            "ranks": self.ranks,
            "out": out,
            "interpreter": interpreter,
            "staging": staging_dir and templates.with_variables(staging_dir),
            "must_run": must_run,
            "launchers": identity.LAUNCHERS,
            "capture_variable": settings.VARIABLE,
            "work_variable": recorders.WORK_VARIABLE,
            "script_variable": wrapped.SCRIPT_VARIABLE,
            "pid_variable": wrapped.PID_VARIABLE,
        }
        return templates.render("wrap.sh", facts)
