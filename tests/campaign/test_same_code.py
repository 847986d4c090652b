"""Edits between runs, and jobs that a recorded script submits on this machine."""

import os
import sys

import pytest

from rankscope._pipeline.campaign import origin, recorded
from tests.campaign.project import until

pytestmark = pytest.mark.slow

LOOP = "for _ in range(60): sys.rankscope_step(samples={})\n"
TRAIN = f"import sys, yaml, parts.model\nyaml.safe_load(open('found.yaml'))\n{LOOP.format(4)}"
FILES = {
    "job.sh": '. ./setup.sh\n"$@"\n',
    "setup.sh": "",
    "train.py": TRAIN,
    "parts/model.py": "",
    "named.json": "{}",
    "found.yaml": "",
    "plain": "",
    "unused.py": "",
    "scores.json": "{}",
}
COMMAND = ["bash", "job.sh", sys.executable, "train.py", "named.json", "--out", "scores.json"]
COMMAND += ["--config=plain"]


@pytest.fixture
def project(project):
    (project.folder / "parts").mkdir()
    for name, text in FILES.items():
        (project.folder / name).write_text(text)
    return project


def edit(project, *names):
    for name in names:
        with (project.folder / name).open("a") as file:
            file.write("\n")


def test_a_recording_notes_the_files_that_make_up_the_code(project):
    for _ in range(2):
        project.cli("record", "--out=out", "--", *COMMAND)
        edit(project, *FILES)
    first, second = (origin.read(ranks).files for ranks in project.out.glob("runs/*/ranks"))
    changed = {name for name in first if first[name] != second[name]}
    own = {"job.sh", "setup.sh", "train.py", "import parts.model", "named.json", "found.yaml"}
    assert changed == own | {"plain"}
    assert [row["repeats"] for row in project.table("scaling")] == [1, 1]


def test_an_edit_before_a_later_run_starts_splits_the_curve_and_stops_verify(project):
    waits = "import os, time\nwhile not os.path.exists('mended'): print(1); time.sleep(0.1)\n"
    (project.folder / "train.py").write_text(TRAIN.replace("\nfor", f"\n{waits}for"))
    project.write(command=COMMAND, matrix={"ranks": [1, 2]}, profilers="none")
    with project.running() as process:
        until(lambda: any(log.read_text() for log in project.out.glob("runs/*/attempts/1/logs/*")))
        edit(project, "parts/model.py")
        project.mend()
        assert "the module parts.model has changed since r1-none-0" in process.communicate()[1]
    assert [row["speedup"] for row in project.table("scaling")] == [1, 1]
    page = (project.out / "report" / "index.html").read_text()
    assert all(f"code={row['version']}" in page for row in project.table("runs"))

    done = project.cli("verify", "out", "--run=r1-none-0", "--env=A=1", status=1)
    assert "model.py has changed since the run was profiled" in done.stderr
    assert [row["measured_speedup"] for row in project.table("trials")] == [None]


def test_runs_from_shells_that_differ_in_a_variable_of_the_script_are_kept_apart(project):
    (project.folder / "parts/model.py").write_text("import os\nos.getenv('WIDTH')\n")
    ends_early = "import os\nassert os.environ['WORLD_SIZE'] == '1' or os.path.exists('mended')\n"
    (project.folder / "train.py").write_text(ends_early + TRAIN)
    project.write(command=COMMAND, matrix={"ranks": [1, 2]}, profilers="none")
    project.run(status=1, env=os.environ | {"UNREAD": "1"})
    project.mend()
    project.cli("resume", "out", env=os.environ | {"WIDTH": "8"})
    assert [row["config"] for row in project.table("runs")] == ["WIDTH=8", "WIDTH=default"]
    for width in ("8", "16"):
        project.cli(
            "record",
            "--out=own",
            "--",
            *COMMAND,
            env=os.environ | {"WIDTH": width, "WORLD_SIZE": "1"},
        )
    table = project.cli("table", "scaling", "own").stdout
    assert "WIDTH=8" in table
    assert "WIDTH=16" in table


SUBMITS = f"""import sys, submitit
def train(batch):
    {LOOP.format("batch")}
executor = submitit.LocalExecutor("logs")
executor.map_array(train, [8, 32, 8])
"""
SWEEPS = f"""import sys, hydra
@hydra.main(version_base=None)
def main(config):
    {LOOP.format("config.bs")}
    assert config.bs != 5
main()
"""


def test_jobs_of_submitit_are_runs_and_their_submitter_is_none(project):
    (project.folder / "train.py").write_text(SUBMITS)
    project.cli("record", "--out=out", "--", sys.executable, "train.py")
    until(lambda: [run.state for run in recorded.runs_of(project.out)] == ["completed"] * 3)
    rows = project.table("scaling")
    found = [(row["config"], row["samples_per_step"], row["repeats"]) for row in rows]
    assert found == [("batch=32", 32, 1), ("batch=8", 8, 2)]


def test_a_job_whose_exception_hydra_catches_has_failed(project):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    (project.folder / "train.py").write_text(SWEEPS)
    sweep = ["train.py", "-m", "hydra/launcher=submitit_local", "+bs=5,8"]
    with project.running("record", "--out=out", "--", sys.executable, *sweep) as process:
        process.communicate()
    assert process.returncode == 1
    assert [(row["config"], row["state"], row["reason"]) for row in project.table("runs")] == [
        ("bs=5", "failed", "The job raised an exception (AssertionError)."),
        ("bs=8", "completed", None),
    ]
