"""Notes which code, arguments and variables a run really had, in `ranks/.origin.*`.

Each line of those files is a JSON object. A file is hashed when it is read, so that a later edit
is not taken for what ran. The merge keeps runs apart that differ in these.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import json
import os
import re
import socket
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import machinery
from pathlib import Path
from typing import Any

from . import echoes, identity, script
from .imports import after_import, call_before

PREFIX = ".origin."
OF_THE_LAUNCH = f"{PREFIX}launch"
"""Written by whatever starts the command. The others have the number of a rank."""

SHELL_SCRIPTS = (".sh", ".bash", ".sbatch", ".slurm")
SCRIPTS = (".py", *SHELL_SCRIPTS)
SETTINGS = (
    ".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin", ".xml", ".nml",
    ".in", ".args", ".txt",
)  # fmt: skip

_MOST_BYTES = 16 << 20
_MOST_LINES = 20
# An option with such a name gives a file that the job writes, or the list of its nodes.
_NO_INPUT = re.compile(
    r"(?<![a-z])(o|out\w*|log\w*|save\w*|results?|metrics|report|stats|hosts?(file)?|"
    r"(node|machine)file)(?![a-z])",
    re.IGNORECASE,
)
_GIVES_SETTINGS = re.compile(r"^(?!.*(out|save|dump)).*(config|cfg|params)([-_]?(file|path))?$")
_GENERATED = re.compile(
    r"/\.cache/|/torchinductor|/torch_extensions/|/\.triton/|/__triton_launcher"
)
_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)(/_*version_*\.py$)?")
# As code names a variable: $NAME, ${NAME}, "NAME", Hydra's env:NAME, or a string of a binary.
_MENTION = re.compile(rb"""(?:\$[{(]?|env:|["'\0](?=\w+["'\0]))([A-Za-z]\w{0,63})""")
_SHORT_VALUE = re.compile(r"[\d.,]{0,64}|[\w.+-]{1,8}")
_NOT_THE_USERS = (f"{Path(__file__).parent}/", f"{sysconfig.get_path('stdlib')}/")


def note(log: Path, **fact: Any) -> None:
    with suppress(OSError), open(log, "a", opener=_owner_only) as file:
        file.write(json.dumps(fact) + "\n")


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def note_variables(log: Path, variables: Mapping[str, str]) -> None:
    """Note the variables. A long value is only compared, so it gets a digest, less the job's id."""
    job = re.escape(variables.get("SLURM_JOB_ID", "\0"))

    def short(value: str) -> str:
        if _SHORT_VALUE.fullmatch(value):
            return value
        return "digest " + _digest(os.fsencode(re.sub(rf"(?<!\d){job}(?!\d)", "", value)))

    note(log, variables={name: short(value) for name, value in variables.items() if name.isascii()})


def note_file(log: Path, name: str, path: Path) -> None:
    """Note a file's digest: empty if it is not there, and of its size if it is very large."""
    with suppress(OSError, ValueError):
        if not path.exists():
            note(log, file=name, digest="")
        elif path.is_file():
            status = path.stat()
            content = b"%d" % status.st_size if status.st_size > _MOST_BYTES else path.read_bytes()
            mentions = os.environ.keys() & map(bytes.decode, _MENTION.findall(content))
            where = {"path": str(path.resolve()), "modified_ns": status.st_mtime_ns}
            note(log, file=name, digest=_digest(content), mentions=sorted(mentions), **where)


def named_files(words: Sequence[str], folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield the scripts and settings among a command's words, each with a name for all runs."""
    for at, word in enumerate(words):
        option, _, value = word.rpartition("=")
        if not option and at and words[at - 1].startswith("-") and "=" not in words[at - 1]:
            option = words[at - 1]
        path = folder / value.lstrip("@")
        if value.endswith(SCRIPTS):
            yield path.name, path
        elif _GIVES_SETTINGS.search(option) or (
            (value.endswith(SETTINGS) or value[:1] == "@") and not _NO_INPUT.search(option)
        ):
            yield os.path.relpath(path, folder), path


def note_exception(log: Path, error: BaseException | None, **place: Any) -> None:
    """Note an exception's type and frames, since `record` does not see a job's output."""
    if error is None:
        return
    lines, entry = ["Traceback (most recent call last):"], error.__traceback__
    while entry:
        code = entry.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {entry.tb_lineno}, in {code.co_name}')
        entry = entry.tb_next
    raised = [*lines, type(error).__name__][-_MOST_LINES:]
    note(log, raised=raised, is_echo=echoes.is_echo(error), **(whereabouts() | place))
    with suppress(AttributeError):
        # torchrun's ChildFailedError alone knows of a rank that a signal has killed.
        rank, failure = error.get_first_failure()  # type: ignore[attr-defined]
        if failure.exitcode < 0:
            place = {**whereabouts(), "rank": rank}
            note(log, exited=128 - failure.exitcode, is_of_a_rank=True, **place)
    with suppress(AttributeError):
        # So does the ProcessExitedException of mp.spawn, which knows only the process.
        status, child = error.exit_code, error.error_pid  # type: ignore[attr-defined]
        if status < 0:
            note(log, exited=128 - status, child=child, **whereabouts())


def note_exception_of_child(out_dir: str, rank: int, error: BaseException) -> None:
    """Note what a rank of `multiprocessing` raised. mp.spawn makes an exit of it."""
    cause = error.__context__ if isinstance(error, SystemExit) else error
    note_exception(Path(out_dir, f"{PREFIX}child{rank}"), cause, rank=rank)


def note_own_exception(out_dir: str, error: BaseException | None) -> None:
    note_exception(Path(out_dir, f"{PREFIX}{whereabouts()['rank']}"), error)


def whereabouts() -> dict[str, Any]:
    return {"rank": identity.launched_as(os.environ).rank, "host": socket.gethostname()}


def watch(out_dir: str) -> None:
    """Note any exception. Only the first and last rank note their files, to spare the disk."""
    rank, size = identity.launched_as(os.environ)
    atexit.register(lambda: note_own_exception(out_dir, getattr(sys, "last_value", None)))
    if rank in (0, size - 1):
        with suppress(Exception):
            _Watch(Path(out_dir, f"{PREFIX}{rank}")).install()


class _Watch:
    def __init__(self, log: Path) -> None:
        self._log, self._folder = log, Path.cwd()
        self._seen: set[str] = set()
        self._began_ns = 2**63
        with suppress(OSError):
            self._began_ns = log.with_name(OF_THE_LAUNCH).stat().st_mtime_ns

    def install(self) -> None:
        words = script.command_line()
        note(self._log, pid=os.getpid(), words=words)
        for name, path in named_files(words, self._folder):
            if path.suffix in SCRIPTS:
                note_file(self._log, name, path)
            else:
                self._settings_read(name, path)
        for loader in (machinery.SourceFileLoader, machinery.ExtensionFileLoader):
            call_before(loader, "__init__", self._module_found)
        # Hydra and its like read files that no word of the command names.
        after_import({"yaml": lambda yaml: call_before(yaml, "load", self._yaml_read)})

    def _module_found(self, _: Any, name: str, path: str) -> None:
        if name not in self._seen and _is_part_of_the_code(path):
            self._seen.add(name)
            key = Path(path).name if name == "__main__" else f"import {name}"
            note_file(self._log, key, Path(path))

    def _yaml_read(self, stream: Any, *_: Any, **__: Any) -> None:
        if (path := stream.name) not in self._seen and _is_part_of_the_code(path):
            self._seen.add(path)
            self._settings_read(os.path.relpath(path, self._folder), Path(path))

    def _settings_read(self, name: str, path: Path) -> None:
        """Note a file of settings, unless the job itself has written it, perhaps for its size."""
        with suppress(OSError):
            if path.stat().st_mtime_ns > self._began_ns:
                return
        note_file(self._log, name, path)


def _is_part_of_the_code(path: str) -> bool:
    """Return whether a file is the user's own, or the module that states a library's version."""
    if installed := _INSTALLED.match(path):
        return bool(installed[3]) or installed[2] in _own_packages(installed[1])
    return not path.startswith(_NOT_THE_USERS) and not _GENERATED.search(path)


@functools.cache
def _own_packages(site_packages: str) -> set[str]:
    """Return the packages installed from a folder or a repository, as PEP 610 records it."""
    found: set[str] = set()
    for origin in Path(site_packages).glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError):
            # conda's packages name the folder in which they were built.
            by_conda = origin.with_name("INSTALLER").read_text().startswith("conda")
            if "archive_info" not in origin.read_text() and not by_conda:
                files = origin.with_name("RECORD").read_text()
                found.update(re.findall(r"^[^/,]+", files, re.MULTILINE))
    return found
