"""Hours, efficiencies and grants, against sums made by hand."""

from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rankscope._analysis.centre.burn_down import burn_down
from rankscope._analysis.centre.jobs import Period, in_period
from rankscope._pipeline.accounting import dates
from rankscope._pipeline.accounting.dumps import read_dumps
from rankscope.errors import RankscopeError
from tests.centre.dumps import COLUMNS, MARCH, at, job, report, run, step, table, write


def values(row, expected):
    return {name: row[name] for name in expected} == pytest.approx(expected)


def test_a_job_across_an_edge_counts_with_its_part_inside(tmp_path):
    rows = [
        job(1, -6, 8, gpus=2),
        job(2, 23, 4, nodes=2),
        job(3, -5, 5),
        job(4, 24),
        job(5, -9, 99),
    ]
    (row,) = table("--sacct", write(tmp_path, rows), "--since=2026-03-01", "--until=2026-03-02")
    hours = {"node_hours": 2 + 2 + 24, "cpu_hours": 4 * (2 + 1 + 24), "gpu_hours": 4}
    assert values(row, hours | {"jobs": 3, "charge": 24 * 2 + 4 + 4 * 24})


def test_every_attempt_counts_and_the_job_once(tmp_path):
    rows = [job(1, 0, 2, State="NODE_FAIL"), job(1, 3, 1, State="REQUEUED"), job(1, 5, 4)]
    rows += [job(f"9_{task}", JobIDRaw=10 + task) for task in range(3)]
    (row,) = table("--sacct", write(tmp_path, rows))
    assert values(row, {"jobs": 4, "attempts": 6, "cpu_hours": 40, "failed_cpu_hours": 8})


def test_a_running_job_counts_so_far_and_has_no_efficiency(tmp_path):
    running = job(1, 0, 3, State="RUNNING", End="Unknown", TotalCPU="00:10.000")
    (row,) = table("--sacct", write(tmp_path, [running]), f"--since={at(1)}", "--until=2027-01")
    assert (row["cpu_hours"], row["cpu_efficiency"]) == (pytest.approx(8), None)


def test_a_suspended_job_frees_its_cpus_and_keeps_its_gpus(tmp_path):
    paused = job(1, 0, 2, gpus=1, End=at(5), Suspended="03:00:00")
    (row,) = table("--sacct", write(tmp_path, [paused], [*COLUMNS, "Suspended"]))
    assert values(row, {"cpu_hours": 8, "gpu_hours": 5})


def test_the_night_on_which_clocks_go_forward_has_23_hours(tmp_path, zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    long = job(1, hours=47, Start="2026-03-28T12:00:00", End="2026-03-30T12:00:00")
    (row,) = table("--sacct", write(tmp_path, [long]), "--since=2026-03-29", "--until=2026-03-30")
    assert row["node_hours"] == pytest.approx(23)


@pytest.mark.parametrize(
    ("start", "end", "hours", "until", "inside"),
    [
        ("25T02:30", "26T08:30", 30, 26, 21.5),
        ("25T02:30", "26T08:30", 31, 26, 22.5),
        ("24T20:00", "25T02:30", 7.5, 25, 4),
    ],
)
def test_a_jobs_length_tells_which_of_two_like_hours_is_meant(
    tmp_path, zone, start, end, hours, until, inside
):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    dump = write(tmp_path, [job(1, hours=hours, Start=f"2026-10-{start}", End=f"2026-10-{end}")])
    (row,) = table("--sacct", dump, f"--until=2026-10-{until}")
    assert row["node_hours"] == pytest.approx(inside)


def test_efficiencies_losses_waits_and_sizes(tmp_path):
    small = job(1, 0, 1, wait=1, TotalCPU="04:00:00", Timelimit="02:00:00")
    large = job(
        2, 0, 3, nodes=3, cpus=12, gpus=6, wait=3, TotalCPU="06:00:00", Timelimit="18:00:00"
    )
    rows = [small, step(small, "batch", MaxRSS="8G"), large, step(large, 0, MaxRSS="1G", NTasks=2)]
    rows += [job(3, 0, 2, gpus=1, wait=8, State="TIMEOUT", Timelimit="02:00:00", User="bo")]
    rows += [job(4, 0, 5, gpus=1, wait=2, State="OUT_OF_MEMORY", User="bo")]
    run("allocation", "--sacct", write(tmp_path, rows), "--out", tmp_path / "out")
    tables = report(tmp_path / "out" / "physics")["tables"]
    expected = {"cpu_efficiency": 10 / 40, "memory_efficiency": 14 / 32, "time_efficiency": 4 / 20}
    expected |= {"timeout_gpu_hours": 2, "failed_gpu_hours": 5, "median_wait_hours": 2.5}
    assert values(tables["account"][0], expected)
    assert [(row["user"], row["gpu_hours"]) for row in tables["users"]] == [("ada", 18), ("bo", 7)]
    sizes = [row for row in tables["sizes"] if row["resource"] == "nodes"]
    assert [(r["least"], r["most"], r["attempts"], r["node_hours"]) for r in sizes] == [
        (1, 1, 3, 8),
        (3, 4, 1, 9),
    ]


def test_a_site_charges_by_the_node_hour(tmp_path):
    dump = write(tmp_path, [job(1, hours=3, nodes=2)])
    assert table("--sacct", dump, "--site=lumi")[0]["charge"] == 24


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 90)), min_size=1), st.integers(1, 399)
)
def test_adjoining_periods_and_the_burn_down_add_up(tmp_path, spans, cut):
    rows = [job(id, start, hours) for id, (start, hours) in enumerate(spans)]
    attempts = read_dumps([write(tmp_path, rows)]).attempts

    def until(hour):
        return sum(4 * max(0, min(start + hours, hour) - start) for start, hours in spans)

    first, middle, last = (MARCH.timestamp() + 3600 * hour for hour in (0, cut, 400))
    before, after = (in_period(attempts, Period(*p)) for p in ((first, middle), (middle, last)))
    assert before["cpu_hours"].sum() == pytest.approx(until(cut))
    assert after["cpu_hours"].sum() == pytest.approx(until(400) - until(cut))
    use = burn_down(attempts, Period(first, last), None, None)
    expected = [until((moment - first) / 3600) for moment in use.moments]
    assert list(use.used["cpu_hours"]) == pytest.approx(expected, abs=1e-6)


def test_a_grant_counts_from_its_own_start_and_says_when_it_runs_out(tmp_path):
    (tmp_path / "grants.yaml").write_text(
        "physics: {gpu_hours: 960, start: 2026-03-01, end: 2026-06-01}\nidle: {charge: 5}\n"
    )
    dump = write(tmp_path, [job(1, -24, 24 * 11, gpus=1)])
    options = ["--grants", tmp_path / "grants.yaml", "--since=2026-03-10", "--until=2026-03-11"]
    idle, physics = table("--sacct", dump, *options, "--out", tmp_path / "out")
    assert values(physics, {"gpu_hours": 24, "grant_used": 240, "grant_share": 0.25})
    assert (idle["jobs"], idle["grant_share"]) == (0, 0)
    written = report(tmp_path / "out" / "physics")
    assert "runs out on 2026-04-10" in " ".join(written["summary"])
    left = [row["grant_left"] for row in written["tables"]["burn_down"]]
    assert left == pytest.approx([960 - 24 * day for day in range(11)])


def test_days_after_the_end_of_a_dump_do_not_lower_the_rate(tmp_path):
    (tmp_path / "g").write_text("physics: {gpu_hours: 960, start: 2026-03-01, end: 2026-06-01}")
    dump = write(tmp_path, [job(1, 0, 1, gpus=1), job(2, 1, 239, gpus=1)])
    options = ["--grants", tmp_path / "g", "--until=2026-06-01", "--out", tmp_path / "out"]
    done = run("allocation", "--sacct", dump, *options)
    summary = " ".join(report(tmp_path / "out" / "physics")["summary"])
    assert "runs out on 2026-04-10" in summary
    assert all("dump ends on 2026-03-11" in text for text in (summary, done.stderr))
    assert "earlier use" not in summary


def test_a_job_that_waited_long_does_not_hide_that_a_dump_starts_after_the_grant(tmp_path):
    (tmp_path / "g").write_text("physics: {gpu_hours: 960, start: 2026-02-20}")
    dump = write(tmp_path, [job(1, gpus=1), job(2, 5, wait=24 * 14)])
    done = run("allocation", "--sacct", dump, "--grants", tmp_path / "g", "--out", tmp_path / "out")
    summary = " ".join(report(tmp_path / "out" / "physics")["summary"])
    assert all("before 2026-03-01, so earlier use" in text for text in (summary, done.stderr))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("physics: {gpu_hour: 5}", "Did you mean `gpu_hours`"),
        ("physics: {gpu_hours: 5, charge: 3}", "exactly one"),
        ("physics: {gpu_hours: 5, end: 2026-01-01}", "needs a `start`"),
        ("physics: {gpu_hours: 5, start: 1/2/26}", "is no date"),
        ("physics:", "exactly one"),
        ("physics: 5", "key: value"),
    ],
)
def test_a_mistake_in_the_grants_names_its_line(tmp_path, line, cause):
    (tmp_path / "grants.yaml").write_text(f"biology: {{charge: 1}}\n{line}\n")
    with pytest.raises(RankscopeError, match=f"grants.yaml:2: .*{cause}"):
        table("--sacct", write(tmp_path, [job(1)]), "--grants", tmp_path / "grants.yaml")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("last-month", "2025-12-01"),
        ("this-year", "2026-01-01"),
        ("now-30days", "2025-12-16T12:00"),
        ("2025-07", "2025-07-01"),
        (" 2025-07-03 14:00 ", "2025-07-03T14:00"),
    ],
)
def test_dates_as_a_cron_job_writes_them(typed, meant):
    now = datetime(2026, 1, 15, 12)
    assert dates.moment(typed, now) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--since=03/04/2026"], "--since: `03/04/2026` is no date"),
        (["--since=2026-03-02", "--until=2026-03-02"], "is empty"),
        (["--account=physic"], "Did you mean `physics`"),
        (["--extend=same-size"], "give summaries"),
    ],
)
def test_mistaken_options(tmp_path, options, cause):
    with pytest.raises(RankscopeError, match=cause):
        table("--sacct", write(tmp_path, [job(1)]), *options)


def test_a_period_that_no_dump_covers_has_unknown_hours(tmp_path):
    options = ["--since=2030-01", "--until=2030-02", "--out", tmp_path / "out"]
    assert table("--sacct", write(tmp_path, []), *options) == []
    (row,) = table("--sacct", write(tmp_path, [job(1)]), "--account=Physics", *options)
    assert (row["account"], row["jobs"], row["cpu_hours"]) == ("physics", 0, None)
    assert "No dump covers the time from 2030-01-01" in report(tmp_path / "out")["summary"][0]
