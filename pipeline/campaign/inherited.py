"""What jobs take over from the shell that starts a campaign, and what they must not."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from rankscope._pipeline.campaign.redaction import SECRET_VARIABLE

OF_A_LIBRARY = re.compile(r"(NCCL|RCCL|GLOO|HOROVOD|OMP|MKL|OPENBLAS|FI|UCX|TORCH|PYTORCH)_\w+")
_SHAPES_A_RUN = re.compile(
    r"PATH|PYTHONPATH|LD_LIBRARY_PATH|VIRTUAL_ENV|CONDA_PREFIX|RANKSCOPE_RANKS_PER_SAMPLE"
    f"|{OF_A_LIBRARY.pattern}"
)
OF_A_JOB = re.compile(
    r"(SLURM|SLURMD|SRUN|PMI|PMIX)_\w+|(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_\w+"
)
_OF_A_NODE = ("TMPDIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE")
_HAS_A_FRAMEWORK = (
    "import importlib.util as u, sys; sys.exit(not any(map(u.find_spec, ['torch', 'mpi4py'])))"
)


def pinned() -> dict[str, str]:
    """Saved with the campaign, so that a run resumed from another shell is comparable."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if _SHAPES_A_RUN.fullmatch(name) and not SECRET_VARIABLE.search(name)
    }


def own_programs() -> str:
    return str(Path(sys.executable).parent)


def prefers_own_python() -> bool:
    """Whether `python` on PATH cannot be meant: it has nothing to train with, and ours has."""
    found = shutil.which("python") or shutil.which("python3")
    if not found or "VIRTUAL_ENV" in os.environ or str(Path(found).parent) == own_programs():
        return False
    return not _has_a_framework(found) and _has_a_framework(sys.executable)


def _has_a_framework(python: str) -> bool:
    probe = subprocess.run([python, "-c", _HAS_A_FRAMEWORK], capture_output=True, check=False)
    return probe.returncode == 0


def outside_any_job() -> dict[str, str]:
    """This environment without the traces of the job we are in, which would shape a new one."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in FINDS_THE_CLUSTER or not OF_A_JOB.fullmatch(name)
    }


def for_sbatch() -> dict[str, str]:
    unwanted = _OF_A_NODE if "SLURM_JOB_ID" in os.environ else ()
    return {name: value for name, value in outside_any_job().items() if name not in unwanted}
