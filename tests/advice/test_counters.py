"""Findings from capture's counters: input, collections, checkpoints and cores."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankscope
from tests.advice.counted import STEPS, counted, counted_run, found, loader, status
from tests.traces import table, values, write_campaign


def test_ranks_that_all_wait_for_input_are_one_finding(tmp_path):
    counted(tmp_path, *[{"input": 300} | loader()] * 3)
    assert found(tmp_path, "cause", "rank", "ranks", "hosts", "saving_share") == [
        ("input_pipeline", None, "0-2", "n1", 0.75)
    ]
    # Three workers make 300 ms of input in the other 100 ms, and one is to spare.
    assert "num_workers=4" in found(tmp_path, "change")[0]
    assert found(tmp_path, "where") == ["train.py:40"]


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("code", "ProcessPoolExecutor(4)"),
        ("webdataset", "WebLoader(dataset, batch_size=None, num_workers=4)"),
        ("datasets", 'with_format("torch"), batch_size, num_workers=4)'),
        # These work through all 400 ms of a step, and must be done in its other 100 ms.
        ("dali", "num_threads=4 * num_threads"),
        ("queue", "producers *= 4"),
    ],
)
def test_input_from_no_loader_gets_the_change_that_fits_its_source(tmp_path, source, change):
    feed = {"source": source, "place": "train (a.py:9)", "maker": "read (b.py:2)"}
    counted(tmp_path, {"input": 1}, {"input": 300, "feed": feed} | loader())
    assert found(tmp_path, "rule", "rank", "saving_high", "where") == [
        ("slow_feed", 1, 0.75, "train (a.py:9), mostly in read (b.py:2)")
    ]
    assert change in found(tmp_path, "change")[0]


@pytest.mark.parametrize(("cores", "is_short"), [([0, 1], True), (list(range(10)), False)])
def test_workers_are_promised_no_core_that_the_machine_lacks(tmp_path, cores, is_short):
    counted(tmp_path, *[{"input": 300, "cpu": 390, "cpu_affinity": cores} | loader()] * 2)
    assert ("no core to spare" in found(tmp_path, "evidence")[0]) == is_short


def test_one_slow_loader_is_named_and_not_those_who_wait_for_it(tmp_path):
    counted(tmp_path, *({"input": ms} | loader() for ms in (2, 2, 25, 2)))
    assert found(tmp_path) == [("slow_input_on_some", 2, 0.2)]


def test_a_rank_whose_slow_workers_are_just_ahead_is_not_excused(tmp_path):
    ranks = ({"input": ms, "workers": 400} | loader(2) for ms in (100, 1))
    assert found(counted(tmp_path, *ranks)) == [("slow_input", None, 0.5)]


def test_more_workers_are_not_advised_where_they_idle(tmp_path):
    counted(tmp_path, {"input": 25, "workers": 40} | loader(4))
    assert found(tmp_path) == [("slow_handover", None, 0.2)]


def test_workers_that_take_the_cores_are_an_input_problem(tmp_path):
    rank = {"input": 0.001, "workers": 90, "workers_cpu": 45, "queued": 40, "cpu": 60} | loader(2)
    assert found(counted(tmp_path, rank), "rule", "saving_high", "change") == [
        ("loader_lacks_cores", 0.4, "#SBATCH --cpus-per-task=3")
    ]


@pytest.mark.parametrize(("persistent", "rule"), [(False, "loader_restarts"), (True, "slow_input")])
def test_short_epochs_call_for_persistent_workers(tmp_path, persistent, rule):
    starts = dict.fromkeys(range(2, STEPS, 4), 100)
    counted(tmp_path, {"loader_start": starts} | loader(2, persistent))
    assert found(tmp_path) == [(rule, None, 0.2)]


def test_collections_on_different_ranks_in_different_steps_add_up(tmp_path):
    counted(tmp_path, {"gc": {4: 125, 12: 125}}, {"gc": {6: 125, 14: 125}})
    assert found(tmp_path) == [("garbage_collection", None, 0.2)]


def test_the_one_full_collection_after_start_up_is_no_finding(tmp_path):
    assert found(counted(tmp_path, {"gc": {4: 150}}, {"gc": {5: 150}})) == []


def test_a_single_long_collection_is_no_replayed_saving(tmp_path):
    counted(tmp_path, {"gc": {9: 2000}}, {})
    assert found(tmp_path, "rank", "saving_share", "basis") == [(0, 0.5, "estimate")]


def test_a_checkpoint_costs_by_its_period_and_not_by_how_many_were_seen(tmp_path):
    how = {"checkpoint": {8: 800, 16: 800}}
    folder = write_campaign(tmp_path, {"r": counted_run(how, {})})
    assert found(folder) == [("checkpoint_in_loop", 0, 0.5)]
    assert "every 8 steps" in found(folder, "evidence")[0]
    assert "step % 800 == 0" in found(folder, "change")[0]


def test_saving_once_at_the_start_is_no_finding(tmp_path):
    assert found(counted(tmp_path, {"checkpoint": {1: 5000}})) == []
    assert status(tmp_path, "checkpoint_io") == "unchecked"


def cores(own, threads=1, queued=50, given=None, process_cpu=100):
    placed = {"cpu_affinity": own, "cpu_affinity_at_start": given or own, "torch_threads": threads}
    return placed | {"queued": queued, "cpu": 25, "process_cpu": process_cpu}


def test_more_threads_than_cores(tmp_path):
    counted(tmp_path, *[cores([0, 1, 2, 3], threads=4)] * 2)
    assert found(tmp_path) == [("too_many_threads", None, 0.5)]
    assert found(tmp_path, "change")[0].startswith("torch.set_num_threads(2)")


@pytest.mark.parametrize(
    "ranks",
    [
        [cores([0, 1], threads=2), cores([2, 3], threads=2)],
        [cores([0, 1], threads=64, process_cpu=26)] * 2,
        [cores([0, 1])] * 4,
    ],
    ids=["cores of their own", "threads that never run", "a small machine"],
)
def test_waiting_for_a_core_is_a_caveat_where_the_script_is_not_at_fault(tmp_path, ranks):
    assert found(counted(tmp_path, *ranks)) == []
    assert status(tmp_path, "cpu_placement") == "unchecked"


def test_ranks_bound_to_one_core_of_many(tmp_path):
    everything = list(range(8))
    ranks = [cores([0], given=everything)] * 2 + [cores([5], queued=0, given=everything)]
    assert found(counted(tmp_path, *ranks), "rule", "ranks") == [("shared_cores", "0,1")]


def test_most_repeats_must_agree_and_the_middle_one_speaks(tmp_path):
    repeats = [{"input": 25, "gc": 50}, {"input": 100}, {"input": 300}]
    write_campaign(tmp_path, {f"r{at}": counted_run(r, repeat=at) for at, r in enumerate(repeats)})
    assert found(tmp_path, "run", "cause", "saving_share") == [("r1", "input_pipeline", 0.5)]


def test_each_configuration_is_judged_once_at_its_largest_size(tmp_path):
    runs = {
        f"{config}{ranks}": counted_run(*[{"input": ms}] * ranks, config=config)
        for config, ms in (("a", 25), ("b", 100))
        for ranks in (1, 2)
    }
    assert found(write_campaign(tmp_path, runs), "run", "saving_share") == [
        ("b2", 0.5),
        ("a2", 0.2),
    ]


def test_lost_efficiency_is_a_finding_only_where_no_other_explains_it(tmp_path):
    small = counted_run({}, samples=8)
    for name, large in (("bare", {"rest_ms": 200}), ("explained", {})):
        ranks = [{"gc": 100 * (name == "explained")}] * 4
        write_campaign(
            tmp_path / name, {"r1": small, "r4": counted_run(*ranks, samples=8, **large)}
        )
    assert found(tmp_path / "bare", "rule", "saving_share", "change") == [
        ("poor_scaling", 0.5, "#SBATCH --nodes=1 --ntasks=1")
    ]
    assert found(tmp_path / "explained", "rule") == ["garbage_collection"]


def test_fewer_ranks_save_the_cost_of_the_size_that_is_named(tmp_path):
    # A sample costs 100, 120 and 200 ms of a rank, so two ranks save 80 of 200.
    runs = {
        f"r{ranks}": counted_run(*[{}] * ranks, samples=8, rest_ms=rest_ms)
        for ranks, rest_ms in ((1, 100), (2, 120), (4, 200))
    }
    ((saving, change),) = found(write_campaign(tmp_path / "job", runs), "saving_share", "change")
    assert (saving, change) == (pytest.approx(0.4), "#SBATCH --nodes=1 --ntasks=2")


def test_a_floor_that_no_size_reaches_leaves_the_smallest(tmp_path):
    runs = {"r1": counted_run({}, samples=8), "r4": counted_run(*[{}] * 4, samples=8, rest_ms=200)}
    site = tmp_path / "site.yaml"
    site.write_text("advice: {rules: {poor_scaling: {thresholds: {efficiency: 1.2}}}}")
    profile = rankscope.open(write_campaign(tmp_path / "job", runs), workers=1, site=site)
    assert values(profile.table("findings"), "change") == ["#SBATCH --nodes=1 --ntasks=1"]


def test_a_size_that_ran_out_of_memory_is_a_finding_without_a_saving(tmp_path):
    failed = {"ranks": 2, "state": "failed", "cause": "out_of_memory", "reason": "Rank 1 did."}
    write_campaign(tmp_path, {"r1": counted_run({"gc": 25}), "r2": failed})
    assert found(tmp_path, "cause", "saving_share") == [
        ("garbage_collection", 0.2),
        ("memory_pressure", None),
    ]


def test_the_tables_of_counters_and_set_up(tmp_path):
    variables = {"environment": {"NCCL_DEBUG": "INFO"}}
    counted(tmp_path, {"input": 7, "gc": {3: 20}} | cores([4, 5, 6], 3) | loader(2) | variables)
    assert values(table("pauses", tmp_path), "steps", "step_us", "input_us", "gc_us") == [
        (20, 108_000, 7000, 1000)
    ]
    assert values(table("setup", tmp_path), "cores", "threads", "loader_workers") == [("4-6", 3, 2)]
    assert values(table("environment", tmp_path), "variable", "value") == [("NCCL_DEBUG", "INFO")]


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.integers(0, 400)] * 3), min_size=1, max_size=4))
def test_savings_are_ranked_shares_and_each_cause_is_reported_once(tmp_path_factory, ranks):
    folder = tmp_path_factory.mktemp("campaign")
    counted(folder, *(dict(zip(("input", "gc", "checkpoint"), ms, strict=True)) for ms in ranks))
    rows = table("findings", folder)
    assert rows["cause"].is_unique
    assert rows["saving_share"].is_monotonic_decreasing
    assert rows["saving_share"].between(0.05, 1).all()
    assert (len(rows) > 0) >= (max(map(max, ranks)) >= 100)
