"""What is asked of the accounting database, with a script in place of sacct."""

import os
import re
from contextlib import nullcontext
from itertools import pairwise

import pytest

from rankscope._pipeline.store.accounting import FULL_FORMAT
from rankscope.errors import RankscopeError
from tests.centre.dumps import MARCH, job, shared, size, table, text

# It refuses more than two days at once, in the words of slurmdbd's MaxQueryTimeRange.
STRICT = """#!/bin/sh
for word; do
    case $word in --starttime=*) from=${word#*uts};; --endtime=*) to=${word#*uts};; esac
done
[ $((to - from)) -le 172800 ] || { echo "sacct: error: Too wide of a date range" >&2; exit 1; }
echo "$*" >> "$0.log"
"""


def stand_in(folder, monkeypatch, script, name="sacct"):
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


def test_a_long_period_is_asked_for_in_adjoining_pieces_that_the_site_allows(tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, STRICT)
    table("--since=2026-03-01", "--until=2026-03-31", "--account=physics")
    asked = (tmp_path / "sacct.log").read_text().splitlines()
    pieces = [list(map(int, re.findall(r"uts(\d+)", line))) for line in asked]
    assert pieces[0][0] == MARCH.timestamp()
    assert pieces[-1][1] >= MARCH.timestamp() + 30 * 86400
    assert all(before[1] == after[0] for before, after in pairwise(pieces))
    assert len(pieces) == 18
    assert all("--duplicates" in line and "--accounts=physics" in line for line in asked)


def test_a_profiled_job_is_looked_for_in_every_account(tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, '#!/bin/sh\necho "$*" >> "$0.log"\n')
    summary = shared(tmp_path / "summary.json", size(7))
    table(summary, "--since=2026-03-01", "--until=2026-03-02", "--account=physics")
    period, by_id = (tmp_path / "sacct.log").read_text().splitlines()
    assert ("--accounts" in period, "--accounts" in by_id) == (True, False)
    assert by_id.endswith("--jobs=7")


def test_a_database_that_is_down_is_no_empty_month(tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, "#!/bin/sh\necho 'sacct: error: Connection refused' >&2\n")
    with pytest.raises(RankscopeError, match="Connection refused"):
        table("--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_without_slurm_the_command_for_a_dump_is_named(cli, tmp_path):
    done = cli("allocation", env=os.environ | {"PATH": str(tmp_path)})
    assert done.returncode == 2
    assert re.fullmatch(r"error: sacct is not on PATH.*--sacct FILE.*--duplicates.*\n", done.stderr)


# The lines are those of Slurm 22.05, whose first PrivateData is the controller's.
PRIVATE = """#!/bin/sh
case "$*" in
    "show config") echo "PrivateData            = none"; echo "PrivateData            = jobs";;
    *withcoord*) echo "%s";;
esac
"""


@pytest.mark.parametrize(
    ("rights", "options", "sees_all"),
    [
        ("None|", ["--account=physics"], False),
        ("None|physics", [], False),
        ("None|physics", ["--account=physics,biology"], False),
        ("None|biology,physics", ["--account=physics"], True),
        ("Operator|", [], True),
    ],
)
def test_jobs_that_slurm_hides_give_no_report(tmp_path, monkeypatch, rights, options, sees_all):
    stand_in(tmp_path, monkeypatch, "#!/bin/sh\n")
    stand_in(tmp_path, monkeypatch, PRIVATE % rights, "sacctmgr")
    with nullcontext() if sees_all else pytest.raises(RankscopeError, match="PrivateData"):
        table(*options)


@pytest.mark.parametrize(("counted", "gpu_hours"), [("cpu,gres/gpu", 0), ("cpu,gres/gpu:a", None)])
def test_slurms_settings_tell_whether_no_gpus_are_none(tmp_path, monkeypatch, counted, gpu_hours):
    row = text([job(1)], FULL_FORMAT, "${delimiter}").splitlines()[1]
    find = "for word; do case $word in --delimiter=*) delimiter=${word#*=};; esac; done"
    stand_in(tmp_path, monkeypatch, f'#!/bin/sh\n{find}\necho "{row}"\n')
    setting = f"#!/bin/sh\necho 'AccountingStorageTRES   = {counted}'\n"
    stand_in(tmp_path, monkeypatch, setting, "scontrol")
    (found,) = table("--since=2026-03-01", "--until=2026-03-02")
    assert (found["cpu_hours"], found["gpu_hours"]) == (4, gpu_hours)


LIMITED = """#!/bin/sh
case "$*" in *associations*) echo "physics||gres/gpu=6000"; echo "physics|ada|";; esac
"""


def test_a_limit_in_slurm_runs_out_by_slurms_own_count(tmp_path, monkeypatch):
    row = text([job(1, 0, 24, gpus=1)], FULL_FORMAT, "${delimiter}").splitlines()[1]
    find = "for word; do case $word in --delimiter=*) delimiter=${word#*=};; esac; done"
    stand_in(tmp_path, monkeypatch, f'#!/bin/sh\n{find}\necho "{row}"\n')
    stand_in(tmp_path, monkeypatch, LIMITED, "sacctmgr")
    stand_in(tmp_path, monkeypatch, "#!/bin/sh\necho ' physics||cpu=9,gres/gpu=3120'\n", "sshare")
    monkeypatch.setattr("time.time", lambda: MARCH.timestamp() + 10.5 * 86400)
    options = ["--since=2026-03-01", "--until=2026-03-02", "--cluster=alpha"]
    (found,) = table(*options)
    assert (found["grant"], found["grant_used"], found["grant_runs_out"]) == (100, 52, "2026-03-13")
    (tmp_path / "grants").write_text("geology: {charge: 1}")
    with pytest.raises(RankscopeError, match="geology: the accounting knows no such account"):
        table(*options, "--grants", tmp_path / "grants")
