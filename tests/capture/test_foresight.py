"""The code of a loop shows which pauses are to come, and whether they collect experience."""

import runpy
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from rankscope._pipeline.capture.foresight import foresee
from rankscope._pipeline.capture.rollouts import is_rollout
from tests.profiles import written

HELPERS = """
def measure():
    with torch.no_grad(): pass
def report(): measure()
def keep(): torch.save()
def train_epoch():
    for batch in range(1): look()
class Runner:
    def score(self):
        with torch.no_grad(): pass
    def fit(self):
        for epoch in range(1):
            train_epoch()
            self.score()
"""


def seen_by(look, folder, code):
    found, torch = [], SimpleNamespace(no_grad=nullcontext, save=lambda: None)
    given = {"look": lambda: found.append(look()), "torch": torch}
    runpy.run_path(str(written(folder / "train.py", code)), given)
    return found[0]


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        ("for i in range(1): look()\nmeasure(); keep()", []),
        ("measure(); keep()\ntrain_epoch()", []),
        ("for i in range(1):\n  look()\n  with torch.no_grad(): pass", []),
        ("for i in range(1):\n  look()\n  report()", []),
        ("for i in range(1):\n  look()\n  if i > 99: print(i)", []),
        ("for i in range(1):\n  look()\n  if i > 99: report()", ["evaluation"]),
        ("for i in range(1):\n  look()\n  if i > 99: model.eval()", ["evaluation"]),
        ("for i in range(1):\n  look()\n  if i > 99: keep()", ["checkpoint"]),
        ("for e in range(1):\n  train_epoch(); measure(); keep()", ["evaluation", "checkpoint"]),
        ("for e in range(1):\n  for i in range(1): look()\n  measure()", ["evaluation"]),
        ("Runner().fit()", ["evaluation"]),
    ],
)
def test_only_a_pause_inside_the_loop_is_foreseen(tmp_path, loop, expected):
    assert list(seen_by(foresee, tmp_path, HELPERS + loop).periods) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def collect():\n  action = look(); rewards = []\ncollect()", True),
        ("obs = log_probs = look()", True),
        ("def evaluate():\n  action = look(); rewards = []\nevaluate()", False),
        ("def score():\n  action = policy = look()\nscore()", False),
        ("loss = accuracy = look()", False),
    ],
)
def test_rollouts_are_told_by_their_names(tmp_path, monkeypatch, code, expected):
    monkeypatch.setattr(
        "rankscope._pipeline.capture.rollouts.is_installed", lambda file: str(tmp_path) not in file
    )
    assert seen_by(is_rollout, tmp_path, code) == expected


def test_looking_ahead_keeps_nothing_of_the_loop_alive():
    class Logits:
        pass

    def loop():
        references = []
        for step in range(2):
            logits = Logits()
            references.append(weakref.ref(logits))
            if not step:
                foresee()
        return references[0]()

    assert loop() is None
