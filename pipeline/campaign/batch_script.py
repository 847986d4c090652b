"""Recognises a batch script in a command, and reads its `#SBATCH` lines."""

import itertools
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from rankscope._pipeline.campaign import launch_lines
from rankscope._pipeline.campaign.spec import SettingError
from rankscope._pipeline.slurm import syntax

_FROM_THE_ENVIRONMENT = ("account", "constraint", "partition", "qos", "reservation")
"""As with sbatch, SBATCH_ACCOUNT and its kin override the script."""


@dataclass(frozen=True)
class BatchScript:
    interpreter: list[str]
    path: str
    """As typed."""
    arguments: list[str]
    options: dict[str, str]
    """Of sbatch, by their long names."""


def _directives(text: str) -> list[str]:
    """Return the `#SBATCH` lines that sbatch reads: unindented, and before the first command."""
    header = itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), text.split("\n"))
    return [line.removeprefix("#SBATCH") for line in header if line.startswith("#SBATCH")]


def has_directives(file: Path) -> bool:
    return bool(_directives(launch_lines.text_of(file)))


def _options(path: str, text: str) -> dict[str, str]:
    try:
        words = [word for line in _directives(text) for word in shlex.split(line, comments=True)]
    except ValueError as error:
        message = f"{path}: an #SBATCH line has {str(error).lower()}."
        raise SettingError(("command",), message) from error
    options, rest = syntax.parse(words, "sbatch")
    while rest:
        if rest[0].lower() in ("hetjob", "packjob"):
            raise SettingError(
                ("command",),
                f"{path} is a heterogeneous job, whose size cannot be varied. To profile it, put "
                "`rankscope record` in it.",
            )
        last = next(reversed(options), None)
        if last is None or options[last] or syntax.is_known(last):
            problem = f"{path}: `{rest[0]}` in its #SBATCH lines belongs to no option. Remove it."
            raise SettingError(("command",), problem)
        more, after = syntax.parse(rest[1:], "sbatch")
        options, rest = options | {last: rest[0]} | more, after
    variables = {name: os.environ.get(f"SBATCH_{name.upper()}") for name in _FROM_THE_ENVIRONMENT}
    return options | {name: value for name, value in variables.items() if value}


def find(command: list[str], workdir: Path) -> BatchScript | None:
    """Return the command's batch script: one given to sbatch, or with `#SBATCH` or srun in it."""
    program, shell, words = Path(command[0]).name, [], command
    typed: dict[str, str] = {}
    if program == "sbatch":
        typed, words = syntax.parse(command[1:], "sbatch")
        if not words or "wrap" in typed:
            raise SettingError(("command",), "sbatch is given no script. Give only the program.")
    elif program in launch_lines.SHELLS:
        shell = [command[0], *itertools.takewhile(lambda word: word.startswith("-"), command[1:])]
        words = command[len(shell) :]
    if not words:
        return None
    path, arguments = words[0], words[1:]
    text = launch_lines.text_of(workdir / path)
    if program == "sbatch" and not text:
        raise SettingError(("command",), f"there is no script {path} in {workdir}. Check it.")
    found = re.match(r"#!(.*)", text)
    shebang = found[1].split() if found else []
    # `bash job.sbatch` means the job, and so also the -l of its first line.
    is_same = len(shell) == 1 and program in (Path(word).name for word in shebang)
    interpreter = shebang if is_same else shell or shebang or ["bash"]
    if not (program == "sbatch" or _directives(text)):
        lines = launch_lines.read([*interpreter, *words], workdir) if text or shell else []
        if not any(line.starter == "srun" for line in launch_lines.trainings(lines)):
            return None
    # The text of `bash -c` would be no name to show to the other users of a cluster.
    name = {"job-name": Path(path).name if text else "wrap"}
    return BatchScript(interpreter, path, arguments, name | _options(path, text) | typed)
