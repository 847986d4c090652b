"""Launch styles: whether a command is a rank itself, or starts the ranks."""

import re
from pathlib import Path

from rankscope.pipeline.campaign.spec import Launcher

_PYTHON = re.compile(r"python[\d.]*")
_IMPORTS_MPI = re.compile(r"^\s*(?:import|from)\s+(?:horovod|mpi4py)\b", re.MULTILINE)
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
}
_RANKS = (("-np", "-n", "--np", "--n", "--num-proc"), "{ranks}")
_ADDRESS = [(("--master_addr",), "{master_addr}"), (("--master_port",), "{master_port}")]

# For each tool, the options that must agree with the run: their spellings, and the right value.
_OPTIONS: dict[str, list[tuple[tuple[str, ...], str]]] = {
    "torchrun": [
        (("--nnodes",), "{nodes}"),
        (("--nproc_per_node", "--nproc"), "{ranks_per_node}"),
        (("--node_rank",), "{node_rank}"),
        *_ADDRESS,
    ],
    "accelerate": [
        (("--num_machines",), "{nodes}"),
        (("--num_processes",), "{ranks}"),
        (("--machine_rank",), "{node_rank}"),
        (("--main_process_ip",), "{master_addr}"),
        (("--main_process_port",), "{master_port}"),
    ],
    "deepspeed": [(("--num_gpus",), "{ranks_per_node}"), *_ADDRESS],
    "mpirun": [_RANKS],
    "mpiexec": [_RANKS],
    "horovodrun": [_RANKS],
}


def tool(command: list[str]) -> tuple[str, int] | None:
    """The launcher that the command is, and the position of its first option."""
    for index, word in enumerate(command):
        name = Path(word).name
        if command[index - 1 : index] == ["-m"] and word in _MODULES:
            return _MODULES[word], index + 1
        if name == "accelerate" and command[index + 1 : index + 2] == ["launch"]:
            return name, index + 2
        if name in _OPTIONS and name != "accelerate":
            return name, index + 1
        if word.endswith((".py", ".sh")) or word == "-c":
            break
    return None


def script(command: list[str]) -> str | None:
    """The file that `python FILE.py` or a launcher runs."""
    if not (tool(command) or _PYTHON.fullmatch(Path(command[0]).name)):
        return None
    start = found[1] if (found := tool(command)) else 1
    for word in command[start:]:
        if word in ("-m", "-c", "--module"):
            break
        if word.endswith(".py") and not word.startswith("-"):
            return word
    return None


def style(command: list[str], workdir: Path) -> Launcher:
    if found := tool(command):
        return "once" if _OPTIONS[found[0]] == [_RANKS] else "node"
    if any(re.search(r"(?:^|=)(?:horovod|mpi4py)$", word) for word in command):
        return "mpi"
    path = workdir / (script(command) or command[0])
    source = path.read_text(errors="replace") if path.suffix == ".py" and path.is_file() else ""
    # A script that offers both frameworks runs under MPI in either case: it gets RANK as well.
    return "mpi" if _IMPORTS_MPI.search(source) else "tasks"


def _given(command: list[str], start: int) -> dict[str, str]:
    """The launcher's own options, which end where the user's program begins."""
    options = {}
    for index, word in enumerate(command[start:], start):
        if word.endswith(".py") or word == "-m" or _PYTHON.fullmatch(Path(word).name):
            break
        name, equals, value = word.partition("=")
        if name.startswith("-"):
            options[_plain(name)] = value if equals else "".join(command[index + 1 : index + 2])
    return options


def _plain(option: str) -> str:
    return option.replace("_", "-")


def complete(command: list[str], nodes: int, hostfile: Path) -> list[str]:
    """Add the options that tell a launcher about the run, where the user left them out."""
    if not (found := tool(command)):
        return command
    name, start = found
    given = _given(command, start)
    added = []
    for spellings, value in _OPTIONS[name]:
        if not given.keys() & map(_plain, spellings):
            added += [spellings[0], value]
    if name == "deepspeed" and nodes > 1 and "--no-ssh" not in given:
        added += ["--no_ssh", "--node_rank", "{node_rank}", "--hostfile", str(hostfile)]
    return [*command[:start], *added, *command[start:]]


def conflict(command: list[str], sizes: dict[str, int]) -> str | None:
    """Why the launcher's own options would not give a run of these sizes."""
    if not (found := tool(command)):
        return None
    name, start = found
    given = _given(command, start)
    if "--standalone" in given and sizes["nodes"] > 1:
        return f"--standalone keeps {name} to one node. Leave it out to run on {sizes['nodes']}."
    for spellings, value in _OPTIONS[name]:
        needed = sizes.get(value.strip("{}"))
        for option in given.keys() & map(_plain, spellings):
            if needed and given[option].isdecimal() and int(given[option]) != needed:
                return (
                    f"{name} is given {option} {given[option]}, but a run needs {needed}. "
                    f"Write {value} there, or leave the option out."
                )
    return None
