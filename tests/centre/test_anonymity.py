"""With --anonymize, no file and no line of output names a user or a job."""

import re

import pytest

from rankscope.errors import RankscopeError
from tests.centre.dumps import job, report, run, shared, size, table, write

NAMES = "lovelace|franklin|quarks|maize"
PHYSICS = job(1, gpus=1, User="lovelace", JobName="quarks")
BIOLOGY = job(2, Account="biology", User="franklin", JobName="maize")


def names_in(folder):
    texts = (
        str(path.relative_to(folder)) + (path.read_text() if path.is_file() else "")
        for path in folder.rglob("*")
    )
    return set(re.findall(NAMES, "".join(texts)))


@pytest.fixture
def allocation(tmp_path):
    def written(rows, *options, out="out"):
        return run(
            "allocation", "--sacct", write(tmp_path, rows), "--out", tmp_path / out, *options
        )

    return written


def test_earlier_reports_lose_their_names_and_a_users_file_stays(allocation, tmp_path):
    out = tmp_path / "out"
    allocation([PHYSICS, BIOLOGY, BIOLOGY | {"JobIDRaw": 3, "Account": "geology"}])
    (out / "physics" / ".jobs.csv.0123abcd.tmp").write_text("lovelace")
    (out / "biology" / "users.csv").write_text("mine")
    (out / "geology" / "report.json").unlink()
    assert len(names_in(out)) == 4
    assert "files of your own" in allocation([PHYSICS], "--anonymize").stderr
    assert names_in(out) == set()
    assert [path.read_text() for path in (out / "biology").iterdir()] == ["mine"]
    assert not (out / "geology").exists()


def test_an_anonymous_report_stays_until_it_is_written_with_names(allocation, tmp_path):
    allocation([BIOLOGY], "--anonymize")
    assert "your own" not in allocation([PHYSICS], "--anonymize").stderr
    assert report(tmp_path / "out" / "biology")["tables"]["account"][0]["cpu_hours"] == 4
    allocation([BIOLOGY])
    allocation([PHYSICS], "--anonymize")
    assert names_in(tmp_path / "out") == set()


@pytest.mark.parametrize("is_linked", [False, True])
def test_an_archive_of_named_reports_is_neither_deleted_nor_passed_on(
    allocation, tmp_path, is_linked
):
    archive = "archive" if is_linked else "out/january"
    allocation([BIOLOGY], out=archive)
    if is_linked:
        (tmp_path / "out").mkdir()
        (tmp_path / "out" / "old").symlink_to(tmp_path / archive / "biology")
    with pytest.raises(RankscopeError, match="not anonymized"):
        allocation([PHYSICS], "--anonymize")
    assert names_in(tmp_path / archive) == {"franklin", "maize"}
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_messages_name_no_file_and_quote_no_cell(tmp_path):
    dump = write(tmp_path, [PHYSICS | {"Timelimit": "quarks"}, BIOLOGY], name="lovelace.txt")
    shared(tmp_path / "in" / "good.json", size(1, []))
    damaged = shared(tmp_path / "in" / "franklin.json", size(2, []))
    damaged.write_text(damaged.read_text()[:-20])
    arguments = ["allocation", tmp_path / "in", "--sacct", dump, "--by=job"]
    assert len(set(re.findall(NAMES, run(*arguments).stderr))) == 3
    done = run(*arguments, "--anonymize")
    assert "dump 1: line 2: timelimit cannot be read" in done.stderr
    assert not re.search(NAMES, done.stdout + done.stderr)
    for unusable in ([damaged, "--sacct", dump], ["--sacct", damaged]):
        with pytest.raises(RankscopeError) as raised:
            run("allocation", *unusable, "--anonymize")
        assert not re.search(NAMES, str(raised.value))


def test_what_is_named_after_a_user_is_numbered_too(tmp_path):
    (tmp_path / "grants").write_text("def-lovelace: {gpu_hours: 10}\nfranklin: {charge: 1}")
    own = PHYSICS | {"Account": "def-Lovelace", "Partition": "lovelace_nodes"}
    options = ["--grants", tmp_path / "grants", "--anonymize", "--out", tmp_path / "out"]
    rows = table("--sacct", write(tmp_path, [own, BIOLOGY]), *options)
    assert [(row["account"], row["jobs"], row["grant_share"]) for row in rows] == [
        ("account-1", 1, 0.1),
        ("account-2", 0, 0),
        ("biology", 1, None),
    ]
    assert names_in(tmp_path / "out") == set()
