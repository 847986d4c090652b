"""What is made of a batch script before anything runs. The expected values are sbatch's rules."""

from datetime import timedelta

import pytest

from rankscope._pipeline.campaign import plan, scripts
from rankscope._pipeline.campaign.shell_text import Shell
from rankscope.errors import RankscopeError

TRAIN = "srun python solver.py"


@pytest.fixture
def job(draft, project):
    """Plan `job` with these #SBATCH options and this body."""

    def planned(options, body=TRAIN, settings="", sizes="nodes: [1, 2]", command="job"):
        (project.folder / "job").write_text(f"#!/bin/bash\n#SBATCH {options}\n{body}\n")
        site = "" if "site:" in settings else "site: slurm\n"
        return draft(f"command: {command}\nmatrix: {{{sizes}}}\n{site}{settings}")

    return planned


def asked(drafted):
    """Of sbatch, for the largest run."""
    run = plan.expand(drafted.folder, drafted.plan)[-1]
    options = scripts.run_request(drafted.folder, drafted.plan, run).options
    always = ("job-name", "comment", "export", "no-requeue")
    return {name: value for name, value in options.items() if name not in always}


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("a 'b  c' \"d $X\" # e\nf\\\n g", [["a", "b  c", "d 1 2"], ["f", "g"]]),
        ("a $X >log 2>&1 | b && c &", [["a", "1", "2"], ["b"], ["c"]]),
        ('A="a --n $X"; export B=${N:-4}\n$A $B', [["a", "--n", "1", "2", "4"]]),
        ('A=(\n --n 2 # one\n "b c"\n)\nA+=(d)\nx "${A[@]}"', [["x", "--n", "2", "b c", "d"]]),
        ("N=3; a $((N * 2)) $((N + 1))", [["a", "6", "$?"]]),
        ('H=$(a "$(b)" | c); d `e` $H', [["b"], ["a", "$?"], ["c"], ["e"], ["d", "$?", "$?"]]),
        ("cat <<EOF\nsbatch it's\nEOF\nb", [["cat"], ["b"]]),
        ("if a; then N=1; else N=2; fi; b $N", [["a"], ["b", "$?"]]),
        ("a 'open", []),
    ],
)
def test_a_shell_script_is_read_as_its_commands(text, commands):
    assert list(Shell({"X": "1 2"}).commands(text)) == commands


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("job", "/bin/bash -l job"),
        ("./job a --b", "/bin/bash -l ./job a --b"),
        ("bash job a", "/bin/bash -l job a"),
        ("bash -x job", "bash -x job"),
        ("sbatch -N 8 --exclusive -pgpu job --time 3", "/bin/bash -l job --time 3"),
    ],
)
def test_a_script_is_found_in_every_form_of_command(draft, project, command, expected):
    (project.folder / "job").write_text(f"#!/bin/bash -l\n#SBATCH -A physics\n{TRAIN}\n")
    drafted = draft(f"command: {command}\nmatrix: {{nodes: 2}}\nsite: slurm")
    assert drafted.plan.campaign.command == expected.split()
    assert asked(drafted).items() >= {("account", "physics"), ("nodes", "2"), ("time", "30")}


@pytest.mark.parametrize("name", ["job", "job.sh", "job.slurm"])
@pytest.mark.parametrize("order", ["--nodes 1,2 --dry-run {}", "{} --nodes 1,2 --dry-run"])
def test_the_command_line_takes_a_script_in_the_place_of_a_campaign(project, name, order):
    (project.folder / name).write_text(f"#!/bin/bash\n#SBATCH --ntasks-per-node=2\n{TRAIN}\n")
    assert "r4-torch-0" in project.cli("run", *order.format(name).split()).stdout


def test_directives_are_read_as_sbatch_reads_them(job):
    lines = """-Aphysics -p gpu  # --qos=comment
##SBATCH --qos=off
  #SBATCH --qos=indented

# prose
#SBATCH --constraint "a100&ib" --exclusive --res=mine --mem 4G -t 5 -t 7
#SBATCH --plug-in value --tasks-per-node 2 -c3
true
#SBATCH --qos=late"""
    assert asked(job(lines)) == {
        "account": "physics",
        "partition": "gpu",
        "constraint": "a100&ib",
        "exclusive": "",
        "reservation": "mine",
        "mem": "4G",
        "time": "7",
        "plug-in": "value",
        "nodes": "2",
        "ntasks-per-node": "2",
        "cpus-per-task": "3",
        "dependency": "singleton",
    }


def test_what_belongs_to_the_real_job_alone_is_left_out(job, project):
    (project.folder / "sub").mkdir()
    drafted = job(
        "-J mine --out=a.log -e b.log -a 3-9%2 --mail-type=ALL --mail-user me -d afterok:5 "
        "--requeue --signal=B:USR1@90 -H -t 2-00:00:00 -D sub --export=ALL,LR=3"
    )
    own = {"nodes": "2", "ntasks-per-node": "1", "time": "30", "dependency": "singleton"}
    assert asked(drafted) == own
    assert (drafted.plan.workdir, drafted.plan.site.env) == (project.folder / "sub", {"LR": "3"})
    assert drafted.plan.campaign.command[-1] == str(project.folder / "job")
    assert drafted.plan.job_script.variables.items() >= {
        ("SLURM_JOB_NAME", "mine"),
        ("SLURM_SUBMIT_DIR", str(project.folder)),
        ("SLURM_ARRAY_TASK_ID", "3"),
    }


def test_a_training_that_finishes_keeps_its_time(job):
    assert job("-t 2-0", settings="window: {stop: false}").plan.site.time == timedelta(days=2)


TORCHRUN = "torchrun --nnodes $SLURM_NNODES --nproc_per_node"
LOOKUP = 'head=$(srun --nodes=1 --ntasks=1 -w "$first" hostname --ip-address)'


@pytest.mark.parametrize(
    ("options", "body", "style", "ranks", "tasks", "cpus", "gpus"),
    [
        ("-N 4 --ntasks-per-node 4 -c 8 --gres gpu:4", TRAIN, "once", 4, 4, 8, 4),
        ("-N 2 -n 6", "srun -n $SLURM_NTASKS -u python solver.py", "once", 3, 3, 1, 0),
        ("-n 8 --gpus-per-node a100:4 --cpus-per-gpu 5", TRAIN, "once", 4, 4, 5, 4),
        ("-N 2 -n 8 --gpus-per-task 1", TRAIN, "once", 4, 4, 1, 4),
        ("-N 2 -G 4 --ntasks-per-gpu 1", TRAIN, "once", 2, 2, 1, 2),
        ("-N 1 -n 4", f"{TRAIN}\nsrun -n 1 python evaluate.py", "once", 4, 4, 1, 0),
        ("--gres gpu:4", TRAIN, "once", 1, 1, None, 4),
        ("-N 2 -c 32 -G 8", f"{LOOKUP}\nsrun {TORCHRUN} 4 t.py", "once", 4, 1, 32, 4),
        ("-c 6 --gres gpu:2", f"srun {TORCHRUN} $SLURM_GPUS_ON_NODE t.py", "once", 2, 1, 6, 2),
        ("--gres gpu:2", f"srun {TORCHRUN} gpu t.py", "once", 2, 1, 2, 2),
        ("-c 3", f'N=3; L="{TORCHRUN} $N"\nsrun bash -c "cd .; $L t.py"', "once", 3, 1, 3, 0),
        ("-c 2", f'S="srun -l"\nout=$($S {TORCHRUN}=2 t.py)', "once", 2, 1, 2, 0),
        ("-c 2", f'go() {{ srun "$@"; }}\ngo {TORCHRUN} 2 t.py', "once", 2, 1, 2, 0),
        ("-c 2", "srun bash inner.sh 2", "once", 2, 1, 2, 0),
        (
            "-N 2 -c 4",
            "K=2; srun accelerate launch --num_processes $((SLURM_NNODES * K)) t.py",
            *("once", 2, 1, 4, 0),
        ),
        ("--ntasks-per-node 2", "python prepare.py\nmpirun python t.py", "once", 2, 2, 1, 0),
        ("-N 1", "mpirun --map-by ppr:3:node python t.py", "once", 3, 3, None, 0),
        ("-c 8", "srun hostname\ntorchrun --nproc-per-node=2 t.py", "node", 2, 1, 8, 0),
        ("-N1 -n3", "torchrun --nproc_per_node $SLURM_NTASKS_PER_NODE t.py", "node", 3, 1, 3, 0),
        ("-N1 -n4", "echo srun\npython solver.py", "tasks", 1, 1, 4, 0),
        ("-c 8 --gres gpu:2", "python solver.py", "tasks", 2, 2, 4, 2),
    ],
)
def test_each_node_gets_what_the_script_gives_one(
    job, project, options, body, style, ranks, tasks, cpus, gpus
):
    (project.folder / "inner.sh").write_text(f"exec {TORCHRUN} $1 t.py")
    drafted = job(options, body)
    assert (drafted.plan.program.style, drafted.plan.site.gpus) == (style, gpus)
    assert drafted.plan.sizes == [(ranks, 1), (2 * ranks, 2)]
    request = asked(drafted)
    assert (request["ntasks-per-node"], request.get("cpus-per-task")) == (
        str(tasks),
        cpus and str(cpus),
    )


def test_the_campaign_overrides_the_script_and_the_script_its_site(job, project):
    (project.folder / "a.yaml").write_text("memory: 9G\nqos: low\nsbatch: --gpus-per-node=8")
    options = "-A old -q high -t 5 -c 8 --mem-per-cpu 1G --gres gpu:a100:4,nvme:5"
    body = f"srun {TORCHRUN} $SLURM_GPUS_ON_NODE t.py"
    shape = {"nodes": "2", "ntasks-per-node": "1", "dependency": "singleton", "qos": "high"}
    assert asked(job(options, body, "site: a.yaml")) == shape | {
        "account": "old",
        "time": "5",
        "cpus-per-task": "8",
        "mem-per-cpu": "1G",
        "gres": "gpu:a100:4,nvme:5",
    }
    settings = (
        "site: a.yaml\naccount: new\ntime: 2h\nmemory: 2G\ngpus_per_node: 2\ncpus_per_task: 3"
    )
    overridden = job(options, body, settings)
    assert overridden.plan.sizes == [(2, 1), (4, 2)]
    assert asked(overridden) == shape | {
        "account": "new",
        "time": "120",
        "cpus-per-task": "6",
        "mem": "2G",
        "gres": "gpu:a100:2,nvme:5",
    }


@pytest.mark.parametrize(
    ("body", "sizes", "expected"),
    [
        ("srun -N 2 python t.py", "nodes: [1, 2]", "--nodes 2, but a run needs 1. Write $SLURM_NN"),
        ("srun -n8 python t.py", "nodes: [1, 2]", "--ntasks 8, but a run needs 4. Write $SLURM_NT"),
        ("N=2\nsrun torchrun --nnodes=$N t.py", "nodes: [2, 4]", "--nnodes 2, but a run needs 4"),
        (f"srun {TORCHRUN} 4 t.py", "ranks: [2, 4]", "--nproc-per-node 4, but a run needs 2"),
        ("mpirun -np 8 python t.py", "nodes: [2, 3]", "-np 8, but a run needs 12"),
        ("torchrun --standalone t.py", "nodes: [1, 2]", "--standalone keeps"),
        ("export WORLD_SIZE=2\nsrun python t.py", "nodes: [1]", "WORLD_SIZE 2, but a run needs 1"),
        ("export MASTER_ADDR=localhost\npython t.py", "nodes: [2]", "meet at localhost"),
        ("#SBATCH hetjob\nsrun python t.py", "nodes: [1]", "heterogeneous"),
        ("#SBATCH --mem = 4G", "nodes: [1]", "`4G` in its #SBATCH lines belongs to no option"),
        ("sbatch other.sbatch", "nodes: [1]", "rankscope record --out"),
    ],
)
def test_a_script_that_cannot_give_a_size_is_refused(job, body, sizes, expected):
    with pytest.raises(RankscopeError) as raised:
        job("-N 2 --gres gpu:4", body, sizes=sizes)
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    "line",
    [
        "export MASTER_ADDR=${MASTER_ADDR:-localhost} WORLD_SIZE=${WORLD_SIZE:-1}",
        'if [ "$SLURM_JOB_ID" ]; then MASTER_ADDR=$(hostname); else MASTER_ADDR=127.0.0.1; fi',
    ],
)
def test_a_fallback_for_use_without_a_cluster_is_no_obstacle(job, line):
    assert job("-N 2", f"{line}\npython t.py").plan.sizes == [(1, 1), (2, 2)]


def test_a_wrapper_may_submit_a_job_once_it_has_trained(draft, project):
    campaign = "command: bash both.sh\nmatrix: {ranks: 1}"
    (project.folder / "both.sh").write_text("python t.py\nsbatch evaluate.sh\n")
    (project.folder / "t.py").write_text("loss.backward()")
    assert draft(campaign).plan.sizes == [(1, 1)]
    (project.folder / "t.py").write_text("prepare_data()")
    with pytest.raises(RankscopeError, match="rankscope record"):
        draft(campaign)


def test_a_branch_for_another_size_and_a_resubmission_are_no_obstacle(job):
    body = f"""
if [ $SLURM_NNODES = 1 ]; then srun torchrun --standalone --nproc_per_node 2 t.py
else srun {TORCHRUN} 2 t.py; fi
sbatch $0"""
    assert job("-N 2", body).plan.sizes == [(2, 1), (4, 2)]


@pytest.mark.parametrize(
    ("settings", "warned"), [("", False), ("window: {stop: false}", True), ("writable: a", True)]
)
def test_only_runs_that_write_for_real_are_said_to_overwrite(draft, settings, warned):
    notes = draft(f"command: python solver.py\nmatrix: {{ranks: 1}}\n{settings}").notes
    assert any("may overwrite" in note for note in notes) == warned
