import pytest


@pytest.fixture(scope="module", autouse=True)
def outside_any_job():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKSCOPE_SITE", "local")
        patch.setenv("VIRTUAL_ENV", "any")  # spares the search for a Python with torch
        patch.delenv("SLURM_JOB_ID", raising=False)
        yield
