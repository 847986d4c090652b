import pytest

from rankscope._pipeline.campaign import documents, planner
from tests.campaign.project import Project


@pytest.fixture(autouse=True)
def this_machine(monkeypatch, tmp_path):
    """Whether or not Slurm is installed here, and whatever sites the developer has."""
    monkeypatch.setenv("RANKSCOPE_SITE", "local")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("VIRTUAL_ENV", "any")  # spares the search for a Python with torch
    for name in ("RANKSCOPE_SITES", "SLURM_JOB_ID", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(tmp_path):
    return Project.at(tmp_path)


@pytest.fixture
def draft(project):
    """Plan the campaign in the given text, without running it."""

    def plan(text):
        path = project.folder / "campaign.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return planner.draft(documents.read(path), project.folder, project.out, False)

    return plan
