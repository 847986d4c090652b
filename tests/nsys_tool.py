"""The real Nsight Systems, for tests."""

import os
import shutil
from pathlib import Path

import pytest

_INSTALLED = Path(__file__).parents[1] / ".tools" / "nsys" / "bin" / "nsys"


def nsys() -> Path:
    """The program's path. Skips the test if there is none."""
    found = _INSTALLED if _INSTALLED.exists() else shutil.which("nsys")
    if found is None:
        pytest.skip("nsys is not installed; run tools/install-nsys")
    return Path(found)


def path_with_nsys() -> str:
    """A value for PATH on which it comes first."""
    return f"{nsys().parent}{os.pathsep}{os.environ['PATH']}"
