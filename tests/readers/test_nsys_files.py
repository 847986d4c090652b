"""Files of Nsight Systems as they may arrive: packed, cut, damaged or something else."""

import gzip
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankscope
from rankscope._pipeline.readers.stream import Unreadable
from tests.nsys_exports import Export, read

SAMPLE = Path(__file__).parents[1] / "fixtures" / "samples" / "nsys" / "two_ranks.sqlite.gz"
"""nsys_job.c on two ranks under nsys 2026.1, less all that tells of the machine."""
PLAIN = gzip.decompress(SAMPLE.read_bytes())


def changed(path, *statements):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(";".join(statements))
    return path


def test_the_recorded_sample_reads_the_same_packed_or_not_under_any_name(tmp_path):
    (tmp_path / "a b?#%.json").write_bytes(PLAIN)
    for packed, plain in zip(read(SAMPLE), read(tmp_path / "a b?#%.json"), strict=True):
        assert packed.header == plain.header
        assert packed.events.equals(plain.events)
    assert len(list(tmp_path.iterdir())) == 1
    table = rankscope.open(SAMPLE).table("collectives").query("op == 'all_reduce'")
    assert table["last_rank"].tolist()[::2] == [1] * 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN[:20], "cut off at 20 bytes"),
        (PLAIN[:-4096], f"cut off at {len(PLAIN) - 4096:,} of {len(PLAIN):,} bytes"),
        (SAMPLE.read_bytes()[:-2000], "gzip data is cut off"),
        (PLAIN[:4096] + bytes(len(PLAIN) - 4096), "damaged SQLite database"),
    ],
    ids=["header", "pages", "gzip", "zeroed"],
)
def test_damage_is_named(tmp_path, content, cause):
    (tmp_path / "a.sqlite").write_bytes(content)
    with pytest.raises(rankscope.RankscopeError, match=cause):
        rankscope.open(tmp_path / "a.sqlite")


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (["customers"], "no export of Nsight Systems"),
        (["StringTable", "CUPTI_ACTIVITY_KIND_RUNTIME"], "nvprof"),
        (["StringIds", "NVTX_EVENTS"], "without events"),
    ],
)
def test_a_database_without_a_profile_says_why(tmp_path, tables, cause):
    with pytest.raises(Unreadable, match=cause):
        read(changed(tmp_path / "a.db", *(f"CREATE TABLE {name} (start)" for name in tables)))


def test_a_raw_stream_says_how_to_import_it(tmp_path):
    (tmp_path / "report.qdstrm").write_bytes(bytes(range(256)))
    with pytest.raises(rankscope.RankscopeError, match="QdstrmImporter"):
        rankscope.open(tmp_path / "report.qdstrm")


def test_rows_that_are_still_in_the_write_ahead_log_are_read(tmp_path):
    path = Export().kernel("a", 1, 2).write(tmp_path / "open" / "a.sqlite")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; UPDATE StringIds SET value = 'b'")
        copied = shutil.copytree(path.parent, tmp_path / "copied")
    before = {file: file.read_bytes() for file in copied.iterdir()}
    (part,) = read(copied / "a.sqlite")
    assert part.events["name"].tolist() == ["b"]
    assert {file: file.read_bytes() for file in copied.iterdir()} == before


def test_names_alone_are_no_events(tmp_path):
    with pytest.raises(Unreadable, match="without events"):
        read(Export().mark("hello", 1).write(tmp_path / "a.sqlite"))


def test_a_view_is_never_run(tmp_path):
    endless = "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start FROM n) SELECT * FROM n"
    path = Export().kernel("a", 1, 2).write(tmp_path / "a.sqlite")
    (part,) = read(changed(path, f"CREATE VIEW NVTX_EVENTS AS {endless}"))
    assert part.events["name"].tolist() == ["a"]


def test_impossible_times_are_counted_and_bad_text_is_kept(tmp_path):
    export = Export().kernel("good", 50_000, 50_001).kernel("backwards", 50_009, 50_002)
    export.kernel("at zero", 0, 50_000).kernel("no end", 50_000, None).kernel(
        "text", 50_003, 50_004
    )
    path = changed(
        export.write(tmp_path / "a.sqlite"),
        "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = 'soon' WHERE start = 50003000",
        "UPDATE StringIds SET value = CAST(x'67ff' AS TEXT) WHERE value = 'good'",
    )
    (part,) = read(path)
    assert (part.events["name"].tolist(), part.notes) == (["g\ufffd"], {"bad_times": 4})


def test_a_text_past_the_limit_is_refused(tmp_path):
    with pytest.raises(Unreadable, match="limit of 16 MiB"):
        read(Export().range("x" * (17 << 20), 1, 2).write(tmp_path / "a.sqlite"))


@settings(max_examples=60)
@given(
    st.dictionaries(st.integers(16, len(PLAIN) - 1), st.integers(0, 255), min_size=1, max_size=40)
)
def test_any_damage_gives_sound_events_or_a_message(tmp_path_factory, damage):
    path, content = tmp_path_factory.mktemp("damage") / "a.sqlite", bytearray(PLAIN)
    for at, byte in damage.items():
        content[at] = byte
    path.write_bytes(content)
    with suppress(Unreadable):
        for part in read(path):
            assert part.events.empty or (part.events["duration_ns"] >= 0).all()


def test_a_sendrecv_with_one_peer_is_a_message_each_way():
    table = rankscope.open(SAMPLE).table("collectives").query("bytes == 400")
    assert sorted(table["group"]) == ["0->1"] * 3 + ["1->0"] * 3
    assert (table["ranks_found"] == 2).all()
