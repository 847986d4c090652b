"""A trial of a script that catches an error of its model and carries on."""

import sys

import pytest

from tests.campaign.project import Project
from tests.trials.campaigns import trials, verify

SCRIPT = """
import torch
model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
try:
    model(torch.ones(3, 5))
except RuntimeError:
    pass
for _ in range(200):
    model(torch.ones(3, 4)).sum().backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_it_is_measured_where_it_can_write_over_nothing(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    project = Project(tmp_path)
    project.write(command=[sys.executable, "train.py"], profilers="none", writable=[])
    project.run()
    verify(project, "--repeats=2", "--env=LESS=1")
    assert trials(project)["LESS=1"]["repeats"] == 2
