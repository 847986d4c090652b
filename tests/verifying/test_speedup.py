"""The interval and the verdict, by hand, against scipy, and over many simulated verifications."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from rankscope._pipeline.verifying.measuring import Measurement
from rankscope._pipeline.verifying.speedup import Speedup, speedup
from rankscope._pipeline.verifying.tally import Tally
from rankscope._pipeline.verifying.trial import Trial


def steady(*pairs):
    return [(np.full(30, float(before)), np.full(30, float(after))) for before, after in pairs]


def test_the_interval_is_students_on_paired_logarithms():
    before, after = [100, 210, 95, 150], [50, 100, 50, 70]
    expected = stats.ttest_rel(np.log(before), np.log(after)).confidence_interval(0.95)
    found = speedup(steady(*zip(before, after, strict=True)))
    assert found.value == pytest.approx((2 * 2.1 * 1.9 * 150 / 70) ** 0.25)
    assert (found.low, found.high) == pytest.approx(np.exp(expected))


def test_rounds_that_agree_by_chance_do_not_hide_the_spread_of_their_steps():
    # 20 steps at 0.5 or 1.5 of their mean: a standard error of 0.5 / sqrt(19), and t(19) = 2.093.
    found = speedup([(np.array([55.0, 165.0] * 5), np.full(10, 100.0))] * 2)
    assert found.high == pytest.approx(1.1 * np.exp(2.093 * 0.5 / 19**0.5), rel=1e-4)
    assert found.verdict == "inconclusive"


def test_one_round_gives_no_interval():
    assert speedup(steady((100, 25))) == Speedup(pytest.approx(4), None, None)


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
    assert Speedup(1, low, high).verdict == verdict


def simulated(random, gain, run_noise, drift, pauses, rounds):
    """In the order of real rounds. Steps are noisy, and one in 30 may be five times as long."""

    def run(position, mean):
        steps = random.lognormal(0, 0.05, 30) * (1 + 4 * pauses * (random.random(30) < 1 / 30))
        return mean * steps * random.lognormal(drift * position, run_noise)

    return speedup(
        [(run(2 * at + at % 2, gain), run(2 * at + 1 - at % 2, 1)) for at in range(rounds)]
    )


@pytest.mark.parametrize("rounds", [2, 4])
@pytest.mark.parametrize(
    "machine", [(0.01, 0, 0), (0.2, 0, 0), (0.02, -0.05, 0), (0.02, 0.05, 0), (0.02, 0, 1)]
)
def test_a_change_that_does_nothing_is_confirmed_less_than_once_in_twenty(machine, rounds):
    random = np.random.default_rng(0)
    found = [simulated(random, 1, *machine, rounds) for _ in range(300)]
    assert np.mean([each.verdict == "confirmed" for each in found]) < 0.05
    assert np.mean([each.low < 1 < each.high for each in found]) > 0.92


def test_a_real_gain_is_confirmed_on_a_machine_that_drifts():
    random = np.random.default_rng(0)
    found = [simulated(random, 1.3, 0.03, 0.02, 0, 4) for _ in range(300)]
    assert np.mean([each.verdict == "confirmed" for each in found]) > 0.95
    assert np.mean([each.value for each in found]) == pytest.approx(1.3, rel=0.01)


def measured(step_us, samples=8, source="optimizer", applied=("gc",)):
    return Measurement(np.full(30, float(step_us)), samples, source, set(applied))


def result_of(trial, *runs):
    tally = Tally(trial)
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
    known, unknown = (result_of(trial, *[measured(50, samples)] * 2) for samples in (2, None))
    assert (known.verdict, known.measured_speedup) == ("worse", pytest.approx(0.5))
    assert (unknown.compared, unknown.measured_speedup) == ("step_time", pytest.approx(2))
    assert "Samples could not be counted" in unknown.note


def test_a_declared_batch_counts_and_not_a_dimension_that_was_taken_for_it():
    tally = Tally(Trial(name="b", lines=[], parameters={"batch_size": "64"}))
    for _ in range(2):
        before, after = measured(100, samples=512), measured(160, samples=512)
        tally.add(replace(before, declared_samples=32), replace(after, declared_samples=64))
    assert tally.result(None).measured_speedup == pytest.approx((64 / 160) / (32 / 100))


def test_a_busy_machine_is_named_whatever_the_verdict():
    trial, crowded = Trial(name="gc", lines=[]), replace(measured(50), queued_share=0.4)
    assert "40% of a run for a core" in result_of(trial, crowded, measured(150)).note
    assert "40% of a run for a core" in result_of(trial, crowded, crowded).note
    assert result_of(trial, measured(50), measured(50)).note is None
