"""The window's logic on a stand-in for a GPU that runs three steps behind its host."""

import sys
from types import SimpleNamespace

import pytest

from rankscope._pipeline.capture.agreement import Agreement
from rankscope._pipeline.capture.board import Board
from rankscope._pipeline.capture.clock import mark
from rankscope._pipeline.capture.identity import RankPlace
from rankscope._pipeline.capture.rivals import Rival
from rankscope._pipeline.capture.settings import Settings
from rankscope._pipeline.capture.steps import StepEnd
from rankscope._pipeline.capture.window import RankWindow

DEVICE = SimpleNamespace(type="cuda", index=3)
STEP_MS = 40


class Cuda:
    def __init__(self):
        self.launched = self.finished = 0
        self.synchronized_after = []

    def launch_step(self):
        self.launched += 1
        self.finished = max(self.finished, self.launched - 3)

    def synchronize(self, device):
        assert device is DEVICE
        self.synchronized_after.append(self.launched)
        self.finished = self.launched

    def current_stream(self, device):
        assert device is DEVICE
        return self

    def Event(self, enable_timing):
        assert enable_timing
        return Event()


class Event:
    def record(self, stream):
        self.stream, self.after = stream, stream.launched

    def query(self):
        return self.after <= self.stream.finished

    def elapsed_time(self, end):
        assert self.query()
        assert end.query()
        return float(STEP_MS * (end.after - self.after))


class Log(list):
    def prepare(self, device):
        self.append("prepare")

    def begin_step(self, step):
        self.append(step)

    def end_step(self):
        pass

    def finish(self, keep):
        self.append("finish")


@pytest.fixture
def cuda(monkeypatch):
    cuda = Cuda()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    return cuda


def test_steps_take_the_devices_time_and_only_the_windows_edges_synchronise(cuda, tmp_path):
    began, log = mark(DEVICE), Log()
    agreement = Agreement(Board(tmp_path, RankPlace(0, 1)), True, 0)
    first = StepEnd("optimizer", began, began, 8)
    window = RankWindow(Settings("", profiled_steps=2), first, agreement, [log])
    closes = False
    while not closes:
        cuda.launch_step()
        step = first._replace(ended=mark(DEVICE))
        closes = window.end_step(step, DEVICE, may_open=True, rival=Rival(False, False))
    window.close(DEVICE)

    # The 20th step is known to be complete once the 23rd is launched.
    phases = ["warmup"] * 5 + ["timed"] * 15 + ["transition"] * 4 + ["profiled"] * 2
    assert [step["phase"] for step in window.steps()] == phases
    assert {step["duration_ns"] for step in window.steps()} == {40_000_000}
    assert log == ["prepare", 24, 25, "finish"]
    assert cuda.synchronized_after == [24, 26]
