"""A campaign of `clockwork.py`, whose step takes 100 ms."""

import json
import shutil
import sys
from pathlib import Path


def run_clockwork(project, *flags, nodes=1, **settings):
    shutil.copy(Path(__file__).with_name("clockwork.py"), project.folder)
    command = [sys.executable, "clockwork.py", "{batch}", "{run_dir}"]
    matrix = {"nodes": [nodes], "batch": [4]}
    settings["writable"] = ["starts.jsonl", "waiting"]
    project.write(command=command, matrix=matrix, profilers="none", **settings)
    project.run(*flags)
    (project.folder / "starts.jsonl").unlink()
    return project


def starts(project):
    path = project.folder / "starts.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def verify(project, *flags, **options):
    return project.cli("verify", "out", "--repeats=3", *flags, **options)


def trials(project):
    return {row["trial"]: row for row in project.table("trials")}


def status(project):
    rows = json.loads(project.cli("status", "out", "--format=json").stdout)
    return {row["run"]: row for row in rows}
