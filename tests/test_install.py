"""The package works away from its checkout, where the links in rankscope/ no longer exist."""

import shutil
import tomllib

import pytest
import yaml

from tests.installing import ROOT, call, install


def test_the_conda_environment_has_every_dependency():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    renamed = [str(entry).replace("-core", "").removeprefix("python-") for entry in listed]
    assert [entry for entry in needed if entry not in renamed] == []


@pytest.mark.slow
def test_the_wheel_runs_the_demo(demo_of_the_wheel):
    folder, printed = demo_of_the_wheel
    assert printed.splitlines()[-1] == str(folder / "report" / "index.html")
    assert "all_reduce" in (folder / "report" / "report.json").read_text()


def test_a_package_installed_from_git_runs_and_reports(repository, tmp_path):
    here = install(f"git+file://{repository}", tmp_path)
    shutil.copy(ROOT / "tests" / "campaign" / "solver.py", tmp_path)
    run = ["run", "--ranks", "1,2", "--profiler", "none", "--out", "out"]
    printed = call("rankscope", *run, "--", "python", "solver.py", **here)
    assert printed.splitlines()[-1] == str(tmp_path / "out" / "report" / "index.html")
