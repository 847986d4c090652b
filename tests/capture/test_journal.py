"""Real ranks that go on after their window."""

import pytest

AUTOMATIC = {"warmup_steps": 2, "timed_steps": None}


@pytest.mark.parametrize(("period", "overtime_s", "count"), [(150, 200, 2), (10**6, 0.2, 1)])
def test_ranks_stop_together_once_a_pause_has_recurred_or_time_is_up(
    capture, period, overtime_s, count
):
    job = capture("validating.py", period, 10**5, ranks=2, overtime_s=overtime_s, **AUTOMATIC)
    first, second = (job.record(rank)["context"]["journal"] for rank in (0, 1))
    assert (job.codes, job.stdout) == ([0, 0], "")
    assert [job.record(rank)["outcome"] for rank in (0, 1)] == ["stopped"] * 2
    assert first["steps"] == second["steps"] > job.steps("profiled")[-1] + 1
    seen = first["pauses"]["evaluation"]
    assert (seen["count"], seen["last"]) == (count, period * (count - 1))
    assert seen["place"] == "<module> (validating.py:18)"
    assert second["pauses"] == {}


def test_a_job_that_is_left_to_run_has_every_step_timed(capture):
    job = capture("validating.py", 30, 100, stop=False)
    journal = job.record()["context"]["journal"]
    assert (journal["is_whole"], journal["steps"]) == (True, 100)
    assert sum(journal["blocks"]["evaluating_steps"]) == 3
    # The profiler starts in step 5, records 6 and 7, and other ranks may save in step 8.
    assert [2 + at for at, n in enumerate(journal["blocks"]["profiled_steps"]) if n] == [5, 6, 7, 8]
