"""Where a grant stands, and the months that no dump covers."""

from datetime import datetime

import pytest

from rankscope._pipeline.accounting.grants import read_grants
from rankscope.errors import RankscopeError
from tests.centre.dumps import job, report, run, table, write

JANUARY, FEBRUARY = -59 * 24, -28 * 24


def daily(first, days, id=1):
    """One GPU, held day and night by a job of an hour after another."""
    return [job(id + hour, first + hour, gpus=1) for hour in range(24 * days)]


@pytest.fixture
def granted(tmp_path):
    """Returns physics's row, its summary, and its tables."""

    def reported(grant, *dumps, options=()):
        (tmp_path / "grants").write_text(f"physics: {{{grant}}}")
        given = [f"--sacct={write(tmp_path, rows, name=str(at))}" for at, rows in enumerate(dumps)]
        (row,) = table(*given, "--grants", tmp_path / "grants", "--out", tmp_path / "out", *options)
        written = report(tmp_path / "out" / "physics")
        return row, " ".join(written["summary"]), written["tables"]

    return reported


def test_a_month_between_two_dumps_is_unknown_and_does_not_lower_the_rate(granted, tmp_path):
    grant = "gpu_hours: 2412, start: 2026-01-01, end: 2026-12-31"
    row, summary, tables = granted(grant, daily(JANUARY, 31), daily(0, 31, id=1000))
    assert (row["grant_used"], row["grant_runs_out"]) == (62 * 24, "2026-04-11")
    assert row["grant_unknown_days"] == pytest.approx(28, abs=0.1)
    assert "at least 1,488" in summary
    assert "No dump covers the time from 2026-02-01 to 2026-02-28" in summary
    used = {day["time"][:10]: day["gpu_hours"] for day in tables["burn_down"]}
    assert (used["2026-01-31"], used["2026-02-14"]) == (pytest.approx(720), None)
    assert "2026-04-11" in " ".join(report(tmp_path / "out")["summary"])


def test_months_before_the_dump_count_at_its_rate_in_the_outlook(granted):
    row, summary, _ = granted("gpu_hours: 1212, start: 2026-01-01", daily(0, 10))
    assert (row["grant_used"], row["grant_status"]) == (240, "active")
    assert "has probably run out, around 2026-02-20" in summary


def test_a_few_hours_give_no_outlook(granted):
    row, summary, _ = granted("gpu_hours: 99, start: 2026-01-01", daily(0, 1)[:3])
    assert (row["grant_runs_out"], "run out" in summary) == (None, False)


def test_quiet_weeks_within_a_dump_or_between_sparse_ones_are_zero(granted):
    grant = "gpu_hours: 2400, start: 2026-01-01"
    assert granted(grant, daily(JANUARY, 3) + daily(0, 3, id=1000))[0]["grant_unknown_days"] == 0
    months = [[job(id, first + 240, gpus=1)] for id, first in enumerate((JANUARY, FEBRUARY, 0))]
    assert granted(grant, *months)[0]["grant_unknown_days"] == 0


def test_a_month_in_which_all_accounts_of_one_file_are_silent_is_unknown(granted):
    rows = daily(JANUARY, 31) + daily(0, 31, id=1000)
    rows += [job(5000 + at, Account=name) for at, name in enumerate(("biology", "vision"))]
    row, summary, _ = granted(
        "gpu_hours: 2412, start: 2026-01-01", rows, options=["--account=physics"]
    )
    assert row["grant_runs_out"] == "2026-04-11"
    assert "No dump covers the time from 2026-02-01 to 2026-02-28" in summary


def test_whole_months_of_one_account_that_were_joined_in_one_file_have_a_gap(granted):
    grant = "gpu_hours: 2412, start: 2026-01-01"
    row, _, _ = granted(grant, daily(JANUARY, 31) + daily(0, 31, id=1000))
    assert row["grant_unknown_days"] == pytest.approx(28, abs=0.1)


def test_a_job_that_ends_long_after_the_dump_does_not_lower_the_rate(granted):
    rows = [*daily(0, 31), job(5000, 24 * 30, 24 * 14)]
    assert granted("gpu_hours: 1212, start: 2026-03-01", rows)[0]["grant_runs_out"] == "2026-04-20"


@pytest.mark.parametrize(
    ("grant", "status", "told"),
    [
        ("gpu_hours: 99, start: 2025-01-01, end: 2025-12-31", "expired", "expired on 2025-12-31"),
        ("gpu_hours: 99, start: 2026-03-01, end: 2026-03-03", "expired", "48 (48%) were used"),
        ("gpu_hours: 60, start: 2026-03-01", "ran_out", "ran out on 2026-03-03"),
        ("gpu_hours: 492", "active", "runs out on 2026-03-21"),
        ("gpu_hours: 1488, start: Mar 2026, end: Mar 2026", "active", "03-31, with 50% used"),
        ("gpu_hours: 99, start: 2026-07-01", "not_started", "starts on 2026-07-01"),
    ],
)
def test_a_grant_says_where_it_stands(granted, grant, status, told):
    row, summary, _ = granted(grant, [job(1, 0, 1, gpus=1), job(2, 1, 239, gpus=1)])
    assert (row["grant_status"], told in summary) == (status, True), summary


def test_a_misspelt_account_is_refused_and_one_without_jobs_is_not(tmp_path):
    dump = write(tmp_path, [job(1), job(2, Account="proj101")])

    def warnings(line, *options):
        (tmp_path / "g").write_text(f"biology: {{charge: 1}}\n{line}")
        return run("allocation", "--sacct", dump, "--grants", tmp_path / "g", *options).stderr

    with pytest.raises(RankscopeError, match=r"g:2: phyiscs: .* Did you mean `physics`"):
        warnings("phyiscs: {charge: 1}")
    with pytest.raises(RankscopeError, match=r"g:2: the accounting knows no such account. Check"):
        warnings("phyiscs: {charge: 1}", "--anonymize")
    assert "g:2: proj102: the accounting has no job" in warnings("proj102: {charge: 1}")
    assert "g:2" not in warnings("physics-b: {charge: 1, unused: true}")


@pytest.mark.parametrize(
    "typed",
    [
        *("3 April 2026", "3rd of April, 2026", "April 3, 2026", "Fri 3 Apr 26", "03-Apr-2026"),
        *("2026/04/03", "2026-4-3", "03.04.2026", "3.4.26", "20260403"),
        *("03/04/2026\n  end: 30/06/2026", "4/3/26\n  end: 6/30/26"),
    ],
)
def test_dates_as_people_spell_them(tmp_path, typed):
    (tmp_path / "g").write_text(f"physics:\n  gpu_hours: 50,000\n  start: {typed}\n")
    grant = read_grants(tmp_path / "g").grants["physics"]
    assert (grant.amount, grant.start) == (50_000, datetime(2026, 4, 3).timestamp())


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("gpu_hours: 5, start: 03/04/2026", "Write 2026-03-04 or 2026-04-03"),
        ("gpu_hours: 50,000", "a comma ends a value"),
        ("gpu_hours: 50.000", "Write 50000 or 50"),
        ("gpu_hours: 5, start: 31 Feb 2026", "is no date"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, entry, cause):
    (tmp_path / "g").write_text(f"physics: {{{entry}}}")
    with pytest.raises(RankscopeError, match=f"g:1: .*{cause}"):
        read_grants(tmp_path / "g")
