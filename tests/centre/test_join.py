"""Findings set against the accounting."""

import pytest

from tests.centre.dumps import COLUMNS, job, report, run, shared, size, write

INPUT = ("input_pipeline", "slow_input", 0.5)
GARBAGE = ("garbage_collection", "garbage_collection", 0.1)


@pytest.fixture
def join(tmp_path):
    """Returns physics's row, its causes by name, its summary, and the warnings."""

    def joined(rows, sizes, *options, columns=COLUMNS):
        for at, one in enumerate(sizes):
            shared(tmp_path / "in" / f"{at}.json", one)
        dump = write(tmp_path, rows, columns)
        done = run("allocation", tmp_path / "in", "--sacct", dump, "--out", tmp_path, *options)
        written = report(tmp_path / "physics")
        causes = {row["cause"]: row for row in written["tables"]["causes"]}
        return written["tables"]["account"][0], causes, " ".join(written["summary"]), done.stderr

    return joined


def test_hours_are_lost_only_where_they_were_profiled(join):
    rows = [job(1, hours=10, gpus=4), job(2, hours=30, gpus=2), job(3, hours=75, gpus=4)]
    twice = ("input_pipeline", "loader_restarts", 0.2)
    sizes = [size(1, [INPUT, twice, GARBAGE], wall_s=36_000), size(2, [GARBAGE], wall_s=108_000)]
    account, causes, summary, _ = join(rows, sizes)
    assert [
        (name, row["gpu_hours"], row["estimated_gpu_hours"]) for name, row in causes.items()
    ] == [
        ("input_pipeline", 20, None),
        ("garbage_collection", 10, None),
    ]
    assert account["profiled_share"] == 0.25
    assert "25% of the GPU-hours" in summary


def test_without_profiles_the_report_says_so(tmp_path):
    run("allocation", "--sacct", write(tmp_path, [job(1)]), "--out", tmp_path)
    assert "None of these hours (0%) were profiled" in (tmp_path / "physics/index.html").read_text()


@pytest.mark.parametrize(("rule", "estimate"), [("same-name", 10), ("same-size", 30)])
def test_a_rule_extends_the_mean_of_profiled_jobs_to_their_like(join, tmp_path, rule, estimate):
    rows = [job(1, -50, gpus=4), job(2, gpus=4), job(3, hours=10, gpus=4)]
    rows += [job(4, hours=20, gpus=4, JobName="other"), job(5, gpus=8), job(6, gpus=4, User="bo")]
    sizes = [size(1, [INPUT]), size(2, [])]
    account, causes, *_ = join(rows, sizes, f"--extend={rule}", "--since=2026-03-01", "--anonymize")
    assert causes["input_pipeline"]["gpu_hours"] == 0
    assert causes["input_pipeline"]["estimated_gpu_hours"] == estimate
    assert account["profiled_gpu_hours"] == 4
    assert "The estimate is not measured" in (tmp_path / "physics" / "index.html").read_text()


def test_the_same_id_on_another_cluster_is_another_job(join):
    rows = [job(1, hours=2, Cluster="alpha"), job(1, hours=50, Cluster="beta")]
    sizes = [size(1, [INPUT]), size(1, [GARBAGE], cluster="gamma")]
    account, causes, _, warnings = join(rows, sizes, columns=[*COLUMNS, "Cluster"])
    assert (account["jobs"], list(causes)) == (2, ["input_pipeline"])
    assert causes["input_pipeline"]["cpu_hours"] == 4
    assert "1 of 2 profiled runs not found" in warnings


def test_a_dump_that_names_no_cluster_is_not_joined_with_two(join):
    sizes = [size(1, [INPUT]), size(2, [GARBAGE], cluster="beta")]
    _, causes, _, warnings = join([job(1), job(2)], sizes)
    assert (causes, "--cluster" in warnings) == ({}, True)
    assert list(join([job(1), job(2)], sizes, "--cluster=beta")[1]) == ["garbage_collection"]


def test_an_id_that_came_round_again_is_not_joined(join):
    account, causes, _, warnings = join([job(1), job(1, 5000)], [size(1, [INPUT])])
    assert (account["jobs"], causes) == (2, {})
    assert "not unique" in warnings


def test_choosing_an_account_does_not_give_it_the_profile_of_another(join):
    rows = [job(1, Account="biology"), job(1, 5000)]
    account, causes, _, warnings = join(rows, [size(1, [INPUT])], "--account=physics")
    assert (account["profiled_cpu_hours"], causes) == (0, {})
    assert "not unique" in warnings


def test_a_job_shorter_than_the_run_is_another_job_unless_it_is_still_running(join):
    rows = [job(1, hours=0.5), job(2, hours=0.5, State="RUNNING", End="Unknown")]
    _, causes, _, warnings = join(rows, [size(1, [INPUT]), size(2, [GARBAGE])])
    assert list(causes) == ["garbage_collection"]
    assert "1 of 2 profiled runs not found" in warnings


def test_an_array_task_is_found_by_its_own_id(join):
    rows = [job("9_0", JobIDRaw=21, hours=3), job("9_1", JobIDRaw=9)]
    assert join(rows, [size(21, [INPUT], wall_s=10_000)])[1]["input_pipeline"]["node_hours"] == 1.5


def test_runs_that_shared_an_allocation_get_their_own_time_in_it(join):
    sizes = [size(1, [INPUT], wall_s=3600), size(1, [GARBAGE], wall_s=7200, nodes=2)]
    account, causes, *_ = join([job(1, hours=10, nodes=2)], sizes)
    assert account["profiled_node_hours"] == pytest.approx(5)
    assert [row["node_hours"] for row in causes.values()] == pytest.approx([0.5, 0.4])


def test_a_run_in_an_interactive_allocation_gets_only_its_own_time_and_is_no_model(join):
    rows, guest = [job(1, hours=10, nodes=2), job(2, hours=50, nodes=2)], {"is_guest": True}
    account, causes, *_ = join(rows, [size(1, [INPUT], run=guest)], "--extend=same-size")
    assert account["profiled_node_hours"] == pytest.approx(1)
    assert causes["input_pipeline"]["estimated_node_hours"] == 0


@pytest.mark.parametrize(
    ("attempts", "profiled"), [([10], 1), ([1.2], 1.2), ([9, 1], 10), ([1, 9], 1)]
)
def test_a_job_far_longer_than_its_run_counts_for_the_run_alone(join, attempts, profiled):
    rows = [job(1, 10 * at, hours) for at, hours in enumerate(attempts)]
    account, causes, *_ = join(rows, [size(1, [INPUT])])
    assert account["profiled_node_hours"] == pytest.approx(profiled)
    assert causes["input_pipeline"]["node_hours"] == pytest.approx(profiled / 2)


def test_start_up_is_profiled_but_cannot_be_won_back(join):
    sizes = [size(1, [INPUT], wall_s=3500, run={"outside_steps_s": 2600})]
    account, causes, *_ = join([job(1), job(2, hours=10)], sizes, "--extend=same-name")
    row = causes["input_pipeline"]
    assert account["profiled_node_hours"] == 1
    assert (row["node_hours"], row["estimated_node_hours"]) == (0.125, 5)


def test_a_size_that_was_only_timed_is_not_called_profiled(join):
    account, *_ = join([job(1), job(2)], [size(1, None), size(2, [])])
    assert account["profiled_share"] == 0.5


def test_a_confirmed_change_comes_before_a_larger_one_that_is_only_predicted(join, tmp_path):
    join([job(1)], [size(1, [INPUT, GARBAGE], trials=[(GARBAGE[0], "gc", "confirmed", 1.1)])])
    page = (tmp_path / "physics" / "index.html").read_text().split("best-supported")[-1]
    assert page.index("garbage collector out of") < page.index("Load batches in worker")
