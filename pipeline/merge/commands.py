"""Compares recorded commands and their variables, apart from size, rendezvous and job ids."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from rankscope._pipeline.campaign import harmless
from rankscope._pipeline.campaign.inherited import OF_A_LIBRARY
from rankscope._pipeline.campaign.origin import Origin
from rankscope._pipeline.capture.provenance import SCRIPTS
from rankscope._pipeline.store.schema import RunInfo

PROGRAM = "program"

_LAUNCHER = re.compile(
    r"python[\d.]*|torchrun|accelerate|launch|deepspeed|horovodrun|mpirun|mpiexec|srun|sbatch"
    r"|torch\.distributed\.(run|launch)|accelerate\.commands\.launch"
)
# Names are matched with `_` for `-`, and without their dashes.
_LAUNCH_FLAG = re.compile(r"[umW]|standalone|multi_gpu|use_env|parsable|wait|oversubscribe")
_LAUNCH_OPTION = re.compile(
    r"[nNHJoetaw]|np|ppn|nnodes|nproc(_per_node)?|nodes|nodelist|ntasks(_per_node)?|gres"
    r"|gpus(_per_node)?|gpu_ids|num_(gpus|nodes|proc|processes|machines)|hosts?|rdzv_\w+"
    r"|local_addr|role|job_name|output|error|time|array"
)
_SIZE = re.compile(
    r"(n|n_|num_?)?(gpus?|nodes?|devices?|procs?|processes|ranks|tasks|machines)(_per_node)?"
    r"|world_size|gpu_ids|np"
)
_RENDEZVOUS = re.compile(
    r"(master|main_process|head|rdzv|dist|distributed|init|coordinator)_?"
    r"(addr|address|port|ip|host|url|endpoint|id|method|init_method)"
    r"|port|(slurm_)?job_?id|(local|node|machine)_rank|hostfile"
)
_OUTPUT = re.compile(r"(out|output|logs?|logging|save|results?|job|default_root)_?dir|run_name")
_TAKES_A_JOB_ID = re.compile(r"(^|_)(id|name|job|run|tag)$")
_ASSIGNMENT = re.compile(r"[-+~]{0,2}([\w./@-]+)=(.*)", re.DOTALL)
_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)")
_POSITION = re.compile(r"arg\d+")
_OF_THE_JOB_OR_SHELL = re.compile(
    r"(?!SLURM_ARRAY_TASK_ID$)(SLURMD?|SRUN|SBATCH|SUBMITIT|PMIX?|OMPI|HYDRA|TORCHELASTIC|PET"
    r"|RANKSCOPE|WANDB|MLFLOW|SSH|XDG|LC|BASH|TMUX)(_\w+)?"
    r"|(\w+_)?(RANK(?<!LORA_RANK)|WORLD_SIZE|VISIBLE_DEVICES|HOST(NAME|S)?|NODE(LIST|FILE)?|ADDR|IP"
    r"|PORT|(RUN|JOB|COMM)_?ID|TEMP(_?DIR)?)|\w*(TMP|SCRATCH)\w*"
    r"|(LD_LIBRARY_|PYTHON)?PATH|(OLD)?PWD|SHLVL|TERM|LANG|DISPLAY|ENVIRONMENT|GPU_DEVICE_ORDINAL",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Command:
    values: dict[str, str]
    """By the name of an option, or as `arg1` and so on by position."""
    run: RunInfo

    def differences(self, other: "Command") -> list[str]:
        names = {**self.values, **other.values}
        unequal = (name for name in names if self.values.get(name) != other.values.get(name))
        return [name for name in unequal if not self._follows_the_job(other, name)]

    def _follows_the_job(self, other: "Command", name: str) -> bool:
        both, word = (self, other), name.rpartition(".")[2].replace("-", "_").lower()
        if _RENDEZVOUS.fullmatch(word) or _OUTPUT.fullmatch(word):
            return True
        given = [command for command in both if name in command.values]
        is_size = _SIZE.fullmatch(word) or (_POSITION.fullmatch(name) and len(given) == 2)
        if is_size and set.intersection(*(command._sizes_in(name) for command in given)):
            return True
        return self._without_job_id(name) == other._without_job_id(name)

    def _sizes_in(self, name: str) -> set[str]:
        """Return which of its run's sizes a value states, as a number or as a list of devices."""
        text, ranks, nodes = self.values[name], self.run.ranks or 1, self.run.nodes or 1
        sizes = {"ranks": ranks, "nodes": nodes, "ranks on a node": ranks // nodes}
        is_list = "," in text or (text.strip("[]") == "0" and not _POSITION.fullmatch(name))
        stated = str(text.count(",") + 1) if is_list else text
        return {kind for kind, size in sizes.items() if stated == str(size)}

    def _without_job_id(self, name: str) -> str | None:
        text, job = self.values.get(name), self.run.job_id
        if not text or not job:
            return text
        # On a new cluster, a job's id is a small number like any other.
        if text == job and len(job) < 5 and not _TAKES_A_JOB_ID.search(name.replace("-", "_")):
            return text
        return re.sub(rf"(?<!\d)(?<!\d\.){re.escape(job)}(?!\.?\d)", "\0", text)


def parsed(words: list[str], run: RunInfo) -> Command:
    start, values = _start_of_program(words), dict[str, str]()
    _add(_without_launch(words[:start]), values, "launch")
    if start < len(words):
        values[PROGRAM] = PurePath(words[start]).name
    _add(words[start + 1 :], values, "arg")
    return Command(values, run)


def _start_of_program(words: list[str]) -> int:
    for at, word in enumerate(words):
        is_module = words[at - 1 : at] == ["-m"] and not _LAUNCHER.fullmatch(word)
        if is_module or (word.endswith(SCRIPTS) and not word.startswith("-")):
            return at
    for at, word in enumerate(words):
        may_be_a_value = at > 0 and _OPTION.fullmatch(words[at - 1]) and "/" not in word
        if not (word[:1] == "-" or may_be_a_value or _LAUNCHER.fullmatch(PurePath(word).name)):
            return at
    return len(words)


def _without_launch(words: list[str]) -> list[str]:
    """Drop a launcher's words, so that `torchrun x.py` is the same as `python x.py`."""
    kept, is_value = [], False
    for word in words:
        name = re.sub(r"^(-[nN])\d+$", r"\1=", word).partition("=")[0].lstrip("-").replace("-", "_")
        if is_value and not word.startswith("-"):
            is_value = False
        elif word.startswith("-") and _LAUNCH_OPTION.fullmatch(name):
            is_value = word.lstrip("-").replace("-", "_") == name
        elif not (_LAUNCH_FLAG if word[:1] == "-" else _LAUNCHER).fullmatch(
            name if word[:1] == "-" else PurePath(word).name
        ):
            kept.append(word)
    return kept


def _add(words: list[str], values: dict[str, str], position: str) -> None:
    pairs: list[list[str]] = []
    before: list[str] = []
    count = 0
    for word in words:
        # Names go into labels, so a word has one only where the command may show it.
        shown = harmless.command(["", *before, word])[-1]
        if (assigned := _ASSIGNMENT.fullmatch(word)) and "=" in shown:
            pairs.append([assigned[1], assigned[2]])
        elif (option := _OPTION.fullmatch(word)) and shown == word:
            pairs.append([option[1], "on"])
        elif before:
            pairs[-1][1] = word
        else:
            count += 1
            pairs.append([f"{position}{count}", word])
        before = [word] if _OPTION.fullmatch(word) and shown == word else []
    for name, value in pairs:
        values[name] = f"{values[name]},{value}" if name in values else value


def counted_variables(
    origins: Sequence[Origin], sizes: Sequence[int | None]
) -> list[dict[str, str]]:
    """Return, for each run of one configuration, the variables that the user's code names.

    Those of libraries often follow the size, so they count only if they differ at one size.
    """
    names = {name for origin in origins for name in origin.mentions}
    names = {name for name in names if not name.endswith("_NUM_THREADS")}
    by_size = defaultdict(list)
    for origin, size in zip(origins, sizes, strict=True):
        if origin.variables is not None:
            by_size[size].append(set(origin.variables.items()))
    for own in by_size.values():
        differing = set.union(*own) - set.intersection(*own)
        names.update(name for name, _ in differing if OF_A_LIBRARY.fullmatch(name))
    counted = sorted(filter(_may_count, names))
    # A run that has not started, or one of release 0.1.0, has noted none.
    usual = next((origin.variables for origin in origins if origin.variables), {})
    given = (origin.variables or usual for origin in origins)
    return [{name: own[name] for name in counted if name in own} for own in given]


def _may_count(name: str) -> bool:
    is_apart = _OF_THE_JOB_OR_SHELL.fullmatch(name) or harmless.names_a_secret(name)
    return harmless.is_name(name) and not is_apart
