"""What the launch and the ranks need to know of a profiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..recorders import ProfileRecorder
from ..settings import Settings


@dataclass(frozen=True)
class ToolRequest:
    options: Sequence[str]
    """The user's own."""
    native: bool
    """Nothing inside the program will start the profile, so it covers the whole run."""
    uses_mpi: bool
    in_script: Sequence[Path] = ()
    """Compiled programs that the command's shell script names."""

    def gives(self, *spellings: str) -> bool:
        return any(is_option(word, spelling) for word in self.options for spelling in spellings)

    def default(self, words: str, *spellings: str) -> str:
        """Return our words unless the user gives that option, which tools refuse to get twice."""
        return "" if self.gives(*spellings) else words


def is_option(word: str, spelling: str) -> bool:
    """Return whether a word is that option: with one dash or two, and with `=value` or without."""
    return word.startswith("-") and word.lstrip("-").partition("=")[0] == spelling.lstrip("-")


@dataclass(frozen=True)
class ToolShell:
    """Pieces of `wrap.sh`, in POSIX shell. `$rs_work` is an empty folder on the node."""

    before: str = ""
    """Runs first, with the command in `"$@"`. It may give up with `rs_unfit REASON`."""
    prefix: Sequence[str] = ()
    """The words that go before the command."""
    collect: str = ""
    """Hands over results with `rs_deliver FILE SUFFIX`, and raw ones with `rs_keep FILE NAME`."""
    visible: Sequence[str] = ("*",)
    """Patterns of the variables that the tool may see. The program gets all of them."""


@dataclass(frozen=True)
class Tool:
    """A program that each profiled rank is started under, or that reads what it leaves."""

    program: str
    remedy: str
    """How to get it."""
    shell: Callable[[ToolRequest], ToolShell]
    own_options: tuple[str, ...] = ()
    """Those that users may not give."""
    collects_early: bool = False
    """Its result is whole when the window closes, and need not wait for the program's end."""
    without_secrets: Callable[[Path], None] | None = None
    """Cleans a result after the run. Until then, only its owner can read it."""
    objection: Callable[[Path], str | None] = lambda _: None
    """Why it would see nothing of this executable."""
    start_tries: int = 1
    """How often it may end before it has started the program."""
    trial: Callable[[Sequence[str]], str | None] = lambda _: None
    """Why it cannot record on this machine, with these options."""


@dataclass(frozen=True)
class Profiler:
    name: str
    suffix: str | None = None
    """A rank's result is `rankN.<suffix>`."""
    profile: Callable[[Settings, Path], ProfileRecorder] | None = None
    """Made inside a rank, with the path of that result."""
    tool: Tool | None = None
    attached: Tool | None = None
    """A tool that `profile` starts itself. Only a program without Python is started under it."""
    traces: bool = False
    """It keeps every event with its time, and so grows with the time that it is on."""
    slows_every_step: bool = False
    """Even while paused, so that no step of its runs may count as unprofiled."""

    @property
    def parts(self) -> list[str]:
        """The names of the profilers that it runs together, or just its own."""
        return self.name.split("+")

    @property
    def uses_torch(self) -> bool:
        return "torch" in self.parts

    @property
    def is_only_in_window(self) -> bool:
        """Whether the rank is free of it before and after, for probes and further steps."""
        return set(self.parts) <= {"torch", "perf", "none"}

    @property
    def any_tool(self) -> Tool | None:
        return self.tool or self.attached

    @property
    def needs_python(self) -> bool:
        return self.uses_torch or (self.profile is not None and self.any_tool is None)

    def file_name(self, rank: int) -> str:
        return f"rank{rank}.{self.suffix}"
