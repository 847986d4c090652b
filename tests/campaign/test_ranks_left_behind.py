"""The verdict on a run in which a rank never came to the early stop."""

import pytest

from rankscope._pipeline.campaign import diagnosis
from rankscope._pipeline.capture import stop
from tests.campaign.test_verdicts import STEP, attempt, record

__all__ = ["attempt"]


@pytest.mark.parametrize(("steps", "cause"), [([], None), ([STEP], "hang")])
def test_only_a_rank_that_takes_no_steps_may_be_left_behind(attempt, steps, cause):
    record(attempt, 0, reason="Rank 1 did not come.")
    record(attempt, 1, outcome="running", steps=steps)
    stop.report(attempt.ranks, 0, "hang", "Rank 1 did not come.")
    outcome = diagnosis.of_attempt(attempt, None, None)
    assert (outcome.cause, outcome.reason) == (cause, "Rank 1 did not come.")
