"""What is found in the journal of a whole job."""

import random

import pytest

from rankscope._analysis.scaling.forecast.choice import Goal
from rankscope._analysis.scaling.forecast.request import Request
from rankscope._app.forecast import outlooks
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine
from rankscope._pipeline.capture import journal
from tests.advice.counted import counted_run, found, status
from tests.journals import GB, played
from tests.traces import table, values, write_campaign


def job(folder, *ranks, **record):
    return write_campaign(folder, {"r": counted_run(*ranks, samples=8, **record)})


def every(period, value, otherwise=0):
    return lambda step: otherwise if step % period else value


def evaluating(steps, period=40, each_ms=4000, **more):
    return played(steps, every(period, 100 + each_ms, 100), every(period, 100), **more)


def hours(folder, steps):
    engine = LocalEngine(1)
    request = Request(Goal(steps=steps), ranks=[1])
    row = outlooks(open_campaign([folder], engine), engine, request)[0].iloc[0]
    return row["hours"], row["hours_cover"]


def test_the_parts_of_a_job_add_up_to_its_wall_time(tmp_path):
    def ms(step):
        return {50: 2100, 100: 2100, 70: 5100}.get(step, 100)

    life = played(122, ms, lambda step: 30 * (step in (50, 100)), every(60, 500))
    rows = table("job_time", job(tmp_path, life)).set_index("part")
    assert (rows["time_us"] / 1e6).to_dict() == pytest.approx(
        {"startup": 4.7, "training": 12, "evaluation": 4, "checkpoint": 1}
        | {"stall": 5, "profiler": 1.2, "ending": 0}
    )
    assert rows.loc["evaluation", ["each_us", "period"]].tolist() == [2e6, 50]
    assert values(table("scaling", tmp_path), "step_us", "steps") == [
        (pytest.approx(22e6 / 120), 120)
    ]


@pytest.mark.parametrize("steps", [513, 3000, 20_000])
def test_any_number_of_steps_fits_in_the_same_room_and_keeps_its_sum(tmp_path, steps):
    times_ms = [100 if step < 40 else random.Random(step).uniform(50, 150) for step in range(steps)]
    life = played(steps, times_ms.__getitem__)
    assert len(life["journal"]["blocks"]["plain_ns"]) <= journal.MOST_BLOCKS
    row = table("runs", job(tmp_path, life)).iloc[0]
    assert row["step_us"] == pytest.approx(1000 * sum(times_ms[2:]) / (steps - 2), rel=1e-3)


@pytest.mark.parametrize(("each_ms", "share"), [(4000, 0.5), (600, 0.13)])
def test_frequent_evaluation_is_found_with_its_line(tmp_path, each_ms, share):
    folder = job(tmp_path, evaluating(402, each_ms=each_ms))
    assert found(folder, "rule", "where", "saving_high") == [
        ("frequent_evaluation", "validate (train.py:9)", share)
    ]


def test_a_rank_that_evaluates_alone_is_named(tmp_path):
    waiting = [played(402, every(40, 4100, 100), rank=rank) for rank in (1, 2, 3)]
    assert found(job(tmp_path, evaluating(402), *waiting)) == [("evaluation_on_one_rank", 0, 0.375)]


@pytest.mark.parametrize("calls", [1, lambda step: 20 + step % 7 * 5, lambda step: 9 * (step > 50)])
def test_a_teacher_or_a_rollout_in_every_step_is_no_evaluation(tmp_path, calls):
    folder = job(tmp_path, played(200, lambda step: 100 + step % 7, calls))
    assert status(folder, "evaluation") == "passed"
    assert table("job_time", folder).set_index("part")["share"]["evaluation"] < 0.001


def test_hours_count_a_pause_by_its_period_once_it_has_recurred(tmp_path):
    stopped = {"is_whole": False, "startup_s": 32}
    twice = job(tmp_path / "a", evaluating(42, **stopped), stops_early=True)
    once = job(tmp_path / "b", evaluating(35, **stopped), stops_early=True)
    assert hours(twice, 36_000) == (
        pytest.approx(2 + 36.2 / 3600),
        "start-up, training steps and evaluation only",
    )
    assert hours(once, 36_000) == (
        pytest.approx(1 + 36.2 / 3600),
        "start-up and training steps only",
    )
    assert status(once, "evaluation") == "unchecked"


def test_a_checkpoint_after_the_window_is_found(tmp_path):
    folder = job(tmp_path, played(402, save_ms=lambda step: 2500 * (step % 100 == 99)))
    assert found(folder) == [("checkpoint_in_loop", None, 0.2)]


@pytest.mark.parametrize(("late_ms", "share"), [(300, 0.56), (120, 0.113)])
def test_a_slowdown_is_found_with_its_step(tmp_path, late_ms, share):
    folder = job(tmp_path, played(120, lambda step: late_ms if step >= 45 else 100))
    assert found(folder, "rule", "where", "saving_high") == [("sudden_slowdown", "step 45", share)]


def test_one_long_step_hides_no_drift(tmp_path):
    life = played(400, lambda step: 900 if step == 365 else 24 + step / 25)
    assert found(job(tmp_path, life), "rule") == ["gradual_slowdown"]


def test_a_slowdown_on_a_machine_that_became_busy_is_not_put_down_to_the_job(tmp_path):
    life = played(120, lambda step: 300 if step >= 45 else 100)
    life["journal"]["blocks"]["queued_ns"] = [0] * 43 + [150 * 10**6] * 75
    assert status(job(tmp_path, life), "slowdown") == "unchecked"


@pytest.mark.parametrize(("stolen_from_s", "expected"), [(0, "found"), (20, "unchecked")])
def test_a_slowdown_that_a_hypervisor_causes_is_not_the_jobs(tmp_path, stolen_from_s, expected):
    life = played(402, lambda step: 125 if step >= 202 else 100)
    life["journal"]["last_step_at_ns"] = 45 * GB
    stolen_s = [1 + 0.2 * max(second - stolen_from_s, 0) for second in range(46)]
    life["samples"] = {"time_ns": [second * GB for second in range(46)], "stolen_s": stolen_s}
    assert status(job(tmp_path, life), "slowdown") == expected


def test_a_batch_that_grows_is_no_slowdown_and_counts_in_the_throughput(tmp_path):
    life = played(202, lambda s: 100 if s < 102 else 300, batch=lambda s: 8 if s < 102 else 32)
    assert found(job(tmp_path, life)) == []
    assert table("scaling", tmp_path)["samples_per_s"].item() == pytest.approx(4000 / 40)


def test_a_long_stall_is_found_with_its_step(tmp_path):
    folder = job(tmp_path, played(102, lambda step: 30_100 if step == 80 else 100))
    assert found(folder, "rule", "where", "saving_high") == [("stalls", "step 80", 0.75)]


def test_rollouts_are_not_called_an_evaluation(tmp_path):
    assert found(job(tmp_path, evaluating(402) | {"versions": {"gymnasium": "1.0"}})) == []


def test_rollouts_count_in_the_hours_and_are_no_fault(tmp_path):
    folder = job(tmp_path, evaluating(402, is_rollout=True))
    assert found(folder) == []
    assert table("job_time", folder).set_index("part")["time_us"]["rollout"] == pytest.approx(40e6)
    assert hours(folder, 36_000)[0] == pytest.approx(2, rel=0.01)


def test_an_evaluation_after_the_last_step_does_not_lengthen_the_period(tmp_path):
    assert hours(job(tmp_path, evaluating(120)), 36_000)[0] == pytest.approx(2, rel=0.01)


def test_one_sight_is_enough_where_a_trainer_states_the_period(tmp_path):
    stated = {"is_whole": False, "expected": {"checkpoint": 50}}
    life = played(52, save_ms=lambda step: 5000 * (step == 50), **stated)
    folder = job(tmp_path, life | {"trainer": "lightning"}, stops_early=True)
    assert hours(folder, 36_000)[0] == pytest.approx(2, rel=0.01)
    assert found(folder, "change") == ["ModelCheckpoint(every_n_train_steps=5000)"]


def test_what_follows_the_last_step_counts_once_in_the_hours(tmp_path):
    life = played(102)
    life["journal"]["since_ns"] = 1800 * GB
    assert hours(job(tmp_path, life), 36_000)[0] == pytest.approx(1.5 + 4.2 / 3600)


def test_a_drift_is_told_from_a_jump(tmp_path):
    folder = job(tmp_path, played(5000, lambda step: 100 + step / 50))
    assert found(folder) == [("gradual_slowdown", None, pytest.approx(0.3, abs=0.02))]


def test_a_saving_in_the_window_shrinks_with_its_part_of_the_job(tmp_path):
    life = played(402, every(40, 8200, 200), every(40, 100)) | {"input": 100}
    shares = dict(found(job(tmp_path, life), "cause", "saving_high"))
    assert shares["input_pipeline"] == pytest.approx(100 / 400, abs=0.03)


def test_noise_a_passing_dip_and_a_speed_up_are_no_slowdown(tmp_path):
    draw = random.Random(5)
    courses = [lambda _: draw.lognormvariate(4.6, 0.3)] * 12
    courses += [lambda step: 200 if 100 < step < 150 else 100, lambda step: 200 - step / 3]
    runs = {f"r{at}": counted_run(played(300, ms), config=str(at)) for at, ms in enumerate(courses)}
    assert found(write_campaign(tmp_path, runs)) == []


def test_growing_memory_is_found_with_the_step_at_which_the_node_runs_out(tmp_path):
    ranks = [played(200, held=lambda step: GB + step * 10**6, rank=rank) for rank in (0, 1)]
    with_input = (rank | {"input": 50} for rank in ranks)
    (rule, evidence), (second, _) = found(job(tmp_path, *with_input), "rule", "evidence")
    assert (rule, second) == ("growing_memory", "slow_input")
    assert "grows by 2 MB a step" in evidence
    assert "limit of 16 GB near step 7,001" in evidence


def test_growing_memory_on_one_gpu_is_found_with_the_step_at_which_it_is_full(tmp_path):
    leaking = played(200, on_gpu=lambda step: 10 * GB + step * 10**7, rank=1)
    ((rank, evidence),) = found(job(tmp_path, played(200, on_gpu=GB), leaking), "rank", "evidence")
    assert rank == 1
    assert "The GPU memory of rank 1 grows by 10 MB a step" in evidence
    assert "near step 2,001" in evidence


@pytest.mark.parametrize(
    "held", [lambda step: GB * (1 + (step > 90)), lambda step: GB * (2 - 0.97**step)]
)
def test_memory_that_jumps_or_levels_off_is_no_leak(tmp_path, held):
    assert found(job(tmp_path, played(200, held=lambda step: round(held(step))))) == []


def test_a_slow_start_is_found_with_its_parts(tmp_path):
    ((rule, evidence),) = found(job(tmp_path, played(600, startup_s=60)), "rule", "evidence")
    assert rule == "slow_startup"
    assert "3 s until torch is imported, 57 s from there until the model is first" in evidence


@pytest.mark.parametrize(
    ("seconds", "queued_s", "expected"),
    [
        ((8, 12), 0, "passed"),
        ((8, 25), 0, "found"),
        ((8, 25), 15, "unchecked"),
        ((100, 120), 0, "unchecked"),
        ((400, 420), 0, "found"),
    ],
)
def test_a_stopped_jobs_start_counts_if_it_grows_or_is_long(tmp_path, seconds, queued_s, expected):
    runs = {}
    for ranks, startup_s in zip((1, 4), seconds, strict=True):
        life = played(30, startup_s=startup_s, is_whole=False)
        life["journal"]["startup_queued_ns"] = queued_s * GB
        runs[f"r{ranks}"] = counted_run(*[life] * ranks, samples=8, stops_early=True)
    assert status(write_campaign(tmp_path, runs), "startup") == expected
    if (seconds, expected) == ((8, 25), "found"):
        (evidence,) = found(tmp_path, "evidence")
        assert "on 4 ranks, against 8.2 s on 1. Most of the growth is in loading" in evidence
