"""Pauses of the host, on a machine that is short of cores."""

import pytest

from tests.advice.counted import STEPS, counted, found
from tests.traces import Trace


@pytest.mark.parametrize(
    ("places", "queued_ms", "is_blamed"), [(10, 60, False), (10, 0, True), (1, 60, True)]
)
def test_waits_for_a_core_are_not_taken_for_slow_python(tmp_path, places, queued_ms, is_blamed):
    """Half of a step of 100 ms passes between operators."""
    trace, each_us = Trace(), 100_000 // places
    for step in range(STEPS - 3, STEPS):
        trace.step(step, step * 100_000, (step + 1) * 100_000)
        for at in range(places):
            start = step * 100_000 + at * each_us
            trace.operator(f"aten::op{at}", start, start + each_us // 2)
    phases = ["warmup"] * 2 + ["timed"] * (STEPS - 5) + ["profiled"] * 3
    counted(tmp_path, {"queued": queued_ms, "cpu": 100 - queued_ms}, traces=[trace], phases=phases)
    assert (("python_in_loop", "host_overhead") in found(tmp_path, "rule", "cause")) == is_blamed
