"""One attempt's overlay: where its writes go, and the settings that tell the library so."""

import os
import re
import secrets
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rankscope._pipeline.capture.protected import SCRATCH_VARIABLE, SETTINGS_VARIABLE

_SYSTEM = ("/proc", "/sys", "/dev")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_NAMES_LOCAL_STORAGE = ("TMPDIR", "SLURM_TMPDIR", "LOCAL_SCRATCH", "LOCALSCRATCH", "LOCALDIR")
# MPI shares these files with a server in Slurm's own daemon, so a copy would not do.
_NAMES_PMIX_FOLDER = ("PMIX_DSTORE_21_BASE_PATH", "PMIX_DSTORE_ESH_BASE_PATH")

CONTAINERS = ("apptainer", "singularity", "shifter")
SUBMITTERS = ("sbatch", "salloc")
OUT_OF_REACH = (
    "ssh", "pdsh", "docker", "podman", "podman-hpc", "enroot", "ch-run", "sarus", "systemd-run",
)  # fmt: skip
_RELAYS = (
    "sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "env", "time", "timeout", "nice", "nohup",
    "setsid", "stdbuf", "taskset", "numactl", "xargs", "make", "srun",
)  # fmt: skip
"""Programs that start others, perhaps a container, and reach files only through libc."""
_MAKE_RAW_CALLS = ("uv", "uvx")
"""Programs that open files through libc, but rename them by system calls of their own."""
_HARMLESS = ("/ldconfig", "/ld-linux", "/ld-2.", "/valgrind/", "/vtune", "/wandb-core")
"""Parts of the paths of static programs that change no file of the user's."""
STATIC = (
    "is statically linked or written in Go, so its writes cannot be diverted, and this kernel "
    "cannot hold them back. Leave it out, or give --writable / to let the runs write for real."
)


@dataclass(frozen=True)
class Overlay:
    attempt: Path

    @property
    def script(self) -> Path:
        """The lines for a shell, after which every program that it starts is protected."""
        return self.attempt / "protect.sh"

    @property
    def settings_file(self) -> Path:
        return self.attempt / "protect.settings"

    @property
    def refusal_file(self) -> Path:
        return self.attempt / "refused"

    @property
    def kept(self) -> Path:
        """What the run wrote, under its absolute paths, once it has ended."""
        return self.attempt / "files"

    @property
    def deletions(self) -> Path:
        return self.attempt / "deleted.txt"

    @property
    def folder(self) -> Path:
        """The folder of the upper tree that all nodes share, while the run lasts."""
        return self.attempt / self.settings("name")[0]

    def settings(self, key: str) -> list[str]:
        words = os.fsdecode(self.settings_file.read_bytes()).split("\0")
        return [value for name, value in zip(words[::2], words[1::2], strict=False) if name == key]

    def refusal(self) -> str | None:
        """Return why the run had to end, as a sentence that starts with a path."""
        # NFS remembers that a name was missing, whereas a listing is checked with the server.
        if self.refusal_file not in self.attempt.iterdir():
            return None
        return self.refusal_file.read_text(errors="replace") or None

    def create(
        self,
        library: Path,
        capture: Path,
        workdir: Path,
        real: Iterable[Path],
        staging_dir: str | None = None,
        disks: Iterable[str] = (),
        fenced: bool = True,
        also_open: Iterable[Path] = (),
        shares_nfs: bool = False,
        campaign: Path | None = None,
    ) -> None:
        """Create the overlay, on a node whose local storage the job's others are taken to have too.

        real: the paths that the run may change.
        disks: further folders on the node's own storage.
        fenced: have the kernel refuse other writes, except in the folders of `also_open`.
        shares_nfs: other nodes write to the attempt's folder over NFS.
        campaign: a folder that the run's listings leave out.
        """
        name = f".rankscope-{secrets.token_hex(6)}"
        main, temporary = self.attempt / name, _temporary_folders(staging_dir, disks)
        for part in ("files", "work"):
            (main / part).mkdir(parents=True)
        main.chmod(0o700)
        (main / "touches").touch()
        # On a node's own disk writes must stay there: they are faster, and each node has its own.
        device = main.stat().st_dev
        places = {root: main if root.stat().st_dev == device else root / name for root in temporary}
        places |= {Path("/"): main} | ({} if workdir in places else {workdir: main})
        scratch = temporary[0] / name if temporary else main
        real = [*map(Path, _SYSTEM), self.attempt, capture, *real]
        real = [Path(os.path.realpath(path)) for path in real]
        own = sorted({*places.values(), scratch})
        places = {root: to for root, to in places.items() if not _is_given_up(root, real)}
        roots: dict[Path, Path | None] = {**places, **dict.fromkeys([*real, *own])}
        for path in real:
            path.parent.mkdir(parents=True, exist_ok=True)
        lists: dict[str, Iterable[object]] = {
            "name": [name],
            "library": [library],
            "capture": [capture],
            "refusal": [self.refusal_file],
            "touches": [main / "touches"],
            "nfs": [""] * shares_nfs,
            "workdir": [workdir],
            "campaign": [os.path.realpath(campaign)] if campaign else [],
            "temporary": temporary,
            "own": own,
            "open": [*(path if path.is_dir() else path.parent for path in real), *own, *also_open],
            "fence": [""] * fenced,
            "real_variable": _NAMES_PMIX_FOLDER,
            "gate": [sys.executable, "-I", "-m", f"{__package__}.gate"],
            "gated": [*CONTAINERS, *SUBMITTERS, *OUT_OF_REACH],
            "raw": _MAKE_RAW_CALLS,
            "srun": [self.attempt / "bin" / "srun"],
            "relay": _RELAYS,
            "harmless": _HARMLESS,
            "static": [STATIC],
        }
        pairs = [(key, value) for key, values in lists.items() for value in values]
        for root in sorted(roots, key=lambda root: -len(root.parts)):
            pairs += [("root", str(root).rstrip("/")), ("folder", roots[root] or "")]
        self.settings_file.write_bytes(os.fsencode("".join(f"{k}\0{v}\0" for k, v in pairs)))
        variables = {SETTINGS_VARIABLE: self.settings_file, SCRATCH_VARIABLE: scratch}
        self.script.write_bytes(os.fsencode(_script(library, variables, self.refusal_file)))


def _is_given_up(root: Path, real: list[Path]) -> bool:
    return any(root.is_relative_to(path) for path in real if str(path) not in _SYSTEM)


def _temporary_folders(staging_dir: str | None, disks: Iterable[str]) -> list[Path]:
    """List the temporary folders, with the best one for a profiler's files first."""
    named = [os.environ.get(variable, "") for variable in _NAMES_LOCAL_STORAGE]
    paths = [os.path.expandvars(staging_dir or ""), *named, *_TEMPORARY, *disks]
    usable = [path for path in paths if path[:1] == "/" and os.access(path, os.W_OK | os.X_OK)]
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in usable))


def can_preload(library: Path) -> bool:
    """Return whether LD_PRELOAD can name the library: it is split at spaces and colons."""
    return not re.search(r"[\s:$]", str(library))


def _script(library: Path, variables: Mapping[str, Path], refusal: Path) -> str:
    exports = " ".join(f"{name}={shlex.quote(str(path))}" for name, path in variables.items())
    quoted = shlex.quote(str(library))
    sentence = shlex.quote(
        f"{library} protects your files, but does not load in the job. Choose an --out without "
        "spaces that the job and its container see, on a file system that allows programs."
    )
    # The loader only warns of a library that it cannot load.
    return f"""\
export {exports} LD_PRELOAD="${{LD_PRELOAD:+$LD_PRELOAD:}}"{quoted}
if ! grep -qF {library.name} /proc/self/maps; then
    echo {sentence} >{shlex.quote(str(refusal))}
    exit 1
fi
"""
