from rankscope._pipeline.capture.pace import Pacer, StepPlan, plan_for_short_run
from rankscope._pipeline.capture.settings import Settings

MS = 10**6


def plan_for(milliseconds, prefetch_depth=0, **settings):
    pacer, durations = Pacer(Settings("", **settings)), []
    for duration in milliseconds:
        durations.append(duration * MS)
        if plan := pacer.plan(durations, prefetch_depth):
            return plan
    return None


def test_even_steps_get_the_shortest_warm_up_and_the_fewest_timed():
    assert plan_for([900] + [10] * 99) == StepPlan(5, 20, steady=True)


def test_warm_up_outlasts_falling_step_times():
    # The medians of steps 9 to 11 and of 12 to 14 are the first two that agree.
    assert plan_for([110, 100, 90, 80, 70, 60, 50, 40, 30, 20] + [10] * 99) == StepPlan(
        12, 27, True
    )


def test_warm_up_outlasts_a_prefetch_queue_that_runs_dry():
    assert plan_for([10] * 5 + [50] * 99) == StepPlan(7, 22, steady=True)


def test_warm_up_outlasts_a_deep_queue_behind_which_steps_look_steady():
    assert plan_for([10] * 12 + [50] * 99, prefetch_depth=8) == StepPlan(16, 31, steady=True)


def test_steps_that_never_settle_are_bounded_and_flagged():
    assert plan_for([10, 30] * 99) == StepPlan(20, 50, steady=False)


def test_steps_of_a_minute_are_few():
    assert plan_for([60_000] * 99) == StepPlan(5, 10, steady=True)


def test_either_length_can_be_fixed_alone():
    assert plan_for([10] * 99, warmup_steps=0) == StepPlan(0, 15, steady=None)
    assert plan_for([10] * 99, timed_steps=40) == StepPlan(5, 45, steady=True)


def test_a_short_run_has_its_second_half_timed():
    assert plan_for_short_run(Settings(""), [10 * MS] * 12) == StepPlan(6, 12, steady=True)
    assert plan_for_short_run(Settings(""), [10 * MS] * 5) == StepPlan(2, 5, steady=False)
