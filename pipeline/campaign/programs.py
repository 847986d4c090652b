"""What kind of program a command runs, as far as its words and files show."""

import re
import shutil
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


def located(word: str, workdir: Path, path: str | None) -> Path | None:
    found = shutil.which(str(workdir / word) if "/" in word else word, path=path)
    return Path(found) if found else None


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


def position(command: list[str], workdir: Path, path: str | None) -> int | None:
    """Return the index of the program itself, which under mpirun follows options unknown to us."""
    found = launchers.tool(command)
    for index in range(found[1] if found else 0, len(command)):
        word = command[index]
        may_be_a_value = "/" not in word and index > 0 and command[index - 1].startswith("-")
        if may_be_a_value and _is_application(located(word, workdir, path)):
            return index
        if Path(word).name not in _PASSES_ON and not may_be_a_value:
            if located(word, workdir, path) and not word.startswith("-"):
                return index
            if index == 0 or word.endswith((".py", ".sh")):
                break
    return None


def executable(command: list[str], workdir: Path, path: str | None) -> Path | None:
    """Return the compiled program, if it can be seen from here."""
    index = position(command, workdir, path)
    file = None if index is None else located(command[index], workdir, path)
    return file if file and file.name not in _INTERPRETERS and head(file).startswith(_ELF) else None


def _texts(command: list[str], workdir: Path, path: str | None) -> list[str]:
    """Return the command's words, and the scripts among them."""
    files = [workdir / word for word in command if word.endswith((".sh", ".py"))]
    index = position(command, workdir, path)
    if index is not None and Path(command[index]).name in _INTERPRETERS:
        files += [workdir / word for word in command[index + 1 :] if not word.startswith("-")][:1]
    program = head(None if index is None else located(command[index], workdir, path))
    scripts = [*map(head, files), program if program.startswith(b"#!") else b""]
    return [*command, *(_COMMENT.sub("", script.decode(errors="replace")) for script in scripts)]


def shows_python(command: list[str], workdir: Path, path: str | None) -> bool:
    if _is_application(executable(command, workdir, path)):
        return False
    return any(map(_PYTHON_WORD.search, _texts(command, workdir, path)))


def shows(word: str, command: list[str], workdir: Path, path: str | None) -> bool:
    return any(word in text for text in _texts(command, workdir, path))


def in_script(command: list[str], workdir: Path, path: str | None) -> list[Path]:
    """Return the MPI and -pg programs that a shell script without Python names."""
    if shows_python(command, workdir, path):
        return []
    scripts = "\n".join(_texts(command, workdir, path)[len(command) :])
    words = list(dict.fromkeys(re.findall(r"[\w./+-]{1,255}", scripts)))[:_MOST_WORDS]
    found = (located(word, workdir, path) for word in words)
    return [file.absolute() for file in found if file and _is_application(file)]


def launch_style(command: list[str], workdir: Path, path: str | None) -> Launcher:
    style = launchers.style(command, workdir)
    if style == "tasks" and (lines := launch_lines.trainings(launch_lines.read(command, workdir))):
        style = lines[-1].style
    return "mpi" if style == "tasks" and _links_mpi(command, workdir, path) else style


def _links_mpi(command: list[str], workdir: Path, path: str | None) -> bool:
    files = [executable(command, workdir, path), *in_script(command, workdir, path)]
    return any(_MPI_LIBRARY.search(head(file)) for file in files)
