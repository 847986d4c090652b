"""`run` refuses a script that submits itself, and no other."""

import pytest

from rankscope._pipeline.campaign import submitters

SUBMIT = "submitit.AutoExecutor('logs').submit(work)"
SWITCH = "parser.add_argument('--on-slurm', action='store_true')"
HYDRA = "@hydra.main(config_path='conf', config_name='main')\ndef main(cfg): ...\nmain()"


@pytest.mark.parametrize(
    ("source", "arguments", "how"),
    [
        (f"def main():\n  {SUBMIT}\nif __name__ == '__main__':\n  main()", "", "submitit"),
        ("ex = SlurmExecutor('l')\nfor lr in 1, 2:\n  ex.map_array(work, [lr])", "", "submitit"),
        ("from helper import launch\nlaunch()", "", "submitit"),
        (f"if not args.data:\n  raise ValueError\n{SUBMIT}", "", "submitit"),
        ("subprocess.run(['sbatch', 'job'])", "", "sbatch"),
        ("line = f'cd a && sbatch {job}'\nos.system(line)", "", "sbatch"),
        (f"{SWITCH}\nif args.on_slurm:\n  {SUBMIT}\nelse:\n  work()", "--on-slurm", "submitit"),
        (f"{SWITCH}\nif args.on_slurm:\n  {SUBMIT}\nelse:\n  work()", "", None),
        (f"if args.where == 'slurm':\n  {SUBMIT}", "--where slurm", "submitit"),
        (f"def main():\n  if here():\n    return work()\n  {SUBMIT}\nmain()", "", None),
        ("import submitit\nprint('sbatch job', submitit.JobEnvironment())", "", None),
        ("from helper import launch\nwork()", "", None),
        ("submitit.AutoExecutor('l', cluster='debug').submit(work)", "", None),
        ("ThreadPoolExecutor().submit(work)", "", None),
        ("def again(*_):\n  os.system('sbatch job')\nsignal.signal(10, again)", "", None),
        ("loss.backward()\nos.system('sbatch evaluate')", "", None),
        ("def broken(:", "", None),
        (HYDRA, "-m hydra/launcher=submitit_slurm +bs=8,32", "Hydra's launcher"),
        (HYDRA, "--multirun hydra/launcher=ours", "Hydra's launcher"),
        (HYDRA, "-m +experiment=big", "Hydra's launcher"),
        (HYDRA, "--config-name sweep", "Hydra's launcher"),
        (HYDRA, "--config-name sweep hydra/launcher=basic", None),
        (HYDRA, "hydra/launcher=submitit_slurm", None),
        (HYDRA, "-m +bs=8,32", None),
    ],
)
def test_only_a_sure_submission_counts(tmp_path, source, arguments, how):
    files = {
        "t.py": source,
        "helper.py": f"def launch():\n  {SUBMIT}",
        "conf/main.yaml": "defaults:\n  - _self_\n  # - override hydra/launcher: submitit_slurm",
        "conf/sweep.yaml": "defaults:\n  - experiment: big\nhydra:\n  mode: MULTIRUN",
        "conf/experiment/big.yaml": "defaults:\n  - override /hydra/launcher: ours",
        "conf/hydra/launcher/ours.yaml": "defaults:\n  - submitit_slurm",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert submitters.how(["python", "t.py", *arguments.split()], tmp_path) == how


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("A=1 python t.py {nodes}", "A=1 rankscope record --out out -- python t.py 2"),
        ("bash calls_python", "rankscope record --out out -- bash calls_python"),
        ("bash calls_sbatch", "rankscope record --out out -- bash calls_sbatch"),
    ],
)
def test_the_refusal_gives_the_line_to_use(project, command, line):
    (project.folder / "t.py").write_text(SUBMIT)
    (project.folder / "calls_python").write_text("python t.py")
    (project.folder / "calls_sbatch").write_text("python prepare.py\nid=$(sbatch --parsable job)")
    done = project.cli("run", "--nodes", "2,4", "--out", "out", "--", *command.split(), status=2)
    assert done.stderr.splitlines()[-1] == f"  {line}"
    assert not project.out.exists()
