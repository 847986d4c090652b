"""`rankscope verify` on this machine."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

import rankscope
from rankscope._cli.main import app
from rankscope._pipeline.campaign import diagnosis
from rankscope.errors import RankscopeError
from tests.campaign.project import AWKWARD, USER_SCRIPTS, Project, until
from tests.first_screen import misquoted
from tests.hangs.test_verdict import left
from tests.trials.campaigns import run_clockwork, starts, status, trials, verify

pytestmark = pytest.mark.slow

RUN = "batch=4-r1-none-0"
SECRET = "hunter2-hunter2"
LOADER_BOUND = Path(__file__).parents[2] / "benchmarks" / "loader_bound.py"
MOST = {"most_workers": 2}


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    return run_clockwork(Project.at(tmp_path_factory.mktemp("project") / AWKWARD))


@pytest.fixture
def project(untouched, tmp_path):
    """A copy of the campaign, which runs its command in the copy."""
    copy = Project(shutil.copytree(untouched.folder, tmp_path / AWKWARD))
    plan = json.loads((copy.out / "campaign.json").read_text()) | {"workdir": str(copy.folder)}
    (copy.out / "campaign.json").write_text(json.dumps(plan))
    return copy


@pytest.fixture(scope="module")
def verified(tmp_path_factory):
    project = run_clockwork(Project.at(tmp_path_factory.mktemp("verified") / AWKWARD))
    flags = ["LESS=20", "LESS=50", f"TEXT={AWKWARD}", "OVERRIDDEN=1", f"BAD_TOKEN={SECRET}"]
    done = verify(project, "--try=batch=8", *(f"--env={flag}" for flag in flags), status=1)
    return project, done, trials(project)


def test_each_trial_gets_its_speedup_and_verdict(verified):
    *_, rows = verified
    found = {name: (row["verdict"], row["measured_speedup"]) for name, row in rows.items()}
    assert found == {
        "batch=8": ("confirmed", pytest.approx((8 / 140) / (4 / 100))),
        "LESS=20": ("confirmed", pytest.approx(100 / 80)),
        "LESS=50": ("confirmed", pytest.approx(100 / 50)),
        "TEXT=value1": ("no_effect", pytest.approx(1)),
        "OVERRIDDEN=1": ("untested", None),
        "BAD_TOKEN=value1": ("failed", None),
        "LESS=50 + batch=8": ("confirmed", pytest.approx((8 / 90) / (4 / 100))),
    }
    assert (rows["batch=8"]["changes_numerics"], rows["batch=8"]["repeats"]) == (True, 3)
    assert {row["run"] for row in rows.values()} == {RUN}


def test_rounds_alternate_and_leave_out_what_was_given_up(verified):
    first, second = [100, 140, 80, 50, 100, 100, 100], [100, 50, 80, 140, 100]
    third, together = second[::-1], [100, 90, 90, 100, 100, 90]
    assert [start["step_ms"] for start in starts(verified[0])] == first + second + third + together


def test_the_user_gets_the_lines_to_keep_and_the_report(verified):
    project, done, rows = verified
    page = project.out / "report" / "index.html"
    assert [name for name, row in rows.items() if row["keep"]] == ["LESS=50 + batch=8"]
    assert done.stdout.splitlines()[-3:] == ["    export LESS=50", "    {batch} = 8", str(page)]
    assert "2.22 times as fast" in done.stdout
    assert "2.22 times as fast" in page.read_text()
    assert done.stderr.index("Up to 27 runs") < done.stderr.index("round 1 of 3")


def test_the_first_screen_quotes_the_table_of_trials(browser, verified):
    assert misquoted(browser, verified[0].out / "report") == []


def test_typed_text_stays_text_and_a_secret_is_never_shown(verified):
    project, done, rows = verified
    assert {start["TEXT"] for start in starts(project)} == {None, AWKWARD}
    assert "(ValueError)" in rows["BAD_TOKEN=value1"]["note"]
    assert "ValueError: cannot log in with <BAD_TOKEN>" in done.stderr
    page = (project.out / "report" / "index.html").read_text()
    assert SECRET not in done.stdout + done.stderr + page
    assert "BAD_TOKEN=value1" in page


def test_each_run_has_a_folder_of_its_own_and_none_joins_the_campaign(verified):
    project = verified[0]
    folders = [start["words"][1] for start in starts(project)]
    assert len(set(folders)) == 23
    assert all(folder.startswith(str(project.out / "verify" / "1")) for folder in folders)
    assert list(rankscope.open(project.out).table("runs")["run"]) == [RUN] == list(status(project))


def test_a_merged_store_has_the_trials(verified, tmp_path):
    project, _, rows = verified
    project.cli("merge", "out", "--out", tmp_path / "alone.h5")
    assert list(rankscope.open(tmp_path / "alone.h5").table("trials")["trial"]) == list(rows)


def test_a_dry_run_shows_the_cost_and_starts_nothing(project):
    printed = verify(project, "--dry-run", "--env=LESS=50", "--budget=0.5", "--repeats=2").stdout
    assert "fewer than 3 rounds give a speed-up, but no verdict" in printed
    assert "export LESS=50" in printed
    assert "Up to 4 runs on this machine" in printed
    assert "at most 0.5 node-hours" in printed
    assert not starts(project)
    assert not (project.out / "verify").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--try", "bach=8"], "Did you mean `batch`?"),
        (["--try", "batch"], "is not NAME=VALUE"),
        (["--env", "A B=1"], "cannot name a variable"),
        (["--env", "A=1\nrm x"], "on one line"),
        (["--env", "WORLD_SIZE=2"], "sets WORLD_SIZE itself"),
        (["--repeats", "1"], "from 2 to 100"),
        (["--budget", "lots"], "--budget"),
        (["--budget", "0.001", "--env", "A=1"], "Not even one trial fits"),
        (["--run", "r9"], "not a completed run"),
        (["--only", "wokers"], "is no trial, rule or cause"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(untouched, words, message):
    with pytest.raises(RankscopeError) as error:
        app(["verify", str(untouched.out), *words], standalone_mode=False)
    assert message in str(error.value)
    assert not (untouched.out / "verify").exists()


def test_traces_alone_cannot_be_verified(untouched):
    done = untouched.cli("verify", untouched.out / "runs" / RUN / "ranks", status=2)
    assert "not a folder made by `rankscope run`" in done.stderr


def test_a_script_that_no_longer_works_gives_no_speedup(project):
    (project.folder / "broken").touch()
    assert "The unchanged script did not work" in verify(project, "--env=LESS=50", status=1).stderr
    (row,) = rankscope.open(project.out).table("trials").itertuples()
    assert (row.verdict, row.repeats, len(starts(project))) == ("untested", 0, 1)


def test_detached_trials_show_in_status_bar_a_second_and_can_be_cancelled(project):
    verify(project, "--detach", "--env=WAIT=1")
    until((project.folder / "waiting").exists)
    assert status(project)["verify/1"]["state"] == "running"
    assert "under way" in verify(project, "--env=LESS=50", status=2).stderr
    project.cli("cancel", "out")
    assert status(project)["verify/1"]["state"] == "cancelled"
    assert len(starts(project)) == 2


def test_ctrl_c_stops_the_trials(project):
    with project.running("verify", "out", "--env=WAIT=1") as process:
        until((project.folder / "waiting").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    assert status(project)["verify/1"]["state"] == "cancelled"


def test_damaged_results_cost_only_themselves(project):
    (project.out / "runs" / RUN / "trials.json").write_text('[{"trial": 1')
    profile = rankscope.open(project.out)
    assert (len(profile.table("trials")), len(profile.table("runs"))) == (0, 1)
    assert "unreadable results of verify" in " ".join(profile.table("notes")["message"])


def test_a_real_training_goes_from_its_finding_to_a_measured_gain(tmp_path):
    """A batch takes 320 ms to read. The window has room for two workers, and not for four."""
    script = LOADER_BOUND.read_text().replace("sleep(0.002)", "sleep(0.02)")
    (tmp_path / "train.py").write_text(script.replace("2048", "16"))
    project = Project(tmp_path)
    site = {"scheduler": "local", "advice": {"rules": {"slow_input": {"thresholds": MOST}}}}
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    window = {"warmup": 4, "timed": 4, "profiled": 1}
    command = [sys.executable, "train.py"]
    project.write(command=command, window=window, profilers="none", site="site.yaml")
    assert f": rankscope verify {project.out}\n" in project.run().stdout
    verify(project, "--repeats=2")
    rows = rankscope.open(project.out).table("trials").set_index("trial")
    assert list(rows.index) == ["workers_2", "workers_4"]
    tried = rows.loc["workers_2"]
    assert (tried["cause"], tried["repeats"]) == ("input_pipeline", 2)
    assert tried["baseline_step_us"] > max(320_000, tried["trial_step_us"])
    assert (rows.loc["workers_4", "verdict"], rows.loc["workers_4", "repeats"]) == ("untested", 0)


def test_a_trial_that_breaks_the_model_sets_off_no_save_on_any_rank(tmp_path):
    """Both ranks save in `finally`, and only one of them meets the error."""
    script = (USER_SCRIPTS / "ddp.py").read_text()
    broken = 'batch[:, : 1 if rank and "BREAK" in os.environ else None]'
    (tmp_path / "train.py").write_text(script.replace("model(batch)", f"model({broken})"))
    (tmp_path / "checkpoint.pt").write_text("a good model")
    project = Project(tmp_path)
    project.write(
        command=[sys.executable, "train.py"],
        matrix={"ranks": [2]},
        profilers="none",
        writable=["checkpoint.pt"],
    )
    project.run()
    verify(project, "--env=BREAK=1", status=1)
    (row,) = rankscope.open(project.out).table("trials").itertuples()
    assert row.verdict == "failed"
    assert re.search(r"Rank 1 on \S+ raised an exception \(RuntimeError: mat1 and mat2", row.note)
    assert (tmp_path / "checkpoint.pt").read_text() == "a good model"
    # However long rank 0 has waited for it by then, that is no hang.
    (ranks,) = project.out.glob("verify/1/runs/*BREAK=1/ranks")
    left(ranks)
    assert diagnosis.stall_in(ranks, 2, "crash") is None
