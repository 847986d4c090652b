from datetime import timedelta
from pathlib import Path

import pytest

from rankscope._pipeline.campaign import documents, driver, plan, planner
from rankscope._pipeline.campaign.folder import read_runs
from rankscope.errors import RankscopeError
from tests.nsys_tool import path_with_nsys

BASE = "command: python solver.py\nmatrix:\n  ranks: [1, 2]\n"
WORKFLOWS = Path(__file__).parents[2] / "workflows"


def runs(drafted):
    return plan.expand(drafted.folder, drafted.plan)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BASE + "repeat: 3", ":4: repeat: unknown key. Did you mean `repeats`?"),
        (BASE + "window:\n  warm_up: 3", ":5: window.warm_up: unknown key. Did you mean `warmup`?"),
        (BASE + "ranks-per-node: 2", ":4: ranks-per-node: unknown key. Did you mean `ranks_per_"),
        (BASE + "warmup: 3", ":4: warmup: belongs under `window:`"),
        (BASE + "window:\n  repeats: 3", ":5: window.repeats: belongs at the top level"),
        (BASE + "  repeats: 3", ":4: matrix.repeats: is never used"),
        (BASE.replace("command", "comand"), ":1: comand: unknown key. Did you mean `command`?"),
        (BASE.replace("ranks", "rank"), ":3: matrix.rank: unknown size. Did you mean `ranks`?"),
        (BASE + "profilers:\n- none\n- troch", ":6: profilers: `troch` is not known. Did you mean"),
        (BASE + "scaling: week", ":4: scaling: `week` is not known. Did you mean `weak`?"),
        (BASE + "site: perlmuter", ":4: site: `perlmuter` is not a known site. Did you mean `perl"),
        (BASE + "repeats: 2\nrepeats: 3", ":5: repeats: already set on line 4"),
        (BASE + "repeats: 0", ":4: repeats: should be greater than or equal to 1, not `0`"),
        (BASE + "repeats: 5001", ":2: matrix: makes more than 10,000 runs"),
        (BASE + "time: soon", ":4: time: `soon` is not a length of time"),
        (BASE + "time: 0", ":4: time: `0` is not a length of time"),
        (BASE + "time: PT0S", ":4: time: `PT0S` is not a length of time"),
        (BASE + "workdir: ~nobody-here/x", ":4: workdir: there is no folder"),
        (BASE + "site: ~nobody-here/x.yaml", ":4: site: there is no site file"),
        (BASE + 'workdir: "a\\0"', ":4: workdir: holds a character that no program can be given"),
        (BASE + "sbatch: [-N 4]", ":4: sbatch: rankscope sets --nodes itself"),
        (
            BASE + "batch_size: 9\nscaling: strong",
            ":4: batch_size: 9 samples do not divide",
        ),
        (BASE + "  nodes: [1]", ":2: matrix: give `ranks` or `nodes`, not both"),
        (BASE.replace("2]", "two]"), ":3: matrix.ranks: should be a valid integer, not `two`"),
        (BASE.replace("2]", "1]"), ":3: matrix.ranks: `1` is listed twice"),
        (BASE.replace("2]", "2") + "repeats: 2\n", ":3: not valid YAML"),
        (BASE.replace("  ranks", "\tranks"), "Use spaces in place of tabs"),
        (BASE.replace(".py", ".py {widht}") + "  width: [1]", "known. Did you mean {width}?"),
        (BASE.replace(".py", ".py {batch_size}"), ":1: command: uses {batch_size}"),
        (BASE.replace(".py", ".py > log"), ":1: command: no shell reads the command"),
        (BASE.replace(".py", ".py 'open"), ":1: command: no closing quotation"),
        (BASE.replace(".py", ".py \u2013lr 1"), "word processor"),
        (BASE.replace("solver", "slover"), ":1: command: there is no slover.py in"),
        (BASE.replace("python", "pyhton"), ":1: command: `pyhton` is not a program"),
        (BASE.replace("python", "srun python"), ":1: command: rankscope calls srun itself"),
        (BASE.replace("python", "A=1 srun python"), ":1: command: rankscope calls srun itself"),
        (BASE.replace("python", "/bin/srun python"), ":1: command: rankscope calls srun itself"),
        (BASE.replace("python", "torchrun --nproc_per_node=2"), "Write {ranks_per_node} there"),
        ("matrix:\n  ranks: 1", ": command: is missing"),
        ("", ": expected one set of `key: value` lines"),
        (BASE + "env: &e\n  A: *e", ": an alias refers to itself"),
        ("\0\1\2", ": not a text file"),
    ],
)
def test_a_mistake_gets_its_place_and_a_remedy(draft, project, text, expected):
    with pytest.raises(RankscopeError) as raised:
        draft(text)
    assert str(raised.value).startswith(str(project.folder / "campaign.yaml"))
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("1:30:00", 5400),
        ("00:10:00", 600),
        ("30", 1800),
        ("10:30", 630),
        ("1-12", 129600),
        ("1-00:30", 88200),
        ("2-01:00:05", 176405),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("45s", 45),
    ],
)
def test_times_mean_what_they_mean_to_slurm(draft, project, typed, seconds):
    drafted = draft(f"{BASE}time: {typed}").plan
    assert drafted.site.time == timedelta(seconds=seconds)
    plan.save(project.folder, drafted)
    assert plan.load(project.folder).site.time == timedelta(seconds=seconds)


def test_yaml_guesses_no_types_for_the_users_own_values(draft):
    typed = ["no", "010", "1e-3", "1:30", "1.10", "null", "2024-01-02", "0x1F", "1_000"]
    text = "command: [python, solver.py, {x}]\naccount: 0123\nenv: {A: off, B: 1.0}\n"
    drafted = draft(f"{text}matrix:\n  ranks: 1\n  x: [{', '.join(typed)}]")
    assert [run.command[-1] for run in runs(drafted)] == typed
    assert drafted.plan.site.account == "0123"
    assert drafted.plan.site.env == {"A": "off", "B": "1.0"}


@pytest.mark.parametrize(
    "saved",
    [
        BASE.encode("utf-8-sig"),
        BASE.encode("utf-16"),
        BASE.replace("\n", "\r\n").encode(),
        f"# caf\u00e9\n{BASE}".encode("cp1252"),
        BASE.replace("  ", "\u00a0\u00a0").replace(": ", ":\u00a0").encode(),
        BASE.replace("\n", "\t\n").encode(),
        BASE.replace("[1, 2]", "2, 1").encode(),
        BASE.replace("python", "|\n  python \\\n   ").encode(),
        f"```yaml\n{BASE}```\n".encode(),
        f"---\n{BASE}window:\n...\n".encode(),
    ],
)
def test_files_as_people_save_them_read_alike(draft, saved):
    found = [(run.ranks, run.command) for run in runs(draft(saved))]
    assert found == [(1, ["python", "solver.py"]), (2, ["python", "solver.py"])]


@pytest.mark.parametrize("env", ["{A: caf\u00e9}", "{caf\u00e9: a}"])
def test_a_setting_in_an_unknown_encoding_is_not_guessed(draft, env):
    with pytest.raises(RankscopeError, match=r":1: env.*unknown encoding. Save the file as UTF-8"):
        draft(f"env: {env}\n{BASE}".encode("cp1252"))


@pytest.mark.parametrize(
    ("start", "kept", "env"),
    [
        ("A=1 B=x=y", [], {"A": "1", "B": "x=y"}),
        ("env A=1", [], {"A": "1"}),
        ("env --unset=A", ["env", "--unset=A"], {}),
    ],
)
def test_leading_assignments_become_variables(draft, start, kept, env):
    drafted = draft(BASE.replace("python", f"{start} python")).plan
    assert (drafted.campaign.command, drafted.site.env) == ([*kept, "python", "solver.py"], env)


@pytest.mark.parametrize("place", ["command", "variable", "out"])
def test_bytes_that_are_no_utf8_are_refused_before_anything_is_written(project, monkeypatch, place):
    texts = {"command": "a", "variable": "a", "out": "a", place: "caf\udce9"}
    monkeypatch.setenv("NCCL_DEBUG_FILE", texts["variable"])
    typed = {"command": ["python", "solver.py", texts["command"]], "matrix": {"ranks": "1"}}
    with pytest.raises(RankscopeError, match=r"caf\\udce9.* is not UTF-8"):
        planner.draft(documents.Document("", typed), project.folder, Path(texts["out"]), False)


def test_a_folder_of_a_later_format_is_neither_read_nor_resumed(draft, project):
    planned = draft(BASE).plan
    driver.create(project.out, planned)
    plan.save(project.out, planned.model_copy(update={"format_version": 2}))
    for read in (plan.load, read_runs):
        with pytest.raises(RankscopeError, match=r"format 2, .* Upgrade rankscope"):
            read(project.out)


def test_every_combination_is_a_run(draft, project):
    text = """
command: python solver.py {width} {batch_size} {ranks}/{nodes}/{ranks_per_node} {run_dir}
matrix: {nodes: [1, 2], width: [64, 128]}
site: slurm
gpus_per_node: 4
profilers: torch, none
repeats: 3
batch_size: 256
scaling: strong
"""
    found = {run.name: run for run in runs(draft(text))}
    assert len(found) == 24
    run = found["width=128-r8-none-2"]
    assert run.command[2:] == ["128", "32", "8/2/4", f"{project.out}/runs/{run.name}/output"]
    assert (run.config, run.mode, run.samples_per_step, run.gpus) == ("width=128", "strong", 256, 8)


def test_weak_scaling_keeps_each_ranks_batch(draft):
    found = runs(draft(BASE.replace(".py", ".py {batch_size}") + "batch_size: 32"))
    assert [(run.command[-1], run.samples_per_step) for run in found] == [("32", 32), ("32", 64)]


def test_values_that_look_alike_in_a_file_name_get_folders_of_their_own(draft):
    text = 'command: python solver.py {x}\nmatrix:\n  ranks: 1\n  x: [a/b, a b, a_b, A_b, "../c"]'
    names = [run.name for run in runs(draft(text))]
    assert len({name.lower() for name in names}) == 5
    assert not any("/" in name for name in names)


def test_ranks_fill_nodes_evenly_or_are_refused(draft):
    text = BASE + "site: slurm\ngpus_per_node: 4"
    assert draft(text.replace("1, 2", "1, 4, 6, 16")).plan.sizes == [
        (1, 1),
        (4, 1),
        (6, 2),
        (16, 4),
    ]
    with pytest.raises(RankscopeError, match="5 ranks do not spread evenly over 2 nodes"):
        draft(text.replace("1, 2", "5"))


@pytest.mark.parametrize("path", sorted(set(WORKFLOWS.glob("*.yaml"))), ids=lambda path: path.stem)
def test_shipped_campaigns_are_valid(path, project, monkeypatch):
    monkeypatch.setenv("PATH", path_with_nsys())
    (project.folder / "train.py").touch()
    home = project.folder if path.stem == "starter" else WORKFLOWS
    assert len(runs(planner.draft(documents.read(path), home, project.out, False))) >= 2


def test_every_commented_setting_of_init_is_valid(project):
    project.cli("init")
    path = project.folder / "campaign.yaml"
    head, rest = path.read_text().split("command: python train.py")
    lines = [line for line in rest.splitlines() if not line.rstrip().endswith((".", "Slurm:"))]
    settings = "\n".join(line.replace("# ", "", line.lstrip().startswith("#")) for line in lines)
    path.write_text(f"{head}command: python train.py {{width}}\n{settings}")
    assert "#SBATCH --account=my-project" in project.run("--dry-run").stdout
    assert "File exists" in project.cli("init", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--ranks", "1,x"], "error: --ranks: should be a valid integer, not `x`."),
        (["--ranks", "1", "--profiler", "troch"], "error: --profiler: `troch` is not known. Did"),
        (["--ranks", "1", "--nodes", "1"], "error: Give --ranks or --nodes, not both."),
        ([], "error: Give a campaign file, or sizes and a command"),
    ],
)
def test_a_wrong_flag_is_named_and_nothing_is_written(project, flags, expected):
    done = project.cli("run", "--out", "out", *flags, "--", "python", "solver.py", status=2)
    assert done.stderr.startswith(expected)
    assert not project.out.exists()
