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
_HAS_A_FRAMEWORK = (
    "import importlib.util as u, sys; sys.exit(not any(map(u.find_spec, ['torch', 'mpi4py'])))"
)


def pinned() -> dict[str, str]:
    """Return the variables to save with a campaign, so that a resumed run is comparable."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if _SHAPES_A_RUN.fullmatch(name) and not SECRET_VARIABLE.search(name)
    }


def own_programs() -> str:
    return str(Path(sys.executable).parent)


def prefers_own_python() -> bool:
    """Return whether `python` on PATH has nothing to train with, while ours has."""
    found = shutil.which("python") or shutil.which("python3")
    if not found or "VIRTUAL_ENV" in os.environ or str(Path(found).parent) == own_programs():
        return False
    return not _has_a_framework(found) and _has_a_framework(sys.executable)


def _has_a_framework(python: str) -> bool:
    probe = subprocess.run([python, "-c", _HAS_A_FRAMEWORK], capture_output=True, check=False)
    return probe.returncode == 0
