"""A trace that was replaced is read again, however like the old one it looks."""

import os
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from rankscope._pipeline.merge import sources
from tests.traces import Trace, table, values, write_campaign


def text(step_us):
    """The step lies far from both ends of the file."""
    padding = " " * 50_000
    events = Trace().step(1, 0, step_us).operator("aten::mm", 5, 50).text()
    return padding + events + padding


def overwritten(path, content):
    path.write_text(content)


def moved_over(path, content):
    path.with_name(".new").write_text(content)
    path.with_name(".new").replace(path)


def unpacked_again(path, content):
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    path.write_text(content)


@pytest.mark.parametrize("replace", [overwritten, moved_over, unpacked_again])
@pytest.mark.parametrize("is_campaign", [False, True])
def test_the_same_size_and_date_hide_no_new_trace(tmp_path, replace, is_campaign):
    source = folder = tmp_path / "job"
    if is_campaign:
        folder = write_campaign(source, {"one": {}}) / "runs" / "one" / "ranks"
    folder.mkdir(parents=True, exist_ok=True)
    for step_us in (200, 300):
        replace(folder / "rank0.json", text(step_us))
        os.utime(folder / "rank0.json", (1e9, 1e9))
        assert values(table("steps", source), "step_us") == [step_us]


def test_a_file_system_without_times_of_change_leaves_the_ends_to_tell(tmp_path):
    path, stamps = tmp_path / "trace", set()
    for content in ("a" * 99_999, "b" + "a" * 99_998, "a" * 99_998 + "b"):
        path.write_text(content)
        stamps.add(sources._stamp(path, SimpleNamespace(st_ino=1, st_ctime_ns=1, st_size=99_999)))
    assert len(stamps) == 3


def test_rows_in_the_log_of_a_database_make_it_another_source(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.sqlite", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE events (start)")
        before = sources.discover([tmp_path / "a.sqlite"]).files
        database.execute("INSERT INTO events VALUES (1)")
        assert sources.discover([tmp_path / "a.sqlite"]).files != before
