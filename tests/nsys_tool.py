"""The real Nsight Systems, for tests."""

import csv
import os
import shutil
import subprocess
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


def stats(export: Path, report: str, count: str, name: str = "Name") -> dict[str, tuple[int, int]]:
    """Calls and nanoseconds by name, as `nsys stats` gives them."""
    command = [nsys(), "stats", "--quiet", "--report", report, "--format", "csv", export]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    totals: dict[str, tuple[int, int]] = {}
    for row in csv.DictReader(printed.strip().splitlines()):
        calls, time_ns = totals.get(row[name], (0, 0))
        totals[row[name]] = (calls + int(row[count]), time_ns + int(row["Total Time (ns)"]))
    return totals
