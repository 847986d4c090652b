"""The interval and the verdict, by hand, against scipy, and over many simulated verifications."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from rankscope._base.speedups import TRAINING_GAIN, Speedup
from rankscope._pipeline.trials.measurement import Measurement
from rankscope._pipeline.trials.speedup import speedup
from rankscope._pipeline.trials.tally import TrialTally
from rankscope._pipeline.trials.trial import Trial


def steady(*pairs):
    return [(np.full(30, float(before)), np.full(30, float(after))) for before, after in pairs]


def test_the_interval_is_students_on_paired_logarithms():
    before, after = [100, 100, 100, 100], [50, 60, 50, 60]
    expected = stats.ttest_rel(np.log(before), np.log(after)).confidence_interval(0.95)
    found = speedup(steady(*zip(before, after, strict=True)))
    assert found.value == pytest.approx(100 / (50 * 60) ** 0.5)
    assert (found.low, found.high) == pytest.approx(np.exp(expected))


def test_a_few_rounds_that_agree_give_no_verdict_while_the_two_sides_overlap():
    found = speedup(steady((100, 110), (200, 220), (100, 110), (150, 165)))
    assert (found.low, found.high) == pytest.approx((100 / 220, 200 / 110))
    assert found.verdict(TRAINING_GAIN) == "inconclusive"


def test_from_six_rounds_on_the_pairs_decide_by_the_sign_test():
    """Of the 512 ways for nine coins to fall, 10 have at most one head, and 46 at most two."""
    drifting = [(110 * scale, 100 * scale) for scale in range(1, 10)]
    assert speedup(steady(*drifting[:5])).verdict(TRAINING_GAIN) == "inconclusive"
    assert speedup(steady(*drifting[:6])).verdict(TRAINING_GAIN) == "confirmed"
    assert speedup(steady(*drifting[:8], (100, 100))).verdict(TRAINING_GAIN) == "confirmed"
    assert speedup(steady(*drifting[:7], (100, 100), (100, 100))).low == pytest.approx(1)


def test_rounds_that_agree_by_chance_do_not_hide_the_spread_of_their_steps():
    # 30 steps at 0.5 or 1.5 of their mean: a standard error of 0.5 / sqrt(29), and t(29) = 2.045.
    found = speedup([(np.array([55.0, 165.0] * 5), np.full(10, 100.0))] * 3)
    assert found.high == pytest.approx(1.1 * np.exp(2.045 * 0.5 / 29**0.5), rel=1e-4)
    assert found.verdict(TRAINING_GAIN) == "inconclusive"


@pytest.mark.parametrize("rounds", [1, 2])
def test_fewer_than_three_rounds_give_no_interval_and_no_verdict(rounds):
    result = result_of(Trial(name="gc", lines=[]), *[measured(150)] * rounds)
    assert (result.verdict, result.speedup_low) == ("inconclusive", None)
    assert result.measured_speedup == pytest.approx(100 / 150)
    assert "at least 3 rounds" in result.note


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.021, 3, "confirmed"),
        (1.019, 3, "inconclusive"),
        (1.01, 1.04, "no_effect"),
        (0.96, 1.04, "no_effect"),
        (0.7, 1.04, "inconclusive"),
        (0.7, 0.99, "inconclusive"),
        (0.7, 0.97, "worse"),
        (None, None, "inconclusive"),
    ],
)
def test_the_verdict_follows_from_the_interval(low, high, verdict):
    assert Speedup(low and (low * high) ** 0.5, low, high).verdict(TRAINING_GAIN) == verdict


def spells(random, runs, change):
    """Another job comes or goes before a run with that chance, and slows it by a half."""
    return np.log(1.5) * ((random.integers(2) + np.cumsum(random.random(runs) < change)) % 2)


MACHINES = {
    "quiet": lambda random, runs: 0,
    "noisy": lambda random, runs: random.normal(0, 0.2, runs),
    "heavy tails": lambda random, runs: 0.05 * random.standard_t(2, runs),
    "busy at random": lambda random, runs: spells(random, runs, 0.5),
    "busy in spells": lambda random, runs: spells(random, runs, 0.3),
    "wandering": lambda random, runs: np.cumsum(random.normal(0, 0.1, runs)),
    "slowing": lambda random, runs: 0.05 * np.arange(runs),
    "warming up": lambda random, runs: 0.5 ** np.arange(1, runs + 1),
}
"""The logarithm of each run's slowdown. The steps within a run are even, which hides it best."""


def verdicts(machine, gain, rounds, count):
    """Of simulated verifications, with their runs in the real order."""
    random = np.random.default_rng(0)
    for _ in range(count):
        runs = np.exp(MACHINES[machine](random, 2 * rounds) + random.normal(0, 0.01, 2 * rounds))
        pairs = runs.reshape(rounds, 2, 1)
        pairs[1::2] = pairs[1::2, ::-1].copy()
        yield speedup([(gain * before, after) for before, after in pairs]).verdict(TRAINING_GAIN)


@pytest.mark.parametrize("rounds", [*range(1, 11), 20])
@pytest.mark.parametrize("machine", MACHINES)
def test_a_change_that_does_nothing_gets_a_false_verdict_less_than_once_in_twenty(machine, rounds):
    found = Counter(verdicts(machine, 1, rounds, 1000 if rounds == 3 else 200))
    assert found["confirmed"] + found["worse"] < found.total() / 20


@pytest.mark.parametrize("machine", MACHINES)
def test_a_large_gain_is_confirmed_at_the_default_rounds_on_any_machine(machine):
    assert Counter(verdicts(machine, 3, 4, 200))["confirmed"] >= 190


def test_a_modest_gain_is_confirmed_on_a_quiet_machine():
    assert Counter(verdicts("quiet", 1.1, 4, 200))["confirmed"] >= 190


def measured(step_us, samples=8, source="optimizer", applied=("gc",)):
    return Measurement(np.full(30, float(step_us)), samples, source, set(applied))


def result_of(trial, *runs):
    tally = TrialTally(trial)
    for run in runs:
        tally.add(measured(100), run)
    return tally.result(None)


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (measured(50, applied=()), "untested"),
        (measured(50, source="module"), "inconclusive"),
        (None, "inconclusive"),
    ],
)
def test_one_run_that_cannot_be_compared_leaves_no_speedup(run, verdict):
    trial = Trial(name="gc", lines=[], changes={"gc": 1})
    result = result_of(trial, measured(50), measured(50), run)
    assert (result.verdict, result.measured_speedup, result.speedup_low) == (verdict, None, None)


def test_a_parameter_is_judged_by_throughput_where_samples_are_known():
    trial = Trial(name="batch=2", lines=[], parameters={"batch": "2"}, changes_numerics=None)
    known, unknown = (result_of(trial, *[measured(50, samples)] * 3) for samples in (2, None))
    assert (known.verdict, known.measured_speedup) == ("worse", pytest.approx(0.5))
    assert (unknown.compared, unknown.measured_speedup) == ("step_time", pytest.approx(2))
    assert unknown.verdict == "inconclusive"
    assert "Samples could not be counted" in unknown.note


def test_a_declared_batch_counts_and_not_a_dimension_that_was_taken_for_it():
    tally = TrialTally(Trial(name="b", lines=[], parameters={"batch_size": "64"}))
    for _ in range(2):
        before, after = measured(100, samples=512), measured(160, samples=512)
        tally.add(replace(before, declared_samples=32), replace(after, declared_samples=64))
    assert tally.result(None).measured_speedup == pytest.approx((64 / 160) / (32 / 100))


def test_a_declared_batch_that_stays_the_same_makes_uncounted_steps_comparable():
    tally = TrialTally(Trial(name="w", lines=[], parameters={"workers": "4"}))
    for _ in range(3):
        tally.add(*(replace(measured(us, None), declared_samples=32) for us in (100, 50)))
    assert tally.result(None).verdict == "confirmed"


def test_a_busy_machine_is_named_whatever_the_verdict():
    trial, crowded = Trial(name="gc", lines=[]), replace(measured(50), queued_share=0.4)
    assert "40% of a run for a core" in result_of(trial, crowded, measured(150)).note
    assert "40% of a run for a core" in result_of(trial, crowded, crowded).note
    assert result_of(trial, *[measured(50)] * 3).note is None
