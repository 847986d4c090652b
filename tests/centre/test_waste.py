"""The hours that could be won back, with their causes and owners, against sums made by hand."""

import csv
import math
import re

import pytest

from tests.centre.dumps import COLUMNS, job, report, run, shared, size, step, table, write
from tests.centre.month import ALL_COLUMNS, USERS, jobstats, month

INPUT = ("input_pipeline", "slow_input", 0.25)


def waste(dump, *options):
    rows = table(*options, "--sacct", dump, "--by=cause")
    return {(row["cause"], row["unit"]): pytest.approx(row["hours"]) for row in rows}


def uses(tmp_path, rows, columns=ALL_COLUMNS):
    found = table("--sacct", write(tmp_path, rows, columns), "--by=job")
    return [row["gpu_utilisation"] for row in found]


def peak(of, percent, name=0, column="TRESUsageInTot", **more):
    return step(of, name, **{column: f"cpu=00:01:00,gres/gpuutil={percent},mem=1G"}, **more)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder, (rows, hours, jobs) = tmp_path_factory.mktemp("month"), month(seed=3)
    run("allocation", "--sacct", write(folder, rows, ALL_COLUMNS), "--out", folder / "out")
    return folder / "out", hours, jobs


def test_a_month_gives_the_planted_hours_and_no_others(planted):
    out, hours, _ = planted
    found = {(row["cause"], row["account"]): row["hours"] for row in report(out)["tables"]["waste"]}
    assert found == pytest.approx({(c, a): hours[c][a] for c in hours for a in hours[c]})


def test_the_index_names_the_top_three_and_two_clicks_reach_their_jobs(planted, browser):
    out, hours, jobs = planted
    page = browser.new_context(offline=True).new_page()
    page.goto((out / "index.html").as_uri())
    told = re.findall(r"is ([\w -]+), with \D*([\d,]+) GPU", page.inner_text("#answers"))
    top = {"timed_out": "time-outs", "idle_gpus": "idle GPUs", "failed": "failed jobs"}
    assert told == [(noun, f"{hours[cause].total():,.0f}") for cause, noun in top.items()]
    ranked = page.locator("#waste tbody td:first-child").all_inner_texts()
    assert ranked == ["physics", "vision", "biology", "language"]
    groups = page.locator("#waste .groups td").all_inner_texts()
    assert groups == ["", "Lost for certain", "Estimated", "May have checkpointed"]
    assert page.locator("thead .bar").all_inner_texts() == ["GPU-hours"]
    for cause in top:
        ((_, most),) = hours[cause].most_common(1)
        page.locator("#waste").get_by_role("link", name=f"{most:,.0f}", exact=True).click()
        page.wait_for_url(f"**#{cause.replace('_', '-')}")
        ids = page.locator(":target table").nth(1).locator("tbody td:first-child").all_inner_texts()
        lost = [jobs[cause][id] for id in ids]
        assert (len(lost), lost) == (15, sorted(lost, reverse=True))
        assert ids[0] in page.inner_text(":target pre")
        page.go_back()


def test_no_page_names_another_accounts_users_and_the_index_names_none(planted):
    out, _, _ = planted
    for account in ["", *USERS]:
        told = "".join(path.read_text() for path in (out / account).iterdir() if path.is_file())
        named = {user for own in USERS.values() for user in own if re.search(rf"\b{user}\b", told)}
        assert named == set(USERS.get(account, ()))


def test_a_message_holds_only_its_readers_hours_and_worst_jobs(tmp_path):
    rows = [job(id, hours=id - 10, gpus=2, State="FAILED") for id in (11, 14, 12, 13)]
    rows += [job(77, hours=9, gpus=2, State="FAILED", User="bo")]
    run("allocation", "--sacct", write(tmp_path, rows), "--out", tmp_path / "out")
    with (tmp_path / "out" / "physics" / "waste_users.csv").open(newline="") as file:
        ada, bo = (row["message"] for row in csv.DictReader(file))
    assert ada.startswith("Hello ada,")
    assert "4 of your jobs ended with an error, after using 20 GPU-hours" in ada
    assert "The largest are 14, 13 and 12." in ada
    assert "after using 18 GPU-hours. It is job 77." in bo


def test_no_hour_has_two_causes_and_each_job_counts_in_its_own_unit(tmp_path):
    idle = {"gpus": 4, "hours": 10, "AdminComment": jobstats(40, 0, 0, 0)}
    rows = [job(1, **idle), job(2, State="TIMEOUT", **idle), job(3, State="NODE_FAIL", **idle)]
    rows += [job(4, hours=10, TotalCPU="10:00:00"), job(5, hours=10, TotalCPU="1-00:00:00")]
    rows += [job(6, gpus=1, TotalCPU="00:01:00"), job(7, hours=0.05, TotalCPU="00:00:01")]
    rows += [job(8, hours=2, State="OUT_OF_MEMORY"), job(9, State="CANCELLED by 5")]
    for id in (1, 2):
        shared(tmp_path / "in" / f"{id}.json", size(id, [INPUT], wall_s=36_000))
    assert waste(write(tmp_path, rows, ALL_COLUMNS), tmp_path / "in") == {
        ("timed_out", "gpu_hours"): 40,
        ("node_failure", "gpu_hours"): 40,
        ("idle_gpus", "gpu_hours"): 36 - 10,
        ("findings", "gpu_hours"): 10,
        ("idle_cores", "cpu_hours"): 30,
        ("out_of_memory", "cpu_hours"): 8,
    }


def test_a_finding_that_its_trials_refuted_is_no_waste_and_one_that_stands_is_extended(tmp_path):
    found = [("fusion", "unfused_chains", 0.5), INPUT]
    tried = [("fusion", "compile", "worse", 0.8, "unfused_chains")]
    shared(tmp_path / "in" / "a.json", size(1, found, trials=tried))
    dump = write(tmp_path, [job(1, gpus=4), job(2, hours=10, gpus=4)])
    assert waste(dump, tmp_path / "in") == {("findings", "gpu_hours"): 1}
    assert waste(dump, tmp_path / "in", "--extend=same-size") == {("findings", "gpu_hours"): 11}


def test_a_site_says_what_is_idle(tmp_path):
    (tmp_path / "site.yaml").write_text("idle_below: 80%\n")
    dump = write(tmp_path, [job(1, TotalCPU="03:00:00")])
    assert waste(dump) == {}
    assert waste(dump, "--site", tmp_path / "site.yaml") == {("idle_cores", "cpu_hours"): 1}


def test_slurms_peaks_count_for_as_long_as_their_steps_ran(tmp_path):
    one, two, three = (job(id, hours=4, gpus=4) for id in (1, 2, 3))
    rows = [one, peak(one, 0, "batch"), peak(one, 300)]
    rows += [two, peak(two, 400, Elapsed="01:00:00"), peak(two, 100, 1, Elapsed="02:00:00")]
    rows += [three, peak(three, 0, "batch")]
    assert uses(tmp_path, rows) == [0.75, (4 + 2) / 16, 0]


@pytest.mark.parametrize("column", ["TRESUsageInAve", "TRESUsageInMax"])
def test_a_peak_of_one_task_counts_for_each(tmp_path, column):
    one, two = job(1, gpus=4), job(2, gpus=4)
    rows = [one, peak(one, 80, column=column, NTasks=2), two, peak(two, 80, column=column)]
    assert uses(tmp_path, rows, [*COLUMNS, column]) == [0.4, None]


def test_gpus_that_slurm_cannot_read_are_not_called_idle(tmp_path):
    unread = [job(id, gpus=1, Partition="amd", User=f"u{id}") for id in (1, 2, 3)]
    sliced = job(4, AllocTRES="cpu=4,gres/gpu:a100_1g.10gb=1,gres/gpu=1,node=1")
    rows = [row for one in [*unread, sliced] for row in (one, peak(one, 0))]
    assert uses(tmp_path, rows[:2]) == [None]
    busy, unseen = job(5, gpus=1), job(6, gpus=1)
    rows += [busy, peak(busy, 90), unseen, peak(unseen, 0, "batch"), step(unseen, 0)]
    assert uses(tmp_path, rows) == [None] * 4 + [0.9, None]


def test_jobstats_mean_comes_before_slurms_peak_and_the_page_says_what_each_is(tmp_path):
    one, two = job(1, gpus=2, AdminComment=jobstats(50, 10, cpu_s=7200)), job(2, hours=3, gpus=2)
    rows = [one, peak(one, 200, AdminComment=""), two, peak(two, 140)]
    comments = ["JS1:Short", "JS1:None", jobstats(9)[:30], jobstats(250), jobstats(math.nan), "ok"]
    rows += [job(3 + at, gpus=1, AdminComment=text) for at, text in enumerate(comments)]
    dump = write(tmp_path, rows, ALL_COLUMNS)
    found = table("--sacct", dump, "--by=job", "--out", tmp_path / "out")
    assert [(row["gpu_utilisation"], row["gpu_utilisation_source"]) for row in found] == [
        (0.3, "jobstats"),
        (pytest.approx(0.7), "gres/gpuutil"),
        *[(None, None)] * 6,
    ]
    assert found[0]["cpu_efficiency"] == 0.5
    assert table("--sacct", dump)[0]["gpu_utilisation"] == pytest.approx(0.6)
    page = (tmp_path / "out" / "physics" / "index.html").read_text()
    assert all(text in page for text in ("known for 57%", "as a mean", "highest sample"))


def test_one_job_of_another_kind_does_not_choose_the_unit(tmp_path):
    rows = [job(1, hours=10, gpus=4), job(2, cpus=64)]
    rows += [job(id, hours=50, cpus=64, Account="biology") for id in (3, 4)]
    rows += [job(5, gpus=1, Account="biology")]
    shared(tmp_path / "in" / "gpu.json", size(1, [INPUT], wall_s=36_000))
    shared(tmp_path / "in" / "cpu.json", size(2, [("garbage_collection", None, 0.9)]))
    shared(tmp_path / "in" / "large.json", size(3, [], wall_s=180_000))
    found = table(tmp_path / "in", "--sacct", write(tmp_path, rows), "--out", tmp_path / "out")
    assert found[0]["profiled_share"] == pytest.approx(3200 / 6404)
    physics = report(tmp_path / "out" / "physics")
    assert "is waiting for input: 10 GPU-hours" in " ".join(physics["summary"])
    page = (tmp_path / "out" / "physics" / "index.html").read_text()
    assert "57.6 CPU-hours in profiled jobs" in page


def messages(tmp_path, rows, columns=ALL_COLUMNS, account="physics", sources=()):
    run(
        "allocation", *sources, "--sacct", write(tmp_path, rows, columns), "--out", tmp_path / "out"
    )
    return [row["message"] for row in report(tmp_path / "out" / account)["tables"]["waste_users"]]


def test_busy_cores_are_not_called_idle(tmp_path):
    killed = job(1, hours=10, State="CANCELLED by 5", TotalCPU="00:00.020")
    rows = [killed, step(killed, "batch", State="CANCELLED", TRESUsageInTot="cpu=1-15:00:00")]
    rows += [job(2, cpus=256, TotalCPU="5-07:00:00"), job(3, cpus=10, TotalCPU="04:00:00")]
    assert waste(write(tmp_path, rows, ALL_COLUMNS)) == {("idle_cores", "cpu_hours"): 6}


def test_a_slurm_that_reads_one_gpu_of_a_node_gives_no_use_of_several(tmp_path):
    jobs = [job(id, nodes=id, gpus=4 * id, User=f"u{id}") for id in (1, 2, 3)]
    rows = [row for one in jobs for row in (one, peak(one, 96 * one["NNodes"]))]
    single, busy = job(4, gpus=1), job(5, gpus=4)
    rows += [single, peak(single, 30)]
    assert uses(tmp_path, rows) == [None, None, None, pytest.approx(0.3)]
    assert uses(tmp_path, [*rows, busy, peak(busy, 380)]) == pytest.approx([0.24] * 3 + [0.3, 0.95])


def test_the_attempts_of_a_requeued_job_rank_together(tmp_path):
    rows = [job(4, start=4 * nth, hours=3, gpus=2, State="REQUEUED") for nth in range(4)]
    rows += [job(id, hours=id, gpus=2, State="PREEMPTED") for id in (5, 6, 7)]
    (told,) = messages(tmp_path, rows)
    assert "60 GPU-hours. The largest are 4, 7 and 6. If you go on from checkpoints" in told


def test_a_session_that_idled_until_its_limit_is_not_told_to_ignore_that(tmp_path):
    idle = job(1, hours=20, gpus=1, State="TIMEOUT", AdminComment=jobstats(5))
    (told,) = messages(tmp_path, [idle])
    assert ("idle for about 19 of those hours" in told, "ignore" in told) == (True, False)


def test_a_message_from_a_dump_without_ids_or_accounts_names_what_its_reader_knows(tmp_path):
    columns = [name for name in COLUMNS if name not in ("JobID", "JobIDRaw", "Account")]
    (told,) = messages(tmp_path, [job(1, State="FAILED")], columns, "unknown")
    assert "We looked at the jobs on 2026-03-01, and" in told
    assert "It is job train (ended 2026-03-01 01:00)." in told


def test_a_message_on_a_finding_holds_the_line_to_which_its_advice_points(tmp_path):
    summary = shared(tmp_path / "in" / "a.json", size(1, [("network_fallback",) * 2 + (0.5,)]))
    (told,) = messages(tmp_path, [job(1, gpus=4)], sources=[summary])
    assert re.search(r"variable below.*\n\n    export NCCL_DEBUG=INFO", told)


def test_the_guide_lists_a_cause_once_with_its_hours_in_each_unit(tmp_path):
    dump = write(tmp_path, [job(1, gpus=4, State="FAILED"), job(2, cpus=8, State="FAILED")])
    run(
        "guidelines", shared(tmp_path / "a.json", size(1)), "--sacct", dump, "--out", tmp_path / "g"
    )
    (row,) = re.findall(r"\| \[Try a job small.*", (tmp_path / "g" / "guidelines.md").read_text())
    assert "4 GPU-hours lost for certain; 8 CPU-hours lost for certain" in row
