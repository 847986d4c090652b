"""sacct's output in the forms in which it arrives."""

import csv
import gzip
import io
import re
import tracemalloc
from collections import Counter
from datetime import datetime

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rankscope._pipeline.accounting import bulk, values
from rankscope._pipeline.accounting.dumps import read_dumps
from rankscope.errors import RankscopeError
from tests.centre.dumps import COLUMNS, cells, job, run, step, table, text, write

FIRST = job(7, 300, 26, nodes=2, cpus=8, gpus=4, wait=2, TotalCPU="4-08:00:00")
ROWS = [
    FIRST,
    step(FIRST, "batch", NTasks=1, MaxRSS="1024K", TotalCPU="00:00:00"),
    step(FIRST, "0", NTasks=4, MaxRSS="512M"),
    job(8, 400, 2, Account="biology", User="bo", State="CANCELLED by 0", JobName='a, "b"; c'),
]
EXPECTED = [("biology", 1, 8, 0, None, None), ("physics", 1, 208, 104, 0.5, 0.25)]


def essentials(*arguments):
    names = ("account", "jobs", "cpu_hours", "gpu_hours", "cpu_efficiency", "memory_efficiency")
    return [tuple(row[name] for name in names) for row in table(*arguments)]


def sheet(rows, delimiter=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, **options).writerows(rows)
    return out.getvalue()


def through_a_sheet(date, delimiter):
    """Dates are respelt, leading zeros go, and the step `7.0` becomes the number 7."""

    def respelt(cell):
        if re.fullmatch(r"\d{4}-.*T.*", cell):
            return datetime.fromisoformat(cell).strftime(date)
        return re.sub(r"^0(?=\d:)|\.0$", "", cell)

    return sheet([[*map(respelt, row), "", ""] for row in cells(ROWS)], delimiter)


def fixed_width(rows, widths):
    def line(row):
        pairs = zip(row, widths.values(), strict=True)
        return "".join(f"{c if len(c) <= w else c[: w - 1] + '+':>{w}} " for c, w in pairs) + "\n"

    header, *body = cells(rows, widths)
    return "".join(map(line, [header, ["-" * width for width in widths.values()], *body]))


FORMS = {
    "plain": text(ROWS),
    "trailing bar": text(ROWS, end="|"),
    "unit separator": text(ROWS, delimiter="\x1f"),
    "long delimiter": text(ROWS, delimiter="#|#"),
    "odd heading": text(ROWS, delimiter="\x1f").replace("ExitCode", "Exit->code"),
    "doubled delimiter": text(ROWS, delimiter="||"),
    "title that names a column": "Usage by Account/JobID\n" + text(ROWS),
    "reversed columns": text(ROWS, COLUMNS[::-1]),
    "lower case, bom, crlf": "\ufeff" + text(ROWS).replace("JobID", "jobid").replace("\n", "\r\n"),
    "utf-16": sheet(cells(ROWS), "\t").encode("utf-16"),
    "gzip": gzip.compress(text(ROWS).encode()),
    "title and blank lines": "Usage in March\n\n" + text(ROWS).replace("\n", "\n\n"),
    "given twice": text(ROWS) * 2,
    "all quoted": sheet(cells(ROWS), "|", quoting=csv.QUOTE_ALL),
    "american sheet": through_a_sheet("%m/%d/%Y %I:%M:%S %p", ","),
    "german sheet": "sep=;\n" + through_a_sheet("%d.%m.%Y %H:%M", ";"),
    "british sheet": through_a_sheet("%d/%m/%y %H:%M", "\t"),
    "months by name": through_a_sheet("%d-%b-%y %H:%M", ","),
    "one cell a line": sheet([[line] for line in text(ROWS).splitlines()], ";"),
    "split at commas": text(ROWS, end=",,,"),
    "fixed width": fixed_width(ROWS, dict.fromkeys(COLUMNS, 70)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_figures(tmp_path, form):
    content = FORMS[form]
    (tmp_path / "dump").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert essentials("--sacct", tmp_path / "dump", "--since=2026-03-13") == EXPECTED
    assert read_dumps([tmp_path / "dump"]).warnings == []


@pytest.mark.parametrize(
    "name", ["steps.psv", "allocations-epoch-0x1f.txt", "allocations-no-duplicates.psv"]
)
def test_real_dumps_agree_with_a_search_for_their_numbers(corpus, name):
    path = corpus / "sacct" / f"sacct-22.05-{name}"
    cpu_s, gpu_s = Counter(), Counter()
    # Only a job's row has a user and a partition, and nothing after them is free text.
    for found in re.finditer(r"\|root\|(\w+)\|main\|(.*)", path.read_text().replace("\x1f", "|")):
        rest = found[2].split("|")
        cpu_s[found[1]] += int(rest[14])
        gpu_s[found[1]] += int(rest[7]) * sum(map(int, re.findall(r"gres/gpu=(\d+)", rest[18])))
    rows = table("--sacct", path)
    assert {row["account"]: round(row["cpu_hours"] * 3600) for row in rows} == cpu_s
    assert {row["account"]: round(row["gpu_hours"] * 3600) for row in rows} == gpu_s
    assert gpu_s["physics"] > 300
    names = {row["job_id"]: row["name"] for row in table("--sacct", path, "--by=job")}
    assert (names["18"], names["43"]) == ("a|b c", "line1\nline2")


def test_jobs_that_never_started_use_nothing_though_they_list_gpus(corpus):
    biology, physics = table("--sacct", corpus / "sacct" / "sacct-22.05-never-started.psv")
    assert (biology["jobs"], biology["attempts"], biology["cpu_hours"]) == (4, 0, 0)
    assert (physics["jobs"], physics["attempts"]) == (1, 1)
    assert physics["gpu_hours"] == pytest.approx(3 / 3600)


AWKWARD = st.text(st.sampled_from("||\n\n=<>\"', ;7a"), max_size=30)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=4), st.sampled_from(["", "|"]))
def test_no_name_or_comment_shifts_a_column(tmp_path, texts, end):
    rows = [
        job(100 + at, hours=at + 1, JobName=name, Comment=comment, Account=f"a{at}")
        for at, (name, comment) in enumerate(texts)
    ]
    (tmp_path / "dump").write_text(text(rows, end=end))
    found = read_dumps([tmp_path / "dump"]).attempts
    assert found[["id", "name", "account", "cpu_s"]].to_numpy().tolist() == [
        [str(100 + at), name, f"a{at}", (at + 1) * 4 * 3600] for at, (name, _) in enumerate(texts)
    ]


def test_a_name_that_imitates_a_row_charges_nobody_else(tmp_path):
    forged = text([job(99, hours=500, Account="biology")]).splitlines()[1]
    dump = write(tmp_path, [job(1, JobName=f"x\n{forged}\n"), job(2)])
    assert [row[:3] for row in essentials("--sacct", dump)] == [("physics", 2, 8)]
    assert "can be split in several ways" in read_dumps([dump]).warnings[0]


def test_other_rows_tell_a_name_from_a_comment_where_no_type_does(tmp_path):
    rows = [job(1), job(2, JobName="a|b"), job(3, Comment="x|y")]
    dump = write(tmp_path, rows, ["JobID", "JobName", "User", "Account", "Comment"])
    found = read_dumps([dump])
    assert (list(found.attempts["name"]), found.warnings) == (["train", "a|b", "train"], [])


def test_rows_and_steps_survive_the_edges_of_blocks(tmp_path, monkeypatch):
    for lines in (1, 2, 3):
        monkeypatch.setattr("rankscope._pipeline.accounting.rows.BLOCK_LINES", lines)
        for form in ("plain", "german sheet"):
            (tmp_path / "dump").write_text(FORMS[form])
            assert essentials("--sacct", tmp_path / "dump") == EXPECTED


def test_a_dump_without_header_needs_its_columns_named(tmp_path):
    (tmp_path / "dump").write_text(text(ROWS).partition("\n")[2])
    with pytest.raises(RankscopeError, match="--columns JobID"):
        table("--sacct", tmp_path / "dump")
    assert essentials("--sacct", tmp_path / "dump", "--columns", ",".join(COLUMNS)) == EXPECTED


def test_the_default_layout_gives_a_partial_report_and_the_command(tmp_path):
    widths = {"JobID": 12, "JobName": 10, "Partition": 10, "Account": 10, "AllocCPUS": 10}
    rows = [*ROWS, job(9, JobName="a b\nc", Account="astrophysics", State="OUT_OF_MEMORY")]
    (tmp_path / "dump").write_text(fixed_width(rows, widths | {"State": 10, "ExitCode": 8}))
    assert essentials("--sacct", tmp_path / "dump") == [
        (account, 1, None, None, None, None) for account in ("astrophys+", "biology", "physics")
    ]
    warnings = run("allocation", "--sacct", tmp_path / "dump", "--out", tmp_path / "out").stderr
    assert "has cut some of account" in warnings
    for told in (warnings, (tmp_path / "out" / "physics" / "index.html").read_text()):
        assert "CPU hours (AllocCPUS, Elapsed)" in told
        assert "sacct --allusers --duplicates" in told


def test_a_cut_list_of_resources_gives_no_gpu_hours_rather_than_too_few(tmp_path):
    widths = dict.fromkeys(["JobID", "Account", "Elapsed", "AllocCPUS"], 12) | {"AllocTRES": 32}
    (tmp_path / "dump").write_text(fixed_width([job(1, gpus=4), job(2), job(3), job(4)], widths))
    assert essentials("--sacct", tmp_path / "dump")[0][:4] == ("physics", 4, 16, None)


@pytest.mark.parametrize(
    ("columns", "cpu_hours"),
    [
        (["Elapsed", "AllocCPUS"], 208),
        (["Start", "End", "AllocTRES"], 208),
        (["CPUTimeRAW"], 208),
        (["Elapsed"], None),
    ],
)
def test_a_handful_of_columns_give_what_they_can(tmp_path, columns, cpu_hours):
    dump = write(tmp_path, [FIRST | {"CPUTimeRAW": "748,800"}], ["Account", *columns, "JobID"])
    assert table("--sacct", dump)[0]["cpu_hours"] == cpu_hours


@pytest.mark.parametrize(
    ("asked", "share"), [("1Gc", 0.25), ("2Gn", 0.5), ("16G", 0.125), ("0?", None)]
)
def test_memory_asked_for_each_cpu_or_node(tmp_path, asked, share):
    columns = [name for name in COLUMNS if name != "AllocTRES"]
    dump = write(tmp_path, [FIRST | {"ReqMem": asked}, *ROWS[1:3]], columns)
    assert table("--sacct", dump)[0]["memory_efficiency"] == share


@pytest.mark.parametrize(
    ("tres", "gpus"),
    [
        ("cpu=1,gres/gpu=4,gres/gpu:a100=4", 4),
        ("cpu=1,gres/gpu:a100=2,gres/gpu:h100=1", 3),
        ("cpu=1,gres/gpumem=80G,gres/gpuutil=100", 0),
    ],
)
def test_gpus_count_once(tres, gpus):
    assert values.allocated(tres).gpus == gpus


def by_column(parse, texts):
    return bulk.PARSERS[parse]("".join(f"{cell}\r" for cell in texts).encode())


SPELLINGS = {
    values.count: r"[0-9]{1,19}(\.0|K)?",
    values.size: r"[0-9]{1,19}(\.[0-9])?[KM]?",
    values.seconds: r"([0-9]{1,3}-)?([0-9]{2}:){1,2}[0-9]{2}(\.[0-9]{2,3})?",
    values.moment: r"[019][0-9]{9}|(1970|2026)-[01][0-9]-[0-3][0-9][T ][0-2][0-9](:[0-6][0-9]){2}",
    values.memory_used: r"(cpu=00:01,)?(vmem=7K,)?mem=[0-9]{1,9}[KM]?(,pages=0|,p|\+)?",
}


@pytest.mark.parametrize("parse", SPELLINGS, ids=lambda parse: parse.__name__)
@settings(derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_column_gives_what_its_values_give_one_by_one(zone, parse, data):
    zone("Australia/Lord_Howe")
    texts = data.draw(st.lists(st.from_regex(SPELLINGS[parse], fullmatch=True), max_size=9))
    for cell, found in zip(texts, by_column(parse, texts), strict=True):
        assert np.isnan(found) or found == parse(cell)


@pytest.mark.parametrize(
    ("parse", "cell", "number"),
    [
        (values.count, "0450", 450),
        (values.size, "3K", 3072),
        (values.seconds, "1-02:03:04", 93784),
        (values.seconds, "01:16.877", 76.877),
        (values.moment, "2001-09-09T01:46:41", 1_000_000_001),
        (values.moment, "1772323207", 1772323207),
        (values.memory_used, "cpu=00:00:01,energy=0,fs/disk=33,mem=2K,pages=0,vmem=9K", 2048),
    ],
)
def test_what_sacct_prints_is_parsed_by_the_column(parse, cell, number):
    found = by_column(parse, ["Unknown", cell, "\u65e5", cell])
    np.testing.assert_array_equal(found, [np.nan, number, np.nan, number])


def test_names_in_windows_1252_cost_only_their_own_letters(tmp_path):
    dump = text([job(1, JobName="caf\u00e9"), job(2)]).encode("cp1252")
    (tmp_path / "dump").write_bytes(dump)
    found = read_dumps([tmp_path / "dump"])
    assert (list(found.attempts["name"]), found.warnings) == (["caf\ufffd", "train"], [])


def test_an_account_retyped_in_capitals_is_the_same_account(tmp_path):
    dump = write(tmp_path, [job(1, Account="PHYSICS"), job(2), job(3)])
    assert [row[:3] for row in essentials("--sacct", dump)] == [("physics", 3, 12)]


def test_overlapping_dumps_count_the_latest_state_of_each_attempt(tmp_path):
    running = job(1, hours=1, State="RUNNING", End="Unknown")
    pending = job(2, hours=0, State="PENDING", Start="Unknown", End="Unknown")
    later = write(tmp_path, [job(1, hours=3), job(2, start=5, wait=5)], name="later")
    (row,) = table("--sacct", later, "--sacct", write(tmp_path, [running, pending]))
    assert (row["jobs"], row["attempts"], row["cpu_hours"]) == (2, 2, 16)


@pytest.mark.parametrize(
    "lacking", [["Submit"], ["Submit", "Start"], ["Submit", "Start", "End"], ["JobIDRaw"]]
)
@pytest.mark.parametrize("is_mutual", [False, True])
def test_overlapping_dumps_count_once_whatever_their_columns(tmp_path, lacking, is_mutual):
    few = [name for name in COLUMNS if name not in lacking]
    both = [job(1, 0, 2, State="REQUEUED"), job(1, 2, 2, State="REQUEUED")]
    both += [job("9_0", JobIDRaw=10), job("9_1", JobIDRaw=9)]
    earlier = write(tmp_path, [*both, job(2, 0, 1, State="RUNNING", End="Unknown"), job(3)], few)
    rows = [*both, job(1, 4, 3), job(2, 0, 5)]
    later = write(tmp_path, rows, few if is_mutual else COLUMNS, "later")
    for first, second in ((earlier, later), (later, earlier)):
        (row,) = table("--sacct", first, "--sacct", second)
        assert (row["jobs"], row["attempts"], row["node_hours"]) == (5, 7, 2 + 2 + 3 + 2 + 5 + 1)


def test_a_dump_and_its_copy_with_times_cut_to_the_minute_count_once(tmp_path):
    exact = job(1, 0.01, 2)
    rough = exact | {name: exact[name][:16] for name in ("Submit", "Start", "End")}
    dumps = write(tmp_path, [exact]), write(tmp_path, [rough], name="sheet")
    assert table("--sacct", dumps[0], "--sacct", dumps[1])[0]["node_hours"] == 2


def test_quick_attempts_in_two_dumps_stay_two(tmp_path):
    first, second = (job(1, at / 3600, 9 / 3600, State="REQUEUED") for at in (1, 11))
    dumps = write(tmp_path, [first]), write(tmp_path, [second], name="next")
    assert table("--sacct", dumps[0], "--sacct", dumps[1])[0]["attempts"] == 2


def test_a_job_that_scrontab_repeats_is_not_paired_with_all_its_attempts(tmp_path):
    rows = [job(1, at / 4, 0.125, State="REQUEUED") for at in range(1000)]
    dumps = write(tmp_path, rows[:600]), write(tmp_path, rows[400:], name="next")
    tracemalloc.start()
    try:
        attempts, (_, peak_bytes) = read_dumps(dumps).attempts, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(attempts) == 1000
    assert peak_bytes < 30e6


def test_gpus_that_only_allocgres_lists_are_counted(tmp_path):
    rows = [job(1, hours=2, AllocGRES="gpu:4"), job(2, gpus=1, AllocGRES="gpu:1"), job(3)]
    assert table("--sacct", write(tmp_path, rows, [*COLUMNS, "AllocGRES"]))[0]["gpu_hours"] == 9


def test_names_of_any_length_are_kept_whole(tmp_path):
    for length in (1, 255, 256, 5000):
        names = ["a" * length, "", "b"]
        dump = write(tmp_path, [job(at, JobName=name) for at, name in enumerate(names)])
        assert list(read_dumps([dump]).attempts["name"]) == names


def test_a_job_that_is_named_like_a_header_is_a_job(tmp_path):
    dump = write(tmp_path, [job(1), job(2, JobName="JobID|State|User")])
    assert [row["name"] for row in table("--sacct", dump, "--by=job")][1] == "JobID|State|User"


@pytest.mark.parametrize("length", ["49710-06:28:15", "999999999-00:00:00"])
def test_a_job_of_over_a_century_is_left_out_and_every_page_says_so(tmp_path, length):
    rows = [job(1), job(2), job(3, Elapsed=length, State="RUNNING", End="Unknown")]
    (row,) = table("--sacct", write(tmp_path, rows), "--out", tmp_path / "out")
    assert row["cpu_hours"] == 8
    for page in ("index.html", "physics/index.html"):
        assert "may be too low" in (tmp_path / "out" / page).read_text()


def test_the_first_day_of_1970_is_no_time(tmp_path):
    rows = [job(1, wait=2), job(2, Submit="1970-01-01T01:00:00")]
    assert table("--sacct", write(tmp_path, rows))[0]["p90_wait_hours"] == 2


@pytest.mark.parametrize("kept", [20, -30, -6])
def test_a_dump_that_is_cut_short_keeps_its_whole_rows_and_says_so(tmp_path, kept):
    whole, last = text([job(1), job(2), job(3)]), text([job(4)]).splitlines()[1]
    (tmp_path / "dump").write_text(whole + last[:kept])
    found = read_dumps([tmp_path / "dump"])
    assert list(found.attempts["id"]) == ["1", "2", "3"]
    assert "1 line left out" in found.warnings[0]
    assert "line 5" in found.warnings[0]


def test_a_sheets_row_of_totals_is_no_part_of_the_last_jobs_comment(tmp_path):
    total = ["Total", *[""] * 12, "5", "3", "20", *[""] * 5]
    columns = [*COLUMNS[:-1], "TRESUsageInTot", "AdminComment"]
    (tmp_path / "dump").write_text(sheet([*cells([job(1, gpus=2)], columns), [*total, ""]]))
    found = read_dumps([tmp_path / "dump"])
    assert (list(found.attempts["gpus"]), "line 3" in found.warnings[0]) == ([2], True)


def test_dates_that_leave_day_and_month_open_are_not_guessed(tmp_path):
    times = dict.fromkeys(("Submit", "Start", "End"), "03/04/2026 10:00")
    done = run("allocation", "--sacct", write(tmp_path, [job(1, **times)]), "--since=2026-04-01")
    assert "line 2: start `03/04/2026 10:00` is no time, or leaves day and month" in done.stderr
    assert "every job of the dump counts" in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"---\njobs: []\n", "YAML"),
        (b"PK\x03\x04\x14\x00", "Save the sheet as CSV"),
        (bytes(range(256)) * 9, "no header"),
        (b"x" * (2 << 20), "longer than the limit"),
        (gzip.compress(text(ROWS * 50).encode())[:-40], "cut short or corrupt"),
        (b"JobID|Account|State\nnot|a|row\n", "line 2 does not fit"),
        (text(ROWS).encode() + text(ROWS, COLUMNS[::-1]).encode(), "other columns"),
        (b"JobID,Elapsed\n7,1:00:00\n7.batch,1:00:00\n7,1:00:00\n", "line 4: `7` may be a step"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_dumps_are_refused_with_their_cause(tmp_path, content, cause):
    (tmp_path / "dump").write_bytes(content)
    with pytest.raises(RankscopeError, match=f"dump: .*{cause}"):
        read_dumps([tmp_path / "dump"])


def test_a_dump_can_come_through_a_pipe(cli):
    done = cli("allocation", "--sacct=-", "--format=csv", input=text(ROWS))
    assert [row["cpu_hours"] for row in csv.DictReader(io.StringIO(done.stdout))] == [
        "8.0",
        "208.0",
    ]
