"""The options of sbatch and srun, read as those programs read them.

From their `--help` in Slurm 22.05. Any other long option is taken to be a plug-in's.
"""

SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "i": "input", "J": "job-name", "L": "licenses", "M": "clusters",
    "m": "distribution", "N": "nodes", "n": "ntasks", "o": "output", "p": "partition", "q": "qos",
    "r": "relative", "S": "core-spec", "T": "threads", "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
"""The letters that take a value."""
_SHORT_FLAGS = {
    "H": "hold", "k": "no-kill", "O": "overcommit", "Q": "quiet", "s": "oversubscribe",
    "v": "verbose", "W": "wait",
}  # fmt: skip
WITH_VALUE = (
    *SHORT.values(),
    "acctg-freq", "batch", "bb", "bbf", "cluster-constraint", "comment", "container",
    "container-image", "container-mounts", "container-name", "container-workdir",
    "cores-per-socket", "cpu-bind", "cpu-freq", "cpus-per-gpu", "deadline", "delay-boot",
    "environment", "epilog", "export", "export-file", "gid", "gpu-bind", "gpu-freq",
    "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres", "gres-flags", "het-group", "hint",
    "image", "jobid", "kill-on-invalid-dep", "mail-type", "mail-user", "mcs-label", "mem",
    "mem-bind", "mem-per-cpu", "mem-per-gpu", "mincpus", "mpi", "network", "ntasks-per-core",
    "ntasks-per-gpu", "ntasks-per-node", "ntasks-per-socket", "open-mode", "power", "prefer",
    "priority", "profile", "prolog", "reservation", "signal", "sockets-per-node", "switches",
    "task-epilog", "task-prolog", "tasks-per-node", "thread-spec", "threads-per-core", "time-min",
    "tmp", "uid", "wait-all-nodes", "wckey", "wrap",
)  # fmt: skip
_FLAGS = (
    *_SHORT_FLAGS.values(),
    "contiguous", "exact", "exclusive", "get-user-env", "nice", "no-requeue", "overlap",
    "parsable", "propagate", "reboot", "requeue", "spread-job", "test-only", "use-min-nodes",
)  # fmt: skip
_ALIASES = {"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "cluster": "clusters"}


def is_known(name: str) -> bool:
    return name in WITH_VALUE or name in _FLAGS


def _long_name(typed: str) -> str:
    """Return an option's long name, for which any start that is unambiguous may stand."""
    names = {*WITH_VALUE, *_FLAGS, *_ALIASES}
    matches = [name for name in names if name.startswith(typed)]
    name = matches[0] if len(matches) == 1 else typed.replace("_", "-")
    return _ALIASES.get(name, name)


def parse(words: list[str], program: str) -> tuple[dict[str, str], list[str]]:
    """Return the leading options by their long names, and the words after them. The last counts."""
    options, rest = {}, list(words)
    short = SHORT | ({"W": "wait"} if program == "srun" else {})
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            name = _long_name(typed)
            takes_next = not equals and (name in WITH_VALUE or name in short.values())
            options[name] = rest.pop(0) if takes_next and rest else value
            continue
        for end, letter in enumerate(word[1:], 2):
            if letter in short:
                options[short[letter]] = word[end:] or (rest.pop(0) if rest else "")
                break
            if letter in _SHORT_FLAGS:
                options[_SHORT_FLAGS[letter]] = ""
    return options, rest
