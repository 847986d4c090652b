"""Input that expands without end gets one line, within a cap on memory. Large input is read."""

import gzip
import os
import resource
import subprocess

import pytest

from rankscope._pipeline.accounting.dumps import read_dumps
from rankscope._pipeline.accounting.grants import read_grants
from rankscope._pipeline.campaign import documents
from rankscope.errors import RankscopeError

HEADER = b"JobID|Account|State|JobName\n"
CAPPED = {
    "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
    "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread reserves address space.
    "timeout": 120,
}


def aliased(first, later, levels):
    lines = [f"a{n}: &a{n} {later.replace('@', f'*a{n - 1}')}" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {first}", *lines])


YAML = {
    "brackets": ("command: " + "[" * 2000 + "]" * 2000, "nested deeper"),
    "dashes": ("command:\n" + "- " * 2000 + "x", "nested deeper"),
    "chain of aliases": (aliased("x", "[@]", 2000), "nested deeper"),
    "chain of merges": (aliased("{a: b}", "{<<: @}", 2000), "nested deeper"),
    "aliases": (aliased("[x]", "[@,@,@,@,@,@,@,@,@]", 10), "aliases written out"),
    "merges": (aliased("{a: b}", "{<<: [@,@,@,@,@,@,@,@,@]}", 10), "aliases written out"),
    "aliases as keys": (aliased("[x]", "{? [@,@,@,@,@,@] : x}", 12), "aliases written out"),
    "long text": (aliased("x" * 100_000, "[@,@,@,@,@,@,@,@,@]", 4), "aliases written out"),
    "spaces": ("a" + " " * 500_000 + "b", "expected one set"),
    "large": ("# x\n" * 300_000, "larger than the limit of 1 MiB"),
}


@pytest.mark.parametrize("name", YAML)
def test_yaml_past_a_limit_is_refused(tmp_path, name):
    (tmp_path / "file.yaml").write_text(YAML[name][0])
    with pytest.raises(RankscopeError, match=rf"file\.yaml.*{YAML[name][1]}"):
        documents.read(tmp_path / "file.yaml")


def test_ordinary_anchors_and_thousands_of_grants_are_read(tmp_path):
    lines = ["a: &year {start: 2026-01-01, end: 2027-01-01, gpu_hours: 1}", "b: &b {gpu_hours: 5}"]
    lines += [f"p{n}: {{<<: [*b, *year]}}" for n in range(3000)]
    (tmp_path / "grants.yaml").write_text("\n".join(lines))
    grants = read_grants(tmp_path / "grants.yaml").grants
    assert (len(grants), grants["p2999"].amount) == (3002, 5)
    assert grants["p2999"].end - grants["p2999"].start == 365 * 86400


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "{}", "--site=local", "--dry-run"],
        ["allocation", "--sacct=-", "--site={}"],
        ["allocation", "--sacct=-", "--grants={}"],
    ],
)
def test_each_kind_of_settings_gets_one_line(cli, tmp_path, arguments):
    (tmp_path / "a.yaml").write_text(YAML["aliases"][0])
    done = cli(*(word.format(tmp_path / "a.yaml") for word in arguments), input="", **CAPPED)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "aliases written out" in done.stderr


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("yes '1|a|COMPLETED|x'", "repeats a few lines"),
        ("seq inf", "longer than the limit of 10,000,000 lines"),
        ("seq 99; cat /dev/zero", "a line is longer"),
    ],
)
def test_an_endless_pipe_gets_one_line(cli, rows, cause):
    script = f"echo 'JobID|Account|State|JobName'; {rows}"
    with subprocess.Popen(script, shell=True, stdout=subprocess.PIPE) as writer:
        done = cli("allocation", "--sacct=-", stdin=writer.stdout, **CAPPED)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


DUMPS = {
    "blank lines": (lambda: HEADER + b"\n" * 3_000_000, "repeats a few lines"),
    "endless name": (
        lambda: HEADER + b"1|a|FAILED|" + b"".join(b"x%0999d\n" % n for n in range(2000)),
        "a row of several lines is longer",
    ),
    "columns": (lambda: b"JobID" + b"|JobName" * 5000 + b"\n1" + b"|" * 5001, "no header"),
    "one id": (
        lambda: b"JobID|ElapsedRaw\n" + b"".join(b"1|%d\n" % n for n in range(20_000)),
        "lists some job ids too often",
    ),
}


@pytest.mark.parametrize("name", DUMPS)
def test_a_dump_past_a_limit_is_refused(tmp_path, name):
    (tmp_path / "dump.gz").write_bytes(gzip.compress(DUMPS[name][0](), 1))
    with pytest.raises(RankscopeError, match=DUMPS[name][1]):
        read_dumps([tmp_path / "dump.gz"])


def test_many_copies_of_one_row_are_one_attempt(tmp_path):
    row = b"1|1772323207|1772326807\n"
    (tmp_path / "dump").write_bytes(b"JobID|Start|End\n" + row * 30_000)
    assert list(read_dumps([tmp_path / "dump"]).attempts["elapsed_s"]) == [3600]


def test_a_dump_of_several_blocks_that_compresses_well_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("rankscope._pipeline.accounting.rows.BLOCK_CHARACTERS", 1 << 20)
    rows = b"".join(b"%d|a|COMPLETED|%s\n" % (n, b"x" * 1000) for n in range(9000))
    (tmp_path / "dump").write_bytes(gzip.compress(HEADER + rows))
    assert list(read_dumps([tmp_path / "dump"]).attempts["id"]) == list(map(str, range(9000)))
