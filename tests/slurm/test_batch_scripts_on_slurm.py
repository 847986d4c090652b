"""Users' own batch scripts on a real Slurm."""

import shlex
import subprocess
import sys
from pathlib import Path

from tests.campaign.project import USER_SCRIPTS

PYTHON = shlex.quote(sys.executable)


def sizes(project):
    return [(run.ranks, run.nodes, run.state) for run in project.runs().values()]


def said(project, run):
    return (project.out / "runs" / run / "attempts" / "1" / "logs" / "launcher.log").read_text()


def test_a_script_with_srun_and_torchrun_runs_with_its_sbatch_lines(project, slurm):
    (project.folder / "job.sbatch").write_text(f"""#!/bin/bash
#SBATCH --job-name=mine
#SBATCH --account=physics
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=00:04:00
#SBATCH --output=mine.log
export OMP_NUM_THREADS=1
head=$(scontrol show hostnames $SLURM_JOB_NODELIST | head -1)
srun {Path(sys.executable).with_name("torchrun")} --nnodes $SLURM_NNODES --nproc_per_node 1 \\
    --rdzv_id $SLURM_JOB_ID --rdzv_backend c10d --rdzv_endpoint $head:29500 {USER_SCRIPTS}/ddp.py
""")
    (project.folder / "mine.log").write_text("kept")
    project.write(command="bash job.sbatch", matrix={"nodes": [1, 2]})
    project.run()

    found = [(row["nodes"], row["samples_per_step"]) for row in project.table("scaling")]
    assert found == [(1, 4), (2, 8)]
    jobs = ",".join(run.job_id for run in project.runs().values())
    asked = slurm.ask("sacct", "-nPX", "-j", jobs, "--format=Account,Timelimit,NNodes,ReqCPUS")
    assert asked.split() == ["physics|00:04:00|1|2", "physics|00:04:00|2|4"]
    assert (project.folder / "mine.log").read_text() == "kept"


def test_in_an_allocation_each_run_sees_a_job_of_its_own_size(project):
    (project.folder / "job").write_text(f"""#!/bin/bash -l
#SBATCH -N 8 --ntasks-per-node 2 --gpus-per-node 2 -J mine
cd $SLURM_SUBMIT_DIR
export PYTHONPATH=/nowhere
first=$(srun -N1 -n1 hostname)
echo "seen: $SLURM_JOB_NAME $(hostname) $first $SLURM_NTASKS $(scontrol show hostnames | xargs)"
srun bash -c 'echo "task: $SLURM_JOB_NUM_NODES $SLURM_GPUS_ON_NODE $CUDA_VISIBLE_DEVICES"'
mkdir made && cd made
echo 'cd .. && exec {PYTHON} solver.py' >task && chmod +x task
srun --export=NONE -o ../rank%t.log ./task
""")
    (project.folder / "rank0.log").write_text("kept")
    project.write(command="job", matrix={"ranks": [1, 4]}, profilers="none")
    salloc = ["salloc", "--nodes=2", "--exclusive", "--gres=gpu:2"]
    run = project.command("run", "campaign.yaml", "--out", "out")
    subprocess.run([*salloc, *run], cwd=project.folder, check=True, timeout=600)

    assert sizes(project) == [(1, 1, "completed"), (4, 2, "completed")]
    assert "seen: mine n1 n1 1 n1\ntask: 1 1 0\n" in said(project, "r1-none-0")
    assert "seen: mine n1 n1 4 n1 n2\n" + "task: 2 2 0,1\n" * 4 in said(project, "r4-none-0")
    assert (project.folder / "rank0.log").read_text() == "kept"


def test_a_hung_script_leaves_no_step_in_the_allocation(project):
    (project.folder / "job").write_text(f"#!/bin/sh\nsrun {PYTHON} solver.py hang")
    project.write(command="job", matrix={"nodes": [2]}, profilers="none", hang_after="8s")
    run = shlex.join(project.command("run", "campaign.yaml", "--out", "out"))
    wait = "while squeue -hs -j $SLURM_JOB_ID | grep -q .; do sleep 0.2; done"
    command = ["salloc", "--nodes=2", "bash", "-c", f"{run}; {wait}"]
    subprocess.run(command, cwd=project.folder, check=True, timeout=300)
    assert project.verdicts() == {"r2-none-0": "hang"}
