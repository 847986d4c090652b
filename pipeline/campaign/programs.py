"""What kind of program a command runs, as far as its words and files show."""

import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rankscope._pipeline.campaign import launch_lines, launchers
from rankscope._pipeline.campaign.spec import Launcher

_ELF = b"\x7fELF"
_HEAD_BYTES = 1 << 20
_PYTHON_WORD = re.compile(
    r"(?<![\w-])(?:python[\d.]*|\$\{?\w*PYTHON\w*|torchrun|accelerate|deepspeed|horovodrun"
    r"|conda|mamba|micromamba|pixi|poetry|uv)(?![\w/-])|\.py\b"
)
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
# The names of the libraries and functions that a program needs lie near its start.
_MPI_LIBRARY = re.compile(rb"\0libmpi\w*\.so")
_PASSES_ON = (
    "chrt", "env", "ionice", "nice", "nohup", "numactl", "stdbuf", "taskset", "time", "timeout",
)  # fmt: skip
_MOST_WORDS = 2000
_INTERPRETERS = (*launch_lines.SHELLS, "make")


def head(file: Path | None) -> bytes:
    try:
        if file is None or not file.is_file():
            return b""
        with file.open("rb") as content:
            return content.read(_HEAD_BYTES)
    except (OSError, ValueError):
        return b""


def _is_application(file: Path | None) -> bool:
    """Return whether the file links MPI or was built with -pg."""
    # One that links MPI or was built with -pg is no launcher of others, nor an option's value.
    start = head(file)
    built_so = _MPI_LIBRARY.search(start) or b"monstartup\0" in start
    return start.startswith(_ELF) and bool(built_so) and b"\0Py_" not in start


@dataclass(frozen=True)
class Program:
    command: list[str]
    workdir: Path
    path: str | None
    """Where its executable is looked for."""
    declared_style: Launcher | None = None
    declared_native: bool | None = None

    def _located(self, word: str) -> Path | None:
        found = shutil.which(str(self.workdir / word) if "/" in word else word, path=self.path)
        return Path(found) if found else None

    @property
    def position(self) -> int | None:
        """The index of the program itself, which under mpirun follows options unknown to us."""
        command, found = self.command, launchers.tool(self.command)
        for index in range(found[1] if found else 0, len(command)):
            word = command[index]
            may_be_a_value = "/" not in word and index > 0 and command[index - 1].startswith("-")
            if may_be_a_value and _is_application(self._located(word)):
                return index
            if Path(word).name not in _PASSES_ON and not may_be_a_value:
                if self._located(word) and not word.startswith("-"):
                    return index
                if index == 0 or word.endswith((".py", ".sh")):
                    break
        return None

    @property
    def executable(self) -> Path | None:
        """The compiled program, if it can be seen from here."""
        file = None if (index := self.position) is None else self._located(self.command[index])
        is_compiled = file and file.name not in _INTERPRETERS and head(file).startswith(_ELF)
        return file if is_compiled else None

    def _scripts(self) -> list[str]:
        """Return the texts of the scripts among the command's words."""
        command, index = self.command, self.position
        names = [word for word in command if word.endswith((".sh", ".py"))]
        if index is not None and Path(command[index]).name in _INTERPRETERS:
            names += [word for word in command[index + 1 :] if not word.startswith("-")][:1]
        program = head(None if index is None else self._located(command[index]))
        scripts = [head(self.workdir / name) for name in names]
        scripts.append(program if program.startswith(b"#!") else b"")
        return [_COMMENT.sub("", script.decode(errors="replace")) for script in scripts]

    def shows(self, word: str) -> bool:
        return any(word in text for text in self.command + self._scripts())

    def shows_python(self) -> bool:
        if _is_application(self.executable):
            return False
        return any(map(_PYTHON_WORD.search, self.command + self._scripts()))

    def in_script(self) -> list[Path]:
        """Return the MPI and -pg programs that a shell script without Python names."""
        if self.shows_python():
            return []
        words = dict.fromkeys(re.findall(r"[\w./+-]{1,255}", "\n".join(self._scripts())))
        found = map(self._located, list(words)[:_MOST_WORDS])
        return [file.absolute() for file in found if file and _is_application(file)]

    @cached_property
    def style(self) -> Launcher:
        if self.declared_style:
            return self.declared_style
        style = launchers.style(self.command, self.workdir)
        if style == "tasks":
            lines = launch_lines.trainings(launch_lines.read(self.command, self.workdir))
            style = lines[-1].style if lines else style
        return "mpi" if style == "tasks" and self._links_mpi() else style

    def _links_mpi(self) -> bool:
        return any(_MPI_LIBRARY.search(head(file)) for file in [self.executable, *self.in_script()])

    @property
    def uses_mpi(self) -> bool:
        """Whether to trace MPI: not Horovod's negotiation, which would pass for transfers."""
        if self.shows_python():
            return self.shows("mpi4py") and not self.shows("horovod")
        return self.style in ("mpi", "once")

    @property
    def spawns(self) -> bool:
        """Whether it starts its ranks itself, so that they learn their numbers only later."""
        is_script = launchers.script(self.command) and not launchers.tool(self.command)
        return self.style == "node" and bool(is_script)
