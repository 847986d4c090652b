from types import SimpleNamespace

import pytest

from rankscope._pipeline.campaign.diagnosis import of_records


@pytest.mark.parametrize(
    ("given", "advised"), [("tasks", ["node", "mpi"]), ("node", ["mpi"]), ("mpi", ["node"])]
)
def test_the_launcher_that_was_used_is_not_advised(given, advised):
    reason = of_records([SimpleNamespace(world_size=1)], 2, launcher=given).reason
    assert "world size of 1, not 2" in reason
    assert [name for name in ("node", "mpi") if f"--launcher {name}" in reason] == advised
