"""Runs are one configuration only if they ran the same command and the same code."""

import shlex

import pytest

from rankscope._pipeline.campaign.origin import Origin
from rankscope._pipeline.merge.variants import TypedRun, split_configs
from rankscope._pipeline.store.schema import RunInfo


def ran(command="python t.py", ranks=1, *, files=None, at=1, details=None, edited_ns=0, **info):
    info = {"name": "r", "config": "default", "profiler": "none", "nodes": 1} | info
    run = RunInfo(command=shlex.split(command), ranks=ranks, **info)
    return TypedRun(run, Origin(files or {}, edited_ns=edited_ns), at, details and details.split())


def configs(*runs):
    return [info.config for info in split_configs(runs)]


@pytest.mark.parametrize(
    ("one", "four"),
    [
        ("python t.py -n 9", "/env/bin/torchrun --standalone --nproc-per-node 4 ./t.py -n 9"),
        (
            "python3 -m torch.distributed.run --rdzv_id=7 --rdzv_endpoint a:1 -m pkg.fit",
            "python -u -m torch.distributed.run --nnodes=2 --rdzv_endpoint b:1 -m pkg.fit",
        ),
        ("accelerate launch t.py", "accelerate launch --multi_gpu --num_processes 4 t.py"),
        ("torchrun --role a: --local-addr a t.py", "torchrun --role b: --local-addr b t.py"),
        ("mpirun -np 1 ./solver 64", "mpirun -np 4 ./solver 64"),
        ("sbatch job.sh", "sbatch -N2 --time=1:00 job.sh"),
        (
            "python t.py --world-size 1 --master-port 1",
            "python t.py --world-size 4 --master-port 2",
        ),
        ("python t.py trainer.devices=1", "python t.py trainer.devices=2 trainer.num_nodes=2"),
        ("python t.py --gpus 0", "python t.py --gpus 0,1"),
        ("python t.py 1", "python t.py 2"),
        ("python t.py --out runs/job7/a --run-id 7", "python t.py --out runs/job81/a --run-id 81"),
        ("python t.py --output_dir one", "python t.py --output_dir four"),
        ("python t.py --a 7 --b=x", "python t.py --b x --a 7"),
    ],
)
def test_size_rendezvous_and_job_id_leave_one_curve(one, four):
    assert configs(ran(one, job_id="7"), ran(four, 4, nodes=2, job_id="81")) == ["default"] * 2


@pytest.mark.parametrize(
    ("one", "four", "expected"),
    [
        ("t.py --model small", "t.py --model large", ["model=small", "model=large"]),
        ("t.py --layers 1", "t.py --layers 4", ["layers=1", "layers=4"]),
        ("t.py --layers 7", "t.py --layers 81", ["layers=7", "layers=81"]),
        ("t.py -n 1", "t.py -n 4", ["n=1", "n=4"]),
        ("t.py --nodes 512", "t.py --nodes 64", ["nodes=512", "nodes=64"]),
        ("t.py --rank 8", "t.py --rank 16", ["rank=8", "rank=16"]),
        ("t.py", "t.py --amp", ["amp=default", "amp=on"]),
        ("t.py --port 1 a.yaml", "t.py --port 2 b.yaml", ["arg1=a.yaml", "arg1=b.yaml"]),
        ("t.py --user hunter2", "t.py --user hunter3", ["user=value1", "user=value2"]),
        ("t.py -phunter2", "t.py -phunter3", ["arg1=value1", "arg1=value2"]),
        ("t.py --token ab=c", "t.py --token de=f", ["token=value1", "token=value2"]),
        ("env A=1 python t.py", "env A=4 python t.py", ["A=1", "A=4"]),
        ("python a.py", "python b.py", ["default", "b.py"]),
    ],
)
def test_any_other_difference_is_another_configuration(one, four, expected):
    assert configs(ran(one, job_id="7"), ran(four, 4, nodes=2, job_id="81")) == expected


def test_what_a_wrapper_script_gives_python_counts():
    runs = [ran("bash job.sh", details=f"t.py --batch {batch}") for batch in (8, 32, 8)]
    assert configs(*runs) == ["batch=8", "batch=32", "batch=8"]


def test_under_a_label_numbers_may_follow_the_size_and_nothing_else():
    def labelled(*runs):
        return configs(*(ran(f"t.py --x {x}", ranks, config="mine") for x, ranks in runs))

    assert labelled((32, 1), (16, 2)) == ["mine", "mine"]
    assert labelled((32, 1), (16, 1)) == ["mine, x=32", "mine, x=16"]
    assert labelled(("small", 1), ("large", 2)) == ["mine, x=small", "mine, x=large"]


def test_only_files_that_both_runs_read_are_compared():
    first, lazy, edited = split_configs(
        [
            ran(files={"t.py": "a"}, at=1),
            ran(files={"t.py": "a", "import ddp": "b"}, at=2),
            ran(files={"t.py": "a", "import ddp": "c"}, at=3),
        ]
    )
    assert first.config == lazy.config == f"code={first.version}" != edited.config
    assert edited.notes[0].message.startswith("the module ddp has changed")


def test_a_file_that_the_job_writes_is_no_code():
    runs = [ran(files={"t.py": "a", "scores.json": digest}) for digest in ("", "b", "c")]
    assert configs(*runs) == ["default"] * 3


@pytest.mark.parametrize(("edited_ns", "count"), [(5, 1), (15, 2)])
def test_a_run_of_the_first_release_had_the_code_only_if_that_is_older(edited_ns, count):
    resumed = ran(ranks=2, files={"t.py": "a"}, at=20, edited_ns=edited_ns)
    assert len(set(configs(ran(at=10), resumed))) == count


def test_a_run_that_never_started_does_not_split_a_campaign():
    runs = [ran(f"t.py --to runs/r{n}", n, site="local", where="local") for n in (1, 2)]
    assert configs(*runs, ran("t.py --to runs/r4", 4, site="local")) == ["default"] * 3


@pytest.mark.parametrize(
    ("name", "is_named", "ranks", "expected"),
    [
        ("SLOW", True, 2, ["SLOW=1", "SLOW=2"]),
        ("SLOW", False, 1, ["default"] * 2),
        ("SLURM_ARRAY_TASK_ID", True, 1, ["SLURM_ARRAY_TASK_ID=1", "SLURM_ARRAY_TASK_ID=2"]),
        ("NUM_GPUS", True, 2, ["default"] * 2),
        ("MASTER_PORT", True, 1, ["default"] * 2),
        ("HF_TOKEN", True, 1, ["default"] * 2),
        ("OMP_NUM_THREADS", True, 2, ["default"] * 2),
        ("OMP_NUM_THREADS", False, 1, ["OMP_NUM_THREADS=1", "OMP_NUM_THREADS=2"]),
    ],
)
def test_a_variable_counts_if_the_code_or_a_library_reads_it(name, is_named, ranks, expected):
    runs = ran(), ran(ranks=ranks)
    for run, value in zip(runs, "12", strict=True):
        run.origin.variables, run.origin.mentions = {name: value}, {name} if is_named else set()
    assert configs(*runs) == expected
