import json
import random

from rankscope._pipeline.readers.switches import Switches
from rankscope._pipeline.store.schema import Kind

RUNS, WAITS, SLEEPS = Kind.RUNNING, Kind.WAITING_FOR_CORE, Kind.BLOCKED


def states(switches, thread, until_ns=100):
    return [
        (start, end, meaning.kind, json.loads(meaning.detail or "{}"))
        for start, end, _, _, meaning in switches.rows(7, thread, until_ns)
    ]


def hand_over(switches, ns, old, new, is_runnable=True):
    switches.switched_out(ns, old, 1, is_runnable=is_runnable)
    switches.switched_in(ns, new, 1)


def test_a_wait_names_the_task_that_had_the_core_longest():
    switches = Switches()
    switches.names |= {8: "kworker", 9: "stress"}
    switches.switched_in(0, 7, 1)
    hand_over(switches, 10, 7, 8)
    hand_over(switches, 12, 8, 9)
    hand_over(switches, 40, 9, 7)
    assert states(switches, 7) == [
        (0, 10, RUNS, {"core": 1}),
        (10, 40, WAITS, {"core": 1, "holder": "stress (9)"}),
        (40, 100, RUNS, {"core": 1}),
    ]


def test_a_task_that_had_the_core_for_less_than_unknown_ones_is_not_blamed():
    switches = Switches()
    hand_over(switches, 10, 7, 8)
    switches.switched_out(12, 8, 1, is_runnable=False)
    switches.switched_in(40, 7, 1)
    assert states(switches, 7)[0] == (10, 40, WAITS, {"core": 1})


def test_a_wake_up_ends_the_block_and_begins_a_wait():
    switches = Switches()
    hand_over(switches, 10, 7, 9, is_runnable=False)
    switches.woken(30, 7, 1, waker=5)
    switches.woken(31, 7, 1, waker=5)
    hand_over(switches, 40, 9, 7)
    switches.woken(50, 7, 1)
    assert states(switches, 7) == [
        (10, 30, SLEEPS, {"waker": "thread (5)"}),
        (30, 40, WAITS, {"core": 1, "holder": "thread (9)"}),
        (40, 100, RUNS, {"core": 1}),
    ]


def test_a_block_without_a_wake_up_says_that_it_holds_the_wait():
    switches = Switches()
    switches.switched_out(10, 7, is_runnable=False)
    switches.switched_in(40, 7)
    switches.ended(60, 7)
    assert states(switches, 7) == [(10, 40, SLEEPS, {"until_running": True}), (40, 60, RUNS, {})]


def test_no_state_is_made_up_where_records_are_lost():
    switches = Switches()
    switches.switched_in(0, 7)
    switches.lost(10)
    switches.switched_out(50, 7, is_runnable=True)
    switches.switched_out(70, 7, is_runnable=False)
    assert states(switches, 7) == [(0, 10, RUNS, {}), (70, 100, SLEEPS, {})]


def test_the_threads_of_one_core_run_for_the_whole_time_between_them():
    generator = random.Random(3)
    switches, running = Switches(), 1
    switches.switched_in(0, running, 1)
    for ns in sorted(generator.sample(range(1, 10_000), 500)):
        following = generator.choice([thread for thread in range(1, 6) if thread != running])
        switches.woken(ns, generator.randrange(1, 6), 1)
        hand_over(switches, ns, running, following, generator.random() < 0.5)
        running = following
    found = [states(switches, thread, 10_000) for thread in switches.threads()]
    assert sum(b - a for own in found for a, b, kind, _ in own if kind == RUNS) == 10_000
    assert all(sum(b - a for a, b, _, _ in own) == 10_000 - own[0][0] for own in found)
