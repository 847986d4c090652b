"""Programs to profile, and what the tests ask of their profiles."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PLANTED = str(HERE / "planted.py")


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def build(source, folder, *flags):
    mpicc = Path(sys.executable).with_name("mpicc")
    need("gcc")
    need(mpicc)
    program = folder / source.stem
    subprocess.run([mpicc, "-O1", "-fno-inline", *flags, "-o", program, source, "-lm"], check=True)
    return str(program)


def planted_in_c(folder, *flags):
    return build(HERE / "planted.c", folder, *flags)


def install(folder, name, script):
    """Returns the folder to put on PATH."""
    path = folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path.parent


def vtune_stand_in(folder):
    words = shlex.join([sys.executable, str(HERE / "vtune_stand_in.py")])
    return install(folder, "vtune", f'exec {words} "$@"')


def cost_by_rank(rows, part_of_name, column="self_cost"):
    """Of the functions with that in their names, on every rank that has a profile."""
    costs = {row["rank"]: 0 for row in rows}
    for row in rows:
        if part_of_name in row["function"]:
            costs[row["rank"]] += row[column] or 0
    return costs


def hottest(rows, rank):
    return max((row for row in rows if row["rank"] == rank), key=lambda row: row["self_cost"])
