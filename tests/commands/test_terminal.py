"""Help, completion and progress."""

import json
import os
import pty
import shlex
import subprocess
import sys
import tomllib
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import typer.main

from rankscope._analysis.tables.registry import TABLES
from rankscope._base import progress
from rankscope._base.engine import LocalEngine
from rankscope._cli import bars
from rankscope._cli.main import COMMANDS, app, main
from tests.centre import dumps
from tests.traces import Trace, write_all

ROOT = Path(__file__).parents[2]


def traces(folder, ranks=2):
    return write_all(
        folder, [Trace(r, ranks).step(1, 0, 9).operator("aten::mm", 1, 5) for r in range(ranks)]
    )


def test_the_version_is_the_projects(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert cli("--version").stdout == f"rankscope {version}\n"


def test_help_loads_no_large_library_and_cuts_no_line():
    command = [sys.executable, "-X", "importtime", "-m", "rankscope", "-h"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "h5py", "pydantic", "dask", "rich"}
    assert "..." not in done.stdout.partition("Commands:")[2]


@pytest.mark.parametrize("function", COMMANDS, ids=lambda function: function.__name__)
def test_each_command_has_examples_that_it_accepts(function):
    name = function.__name__
    lines = [line.partition(f"rankscope {name}") for line in function.__doc__.splitlines()]
    examples = [arguments for _, found, arguments in lines if found]
    assert examples
    command = typer.main.get_command(app).commands[name]
    for arguments in examples:
        command.make_context(name, shlex.split(arguments))


def test_table_without_a_name_lists_them_all(cli):
    listed = json.loads(cli("table", "--format=json").stdout)
    assert [row["table"] for row in listed] == list(TABLES)


@pytest.mark.parametrize(("word", "hint"), [("steps", "steps study"), ("mine/", "steps mine/")])
def test_half_a_table_command_gets_the_other_half(cli, word, hint):
    done = cli("table", word)
    assert (done.returncode, f"`rankscope table {hint}`" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("typed", "offered"), [("ver", ["verify"]), ("table st", ["stacks", "steps", "stragglers"])]
)
def test_bash_completes_commands_and_tables(cli, typed, offered):
    words = {"COMP_WORDS": f"rankscope {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = cli(env=os.environ | words | {"_RANKSCOPE_COMPLETE": "complete_bash"})
    assert done.stdout.split() == offered


def test_a_terminal_gets_bars_and_a_log_does_not(cli, tmp_path):
    source = traces(tmp_path / "traces", 16)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rankscope", "report", source, "--out", tmp_path / "report"]
    environment, seen = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while block := os.read(ours, 4096):
                seen += block
    os.close(ours)
    assert b"Reading files" in seen
    assert b"Working out tables" in seen
    assert seen.rfind(b"\x1b[?25h") > seen.rfind(b"\x1b[?25l"), "the cursor stays hidden"
    logged = cli("report", source, "--out", tmp_path / "report")
    assert (logged.returncode, "\x1b" in logged.stderr) == (0, False)


def test_a_log_gets_a_line_every_half_minute(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(bars.time, "monotonic", lambda: now[0])
    with progress.shown_by(bars.display):
        for _ in progress.each("Reading", range(7)):
            now[0] += 11
    assert capsys.readouterr().err == "Reading: 3 of 7\nReading: 6 of 7\n"


@pytest.mark.parametrize("cores", [1, 2])
def test_the_engine_counts_each_task_once(cores):
    counted = []

    def display(doing, total):
        return nullcontext(lambda: counted.append((doing, total)))

    with progress.shown_by(display):
        assert LocalEngine(cores).map(abs, [-1, -2, -3], "Signs", small=False) == [1, 2, 3]
    assert counted == [("Signs", 3)] * 3


@pytest.mark.parametrize(
    "typed",
    [
        "export traces --out corrupt.gz",
        "export traces --out loop/timeline.json",
        f"export traces --out {'x' * 300}",
        "merge traces --out loop/store.h5",
        f"share traces --out {'x' * 300}",
        "table runs loop",
        *(f"{command} loop" for command in ("status", "cancel", "resume", "verify")),
    ],
    ids=lambda typed: typed[:40],
)
def test_an_unusable_path_gets_a_message_that_names_it(tmp_path, monkeypatch, capsys, typed):
    traces(tmp_path / "traces")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "corrupt.gz").write_bytes(b"\x1f\x8b\x08\0" + b"no deflate data" * 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["rankscope", *typed.split()])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert typed.split()[-1].partition("/")[0] in capsys.readouterr().err.splitlines()[-1]


def test_allocation_counts_the_accounts_as_it_writes_their_reports(tmp_path):
    dump, counted = dumps.write(tmp_path, [dumps.job(1), dumps.job(2, Account="biology")]), []
    with progress.shown_by(lambda *task: nullcontext(lambda: counted.append(task))):
        dumps.run("allocation", "--sacct", dump, "--out", tmp_path / "reports")
    assert counted.count(("Writing reports", 2)) == 2
