"""Decides which variables of the environment count as part of a run's command."""

import re
from collections import defaultdict
from collections.abc import Sequence

from rankscope._pipeline.campaign import harmless
from rankscope._pipeline.campaign.inherited import OF_A_LIBRARY
from rankscope._pipeline.campaign.origin import Origin

_OF_THE_JOB_OR_SHELL = re.compile(
    r"(?!SLURM_ARRAY_TASK_ID$)(SLURMD?|SRUN|SBATCH|SUBMITIT|PMIX?|OMPI|HYDRA|TORCHELASTIC|PET"
    r"|RANKSCOPE|WANDB|MLFLOW|SSH|XDG|LC|BASH|TMUX)(_\w+)?"
    r"|(\w+_)?(RANK(?<!LORA_RANK)|WORLD_SIZE|VISIBLE_DEVICES|HOST(NAME|S)?|NODE(LIST|FILE)?|ADDR|IP"
    r"|PORT|(RUN|JOB|COMM)_?ID|TEMP(_?DIR)?)|\w*(TMP|SCRATCH)\w*"
    r"|(LD_LIBRARY_|PYTHON)?PATH|(OLD)?PWD|SHLVL|TERM|LANG|DISPLAY|ENVIRONMENT|GPU_DEVICE_ORDINAL",
    re.IGNORECASE,
)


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
