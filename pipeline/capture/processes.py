"""The processes around this one, as /proc shows them."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import worlds

# These start ranks or clean up after them, and have no next line.
_SERVICE_PROGRAM = re.compile(
    r"mpirun.*|mpiexec.*|hydra_\w+|orte(run|d)|prte(run|d)?|srun|slurmstepd|torch_shm_manager"
)
_RESOURCE_TRACKER = re.compile(r"from [\w.]+resource_tracker import main")


class Status(NamedTuple):
    name: str
    state: str
    parent: int
    cpu_ticks: int
    core: int
    """The one on which it ran last."""

    @property
    def is_still(self) -> bool:
        """Whether the process is stopped by a signal, or dead."""
        return self.state in "TtZX"


def status(pid: int, thread: int | None = None) -> Status | None:
    try:
        line = Path(f"/proc/{pid}", f"task/{thread}" if thread else "", "stat").read_text(
            errors="replace"
        )
    except OSError:
        return None
    name, _, rest = line.partition("(")[2].rpartition(")")
    fields = rest.split()
    return Status(
        name, fields[0], int(fields[1]), int(fields[11]) + int(fields[12]), int(fields[36])
    )


def ancestors(child: int | None = None) -> list[int]:
    """Return the ids of the ancestors of a process, or of this one, from the parent outwards."""
    own = status(child) if child else None
    found, pid = [], (own.parent if own else 0) if child else os.getppid()
    while pid and (known := status(pid)):
        found.append(pid)
        pid = known.parent
    return found


def children_by_parent() -> dict[int, dict[int, Status]]:
    children: dict[int, dict[int, Status]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        if known := status(int(folder.name)):
            children.setdefault(known.parent, {})[int(folder.name)] = known
    return children


def rename(name: str) -> str:
    """Rename this process, and return its old name. A name is a sign that needs no disk space."""
    file, old = Path("/proc/self/comm"), name
    with suppress(OSError):
        old = file.read_text(errors="replace").rstrip("\n")
        file.write_text(name)
    return old


def send(pid: int, signal: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal)


def program(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/exe").readlink().name
    return Path(*words(pid)[:1]).name  # Landlock hides the link from a rank without root.


def words(pid: int, of: str = "cmdline") -> list[str]:
    """Return a process's arguments, or with `environ` the variables that it was started with."""
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/{of}").read_bytes()).split("\0")
    return []


def is_service(pid: int) -> bool:
    """Return whether a process is a launcher, or one that tidies up when its clients have gone."""
    name = program(pid)
    if not name.startswith("python"):
        return bool(_SERVICE_PROGRAM.fullmatch(name))
    script = next((word for word in words(pid)[1:] if not word.startswith("-")), "")
    return worlds.names_a_launcher(script) or bool(_RESOURCE_TRACKER.match(script))


def written_files(pid: int) -> list[str]:
    """Return the regular files that a process has open for writing."""
    found = []
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if link.lstat().st_mode & stat.S_IWUSR and link.is_file():
                    found.append(str(link.readlink()))
    return found
