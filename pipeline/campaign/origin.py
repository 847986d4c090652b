"""What a run really ran: noted when it starts, and read back from `ranks/.origin.*`."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rankscope._pipeline.campaign import harmless, programs
from rankscope._pipeline.campaign.attempt import Attempt
from rankscope._pipeline.capture import provenance

_SHELL_SCRIPT = re.compile(r"[\w./+-]+\.(?:sh|bash|sbatch|slurm)\b")
_OF_THE_SYSTEM = ("/usr/", "/bin/")
_MOST_SCRIPTS = 50
OF_THE_SHELL = f"{provenance.PREFIX}shell"
_OF_AN_EXIT = f"{provenance.PREFIX}exit"
ENDED_FROM_OUTSIDE = (128 + signal.SIGTERM, 128 + signal.SIGINT)


def note_attempt(attempt: Attempt) -> None:
    """Note an attempt's files when its job starts, which may be days after its submission."""
    order = attempt.order()
    note_launch(attempt.ranks, order.command, Path(order.workdir))


def note_variables(folder: Path, variables: Mapping[str, str]) -> None:
    """Note the variables that the command gets from the user's shell."""
    (folder / OF_THE_SHELL).unlink(missing_ok=True)
    kept = {name: value for name, value in variables.items() if not harmless.names_a_secret(name)}
    provenance.note_variables(folder / OF_THE_SHELL, kept)


def note_launch(ranks: Path, command: list[str], workdir: Path) -> None:
    """Note the files that the command names. Capture adds those that Python reads."""
    log, files = ranks / provenance.OF_THE_LAUNCH, dict(provenance.named_files(command, workdir))
    with suppress(OSError, ValueError):
        files |= {path.name: path for path in _programs(command, workdir)}
    for name, path in files.items():
        provenance.note_file(log, name, path)
    provenance.note(log, commit=_commit(workdir))


def _programs(command: list[str], workdir: Path) -> list[Path]:
    """Return the user's compiled programs and shell scripts, and the scripts that those name."""
    program = programs.Program(command, workdir, os.environ.get("PATH"))
    found = program.in_script() if command else []
    if command and not program.shows_python():
        found += filter(None, [program.executable])
    words = [*command, *["Makefile"] * ("make" in command)]
    files = (workdir / word for word in words if os.path.isfile(workdir / word))  # noqa: PTH113
    scripts = [file for file in files if _is_script(file)]
    for script in scripts:
        for word in _SHELL_SCRIPT.findall(programs.head(script).decode(errors="replace")):
            for other in (workdir / word, script.parent / word.lstrip("/")):
                if other.is_file() and other not in scripts and len(scripts) < _MOST_SCRIPTS:
                    scripts.append(other)
    return [file for file in (*found, *scripts) if not str(file).startswith(_OF_THE_SYSTEM)]


def _is_script(file: Path) -> bool:
    named_so = file.suffix in provenance.SHELL_SCRIPTS or file.name == "Makefile"
    return named_so or programs.head(file).startswith(b"#!")


def _commit(workdir: Path) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", str(workdir), "rev-parse", "--short=8", "HEAD"]
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=5).decode()[:8]
    return None


class _Fact(msgspec.Struct):
    file: str | None = None
    digest: str = ""
    path: str | None = None
    modified_ns: int = 0
    mentions: list[str] = []
    variables: dict[str, str] | None = None
    pid: int | None = None
    words: list[str] = []
    call: list[str] | None = None
    overrides: list[str] | None = None
    raised: list[str] | None = None
    is_echo: bool = False
    exited: int | None = None
    is_of_a_rank: bool = False
    child: int | None = None
    rank: int = 0
    host: str | None = None
    commit: str | None = None


@dataclass
class Origin:
    files: dict[str, str] = field(default_factory=dict)
    """The digest of each, which is empty for one that was named and not there."""
    paths: dict[str, str] = field(default_factory=dict)
    """The same digests, by where each file lay."""
    edited_ns: int = 0
    """When the newest of them was written."""
    commit: str | None = None
    variables: dict[str, str] | None = None
    """Those that it was started with. A long value is a digest."""
    mentions: set[str] = field(default_factory=set)
    """The variables that its files name."""
    words: dict[int, list[str]] = field(default_factory=dict)
    """The arguments of each Python, by its process id."""
    call: list[str] | None = None
    """What a job of submitit called."""
    overrides: list[str] | None = None
    """Those of a job that Hydra submitted."""


def read(*folders: Path) -> Origin:
    """Read the notes in a run's `ranks/`, then in its submitter's. The first of each holds."""
    found = Origin()
    for fact in (fact for ranks in folders for fact in _facts(ranks)):
        if fact.file and fact.file not in found.files:
            found.files[fact.file] = fact.digest
            found.edited_ns = max(found.edited_ns, fact.modified_ns)
        if fact.path:
            found.paths.setdefault(fact.path, fact.digest)
        if fact.pid:
            found.words.setdefault(fact.pid, fact.words)
        found.mentions.update(fact.mentions)
        for name in ("commit", "variables", "call", "overrides"):
            if getattr(found, name) is None:
                setattr(found, name, getattr(fact, name))
    return found


class EditWatch:
    """Tells whether runs that are to be compared read the same code."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def edited(self, *folders: Path) -> str | None:
        """Return the name of a file that has changed between any two `ranks/` given so far."""
        for ranks in folders:
            for path, digest in read(ranks).paths.items():
                if self._digests.setdefault(path, digest) != digest:
                    return harmless.file_name(path)
        return None


def note_exit(ranks: Path, status: int) -> None:
    """Note that a task has failed. One that was killed has raised nothing."""
    place = provenance.whereabouts()
    provenance.note(ranks / f"{_OF_AN_EXIT}{place['rank']}", exited=status, **place)


@dataclass(frozen=True)
class Failure:
    rank: int
    host: str | None
    status: int | None
    traceback: str
    """With the exception's type last. Empty if there was none."""
    is_echo: bool
    """Whether it only follows from another's failure, or from the signal that ends the job."""
    is_of_a_rank: bool
    """Else it may be of a launcher, whose number and status are not those of a rank."""
    child: int | None = None
    """The process that it befell, if its parent tells of it without knowing its rank."""


def first_failure(ranks: Path) -> Failure | None:
    """Return the failure that came first and is no echo, or else the first echo."""
    # The file system has one clock, whereas those of the nodes may be seconds apart.
    logs = sorted(_logs(ranks), key=lambda log: log.stat().st_mtime_ns if log.exists() else 0)
    facts = [fact for log in logs for fact in _facts_in(log) if fact.raised or fact.exited]
    statuses = {
        (fact.rank, fact.host): fact.exited for fact in facts if fact.exited and not fact.child
    }
    raisers = {(fact.rank, fact.host) for fact in facts if fact.raised}
    found = [
        Failure(
            fact.rank,
            fact.host,
            fact.exited or statuses.get((fact.rank, fact.host)),
            "\n".join(fact.raised or ()),
            fact.is_echo or fact.exited in ENDED_FROM_OUTSIDE,
            fact.is_of_a_rank or bool(fact.raised and not fact.is_echo),
            fact.child,
        )
        for fact in facts
        if fact.raised or fact.is_of_a_rank or fact.child or (fact.rank, fact.host) not in raisers
    ]
    return min(found, key=lambda failure: failure.is_echo, default=None)


def was_signalled(ranks: Path) -> bool:
    """Tell whether torchrun was told to end the job. It then exits with status 1."""
    return any(fact.raised and fact.raised[-1] == "SignalException" for fact in _facts(ranks))


def _logs(ranks: Path) -> list[Path]:
    return sorted(ranks.glob(f"{provenance.PREFIX}*"))


def _facts(ranks: Path) -> list[_Fact]:
    return [fact for log in _logs(ranks) for fact in _facts_in(log)]


def _facts_in(log: Path) -> list[_Fact]:
    facts = []
    with suppress(OSError):
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # A kill or a full disk cuts a line short.
                facts.append(msgspec.json.decode(line, type=_Fact))
    return facts
