"""A real four-node Slurm cluster, started once for all the tests in this folder."""

import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.campaign.project import Project

SANDBOX = Path(__file__).parents[2] / "tools" / "slurm-sandbox"


@dataclass(frozen=True)
class Cluster:
    """Nodes n1 to n4, each with 4 CPUs, 8 GB and 2 fake GPUs."""

    folder: Path
    address: str
    """Where a server on this machine must listen for jobs to reach it."""

    def ask(self, *command):
        """Run one of Slurm's commands and return what it printed."""
        return subprocess.check_output(command, text=True, timeout=300).strip()

    def skew(self, node, seconds):
        """Put the wall clock of the node's tasks ahead, until the end of the test."""
        (self.folder / "skew" / node).write_text(f"{seconds}\n")

    def wait_for(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"gave up waiting; queue:\n{self.ask('squeue')}"
            time.sleep(0.2)
        return result

    def wait_until_idle(self, seconds=300):
        self.wait_for(lambda: not self.ask("squeue", "--noheader"), seconds)


@pytest.fixture(scope="session")
def sandbox():
    if os.geteuid() != 0:
        pytest.skip("the Slurm sandbox needs root")
    if not all(map(shutil.which, ["slurmctld", "slurmdbd", "munged", "mariadbd", "ip"])):
        pytest.skip("Slurm is not installed; `tools/slurm-sandbox up DIR` installs it")
    # Not under tmp_path: the daemons' sockets need a short path.
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
    folder.chmod(0o755)
    try:
        subprocess.run([SANDBOX, "up", folder, "4"], check=True)
        exports = subprocess.check_output([SANDBOX, "env", folder], text=True)
        yield Cluster(folder, address=exports.rpartition("=")[2].strip())
    finally:
        subprocess.run([SANDBOX, "down", folder], check=True)
        shutil.rmtree(folder)


@pytest.fixture
def slurm(sandbox, monkeypatch):
    """Point Slurm's commands at the sandbox, and leave it idle and whole for the next test."""
    monkeypatch.setenv("SLURM_CONF", str(sandbox.folder / "slurm.conf"))
    # With UCX, MPICH sends the heap behind its address too, which may overrun a line of Slurm's.
    monkeypatch.setenv("MPIR_CVAR_CH4_NETMOD", "ofi")
    yield sandbox
    if jobs := sandbox.ask("squeue", "--noheader", "--format=%A").split():
        subprocess.run(["scancel", *jobs], check=False)
    for node in set(sandbox.ask("sinfo", "-hN", "--states=down,drain", "--format=%N").split()):
        sandbox.ask("scontrol", "update", f"nodename={node}", "state=resume")
    for skew in (sandbox.folder / "skew").iterdir():
        skew.unlink()
    sandbox.wait_until_idle()


@pytest.fixture
def project(slurm, tmp_path, monkeypatch):
    """A user's folder on the cluster."""
    monkeypatch.delenv("RANKSCOPE_SITE", raising=False)
    return Project.at(tmp_path)
