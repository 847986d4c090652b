"""`allocation` against Slurm's own sums."""

import json
import os
import time
from collections import Counter
from datetime import datetime, timedelta

import pytest

from rankscope._pipeline.accounting import live
from rankscope._pipeline.store.accounting import FULL_FORMAT

ACCOUNTS = "chemistry,geology"
NAMES = ["a|b|c", "two\nlines|x", "=1+1", "<b>bold</b>"]


@pytest.fixture(scope="module")
def history(sandbox):
    """Jobs that end in every way, under accounts that no other test uses. Returns their start."""

    def submit(account, script, *options):
        command = ["sbatch", "--parsable", "--output=/dev/null", f"--account={account}"]
        return sandbox.ask(*command, *options, "--wrap", script)

    def state(job):
        return sandbox.ask("squeue", "-h", "--states=all", "-o%T", f"--jobs={job}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(sandbox.folder / "slurm.conf"))
        sandbox.ask("sacctmgr", "-i", "add", "account", ACCOUNTS)
        sandbox.ask("sacctmgr", "-i", "add", "user", "root", f"account={ACCOUNTS}")
        sandbox.ask("sacctmgr", "-i", "modify", "account", "geology", "set", "GrpTRESMins=cpu=600")
        began = datetime.now().replace(microsecond=0)
        late = submit("geology", "sleep 600", "--time=5", "--gres=gpu:1")
        again = submit("chemistry", "srun sleep 6", "--requeue", "-c2", "--gres=gpu:2")
        paused = submit("chemistry", "sleep 9", "--gres=gpu:fake:1")
        steps = "srun timeout 2 sh -c 'while :; do :; done'; srun sleep 4"
        submit("chemistry", steps, "--job-name=steps")
        sandbox.wait_for(lambda: {state(job) for job in (late, again, paused)} == {"RUNNING"})
        # A limit cannot be under a minute, but its end can be moved.
        sandbox.ask("scontrol", "update", f"job={late}", "endtime=now+3")
        submit("chemistry", "srun sleep 3", "-N2", "--gres=gpu:1")
        submit("geology", "sleep 2; exit 3", "--gres=gpu:1")
        submit("geology", "sleep 2", "--array=0-3%2")
        for name in NAMES:
            submit("chemistry", "sleep 1", f"--job-name={name}")
        sandbox.ask("scancel", submit("geology", "true", "--hold", "--gres=gpu:2"))
        time.sleep(2)
        sandbox.ask("scontrol", "suspend", paused)
        sandbox.ask("scontrol", "requeue", again)
        time.sleep(3)
        sandbox.ask("scontrol", "resume", paused)
        sandbox.wait_for(lambda: state(again) == "PENDING")
        sandbox.ask("scontrol", "update", f"job={again}", "starttime=now")
        sandbox.wait_until_idle()
        running = ["sacct", "-nX", f"--accounts={ACCOUNTS}", "--state=RUNNING,PENDING"]
        sandbox.wait_for(lambda: not sandbox.ask(*running))
    return began


def sacct(slurm, history, *options):
    return slurm.ask("sacct", "-aDP", f"-A{ACCOUNTS}", f"-S{history.isoformat()}", *options)


def allocation(cli, history, *options, **settings):
    period = [f"--account={ACCOUNTS}", f"--since={history.isoformat()}"]
    done = cli("allocation", *period, "--format=json", *options, **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_hours_agree_with_cputimeraw_and_sreport(slurm, history, cli):
    states, cpu_s = Counter(), Counter()
    for line in sacct(slurm, history, "-nX", "-oAccount,State,CPUTimeRAW").splitlines():
        account, state, seconds = line.split("|")
        states[state.split()[0]] += 1
        cpu_s[account] += int(seconds)
    assert {"COMPLETED", "FAILED", "TIMEOUT", "REQUEUED"} <= set(states)

    first = history.replace(minute=0, second=0).isoformat()
    last = (datetime.now() + timedelta(hours=1)).strftime("%Y-%m-%dT%H:00:00")
    slurm.ask("sacctmgr", "-i", "rollup", first, last)
    listing = slurm.ask(
        *("sreport", "-nP", "-tseconds", "-Tcpu,gres/gpu,billing", "cluster"),
        *("AccountUtilizationByUser", f"start={first}", f"end={last}"),
        "format=Account,Login,TRESName,Used",
    )
    rows = (line.split("|") for line in listing.splitlines())
    reported = {(account, tres): int(used) for account, user, tres, used in rows if user}

    found = allocation(cli, history)
    assert [row["account"] for row in found] == ACCOUNTS.split(",")
    for row in found:
        assert row["cpu_hours"] * 3600 == pytest.approx(cpu_s[row["account"]])
        for unit, tres in (("cpu_hours", "cpu"), ("gpu_hours", "gres/gpu"), ("charge", "billing")):
            assert row[unit] * 3600 == pytest.approx(reported[row["account"], tres])
            assert row[unit] > 0
    chemistry, geology = found
    assert (chemistry["jobs"], chemistry["attempts"], geology["attempts"]) == (8, 9, 6)
    timed_out_s = sacct(slurm, history, "-nX", "-Enow", "--state=TIMEOUT", "-oElapsedRaw")
    assert geology["timeout_gpu_hours"] * 3600 == pytest.approx(int(timed_out_s))
    assert (geology["grant"], geology["grant_unit"]) == (10, "cpu_hours")


def test_names_arrive_whole_whatever_the_environment_sets(slurm, history, cli):
    env = os.environ | {"SACCT_FORMAT": "User", "SLURM_TIME_FORMAT": "relative"}
    names = {row["name"] for row in allocation(cli, history, "--by=job", env=env)}
    assert names == {*NAMES, "steps", "wrap"}


@pytest.mark.parametrize("form", [[f"-o{','.join(FULL_FORMAT)}"], ["-oALL", "-p"], ["--json"]])
def test_a_dump_gives_what_the_database_gives(slurm, history, cli, tmp_path, form):
    (tmp_path / "dump").write_text(sacct(slurm, history, "--noconvert", *form) + "\n")
    columns = ["attempts", "node_hours", "cpu_hours", "gpu_hours", "memory_efficiency"]
    dumped, asked = (
        [row[name] for row in allocation(cli, history, *options) for name in columns]
        for options in ([f"--sacct={tmp_path / 'dump'}"], [])
    )
    assert dumped == pytest.approx(asked)


def test_pieces_and_short_periods_lose_no_step_and_count_none_twice(slurm, history, monkeypatch):
    def attempts(since, until):
        table = live.query(since, until, ACCOUNTS.split(","), None, []).attempts
        return table[table["started"]].sort_values(["id", "start"], ignore_index=True)

    whole = attempts(history.timestamp(), time.time())
    (steps,) = whole[whole["name"] == "steps"].itertuples()
    assert steps.used_cpu_s > 0.2

    after_the_busy_step = attempts(steps.end - 1, steps.end + 1).set_index("name")
    assert after_the_busy_step.at["steps", "used_cpu_s"] == pytest.approx(steps.used_cpu_s)

    monkeypatch.setattr(live, "PIECE_S", 2)
    pieces = attempts(history.timestamp(), whole["end"].max())
    assert list(pieces["id"]) == list(whole["id"])
    assert list(pieces["cpu_s"]) == list(whole["cpu_s"])
    assert list(pieces["used_cpu_s"]) == pytest.approx(list(whole["used_cpu_s"]), abs=0.005)


def test_a_misspelt_account_is_refused(slurm, history, cli):
    done = cli("allocation", "--account=geolgy")
    assert (done.returncode, "Did you mean `geology`?" in done.stderr) == (2, True)
