"""What the variables of this process say about the Slurm job that it runs in."""

import os
import re
from dataclasses import dataclass

OF_A_JOB = re.compile(
    r"(SLURM|SLURMD|SRUN|PMI|PMIX)_\w+|(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_\w+"
)
_OF_A_NODE = ("TMPDIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE")


def outside_any_job() -> dict[str, str]:
    """Return this environment without the variables of our job, which would shape a new one."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in FINDS_THE_CLUSTER or not OF_A_JOB.fullmatch(name)
    }


def for_sbatch() -> dict[str, str]:
    unwanted = _OF_A_NODE if "SLURM_JOB_ID" in os.environ else ()
    return {name: value for name, value in outside_any_job().items() if name not in unwanted}


@dataclass(frozen=True)
class JobAllocation:
    nodes: int
    cpus: int
    """On its smallest node."""
    ranks_per_node: int | None


def allocation() -> JobAllocation | None:
    """Return the allocation that this process is in."""
    env = os.environ
    if "SLURM_JOB_ID" not in env:
        return None
    # Such as 72(x2),36.
    cpus = re.findall(r"(?:^|,)(\d+)", env.get("SLURM_JOB_CPUS_PER_NODE", "1"))
    per_node = env.get("SLURM_GPUS_ON_NODE") or env.get("SLURM_GPUS_PER_NODE") or ""
    count = per_node.rpartition(":")[2]
    return JobAllocation(
        nodes=int(env.get("SLURM_JOB_NUM_NODES", 1)),
        cpus=min(map(int, cpus)),
        ranks_per_node=int(count) or None if count.isdecimal() else None,
    )
