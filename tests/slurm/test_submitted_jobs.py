"""Under `record`, the jobs that a command submits are the runs."""

import json
import os
import re
import shutil
import sys

import pytest

TRAIN = """import json, os, sys
def train(batch):
    with open(f"env{os.environ['SLURM_JOB_ID']}.json", "w") as file:
        json.dump(dict(os.environ), file)
    for _ in range(60):
        sys.rankscope_step(samples=batch)
if __name__ == "__main__":
    train(int(sys.argv[1]))
"""
SUBMITS = """import sys, submitit, train
executor = submitit.AutoExecutor("logs")
executor.update_parameters(nodes=int(sys.argv[1]), timeout_min=3)
executor.update_parameters(slurm_additional_parameters={"hold": True})
executor.submit(train.train, 4)
"""
SWEEPS = """import hydra, train
@hydra.main(version_base=None)
def main(config):
    train.train(config.bs)
main()
"""
ARRAY = f"""#!/bin/bash
#SBATCH --array=1-2
{sys.executable} -c pass
srun {sys.executable} train.py $((8 * SLURM_ARRAY_TASK_ID))
"""


@pytest.fixture
def record(project):
    files = {"train.py": TRAIN, "submits.py": SUBMITS, "sweeps.py": SWEEPS, "array.sh": ARRAY}
    for name, text in (files | {"submit.sh": "sbatch array.sh\n"}).items():
        (project.folder / name).write_text(text)
    return lambda *words: project.cli("record", "--out=out", *words)


def measured(project):
    rows = project.table("scaling")
    assert len(project.table("runs")) == len(rows)
    return [(row["config"], row["nodes"], row["samples_per_step"]) for row in rows]


def test_a_script_that_submits_itself_and_leaves(project, slurm, record):
    for nodes in "12":
        record("--", sys.executable, "submits.py", nodes)
    assert json.loads(project.cli("status", "out", "--format=json").stdout) == []
    jobs = slurm.ask("squeue", "--noheader", "--format=%A").split()
    slurm.ask("scontrol", "release", ",".join(jobs))
    slurm.wait_until_idle()

    assert measured(project) == [("default", 1, 4), ("default", 2, 8)]
    assert {row["job_id"] for row in project.table("runs")} == set(jobs)
    env = json.loads((project.folder / f"env{min(jobs)}.json").read_text())
    assert env["PATH"] == os.environ["PATH"]
    assert not env.keys() & {"RANK", "WORLD_SIZE", "MASTER_ADDR"}


def test_a_sweep_of_hydras_has_a_configuration_for_each_job(project, record):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    record("--", sys.executable, "sweeps.py", "-m", "hydra/launcher=submitit_slurm", "+bs=8,32")
    assert measured(project) == [("bs=32", 1, 32), ("bs=8", 1, 8)]


def test_each_task_of_an_array_from_sbatch_is_a_run(project, slurm, record):
    record("--profiler=none", "--", "bash", "submit.sh")
    slurm.wait_until_idle()
    assert measured(project) == [("arg1=16", 1, 16), ("arg1=8", 1, 8)]


def test_sbatch_by_its_full_path_passes_nothing_on_from_a_finishing_run(
    project, slurm, monkeypatch
):
    (project.folder / "own.sh").write_text("export SEEN=yes\n")
    monkeypatch.setenv("BASH_ENV", str(project.folder / "own.sh"))
    (project.folder / "next.sh").write_text("#!/bin/bash -u\nenv >passed\n")
    sbatch = shutil.which("sbatch")
    (project.folder / "t.py").write_text(f"""import os, sys
if sys.argv[1:]:
    sys.exit(print(hasattr(sys, "rankscope_step")))
for _ in range(20): sys.rankscope_step()
if os.getpid(): os.system("{sbatch} next.sh; {sbatch} -o said --wrap '{sys.executable} t.py next'")
""")
    project.write(command=[sys.executable, "t.py"], profilers="none")
    project.run("--finish")
    slurm.wait_until_idle()

    passed = (project.folder / "passed").read_text()
    assert not re.search(r"^(RANK|WORLD_SIZE|MASTER_ADDR|RANKSCOPE_CAPTURE)=", passed, re.M)
    assert not re.search(f"^\\w*(PATH|ENV)=.*{re.escape(str(project.out))}", passed, re.M)
    assert {"SEEN=yes", "SLURM_JOB_NAME=next.sh"} <= set(passed.splitlines())
    assert (project.folder / "said").read_text() == "False\n"
