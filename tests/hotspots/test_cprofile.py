import cProfile
import json
import marshal
import pstats
import struct
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope._pipeline.readers import cprofile
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.unmarshal import Unmarshaller
from tests.profiles import SAMPLES, by_name, read, write_pstats, written
from tests.traces import table, values


@pytest.mark.parametrize("path", sorted((SAMPLES / "cprofile").iterdir()), ids=lambda p: p.name)
def test_files_of_other_pythons(path):
    ((found, header),) = read(path)
    assert (by_name(found, "calls")["fib"], by_name(found, "line")["fib"]) == (177, 4)
    assert sorted(found.arcs["calls"])[-2:] == [1, 176]
    assert header.notes == []


def test_a_file_of_python_2_is_refused():
    with pytest.raises(Unreadable, match="of Python 2, which is not read"):
        read(SAMPLES.parent / "python2.7.pstats")


def test_a_fresh_profile_equals_pythons_own_reading(tmp_path):
    with cProfile.Profile() as profiler:
        json.dumps({"nested": [[[1.5]] * 20] * 20}, indent=1)
    profiler.dump_stats(path := tmp_path / "job.prof")
    expected = {
        (name, None if file == "~" else file, calls, own, inclusive)
        for (file, _, name), (_, calls, own, inclusive, _) in pstats.Stats(str(path)).stats.items()
    }
    columns = ("function", "file", "calls", "self_cost", "inclusive_cost")
    assert set(values(table("hotspots", path), *columns)) == expected


_KEYS = st.tuples(st.text(), st.integers(0, 2**59), st.text())


@given(st.dictionaries(_KEYS, st.tuples(_KEYS, st.floats(allow_nan=False))), st.integers(2, 4))
def test_what_marshal_writes_is_read_back(data, version):
    assert dict(Unmarshaller(marshal.dumps(data, version)).pairs()) == data


def test_a_cut_file_keeps_its_whole_functions(tmp_path):
    path = write_pstats(tmp_path / "p", first=1.0, second=2.0)
    ((found, header),) = read(written(path, path.read_bytes()[:-12]))
    assert (by_name(found), found.profile.total) == ({"first": 1}, None)
    assert header.notes[0].code == "cut_short"


_START = b"{" + marshal.dumps(("a.py", 1, "f"), 2)
_HUGE = struct.pack("<i", 2**31 - 1)


@pytest.mark.parametrize(
    "rest",
    [
        b"(" + _HUGE,
        b"[" + _HUGE,
        b"u" + _HUGE,
        b"l" + _HUGE,
        b"r" + _HUGE,
        b")\x01" * 100_000,
        b"{" * 100_000,
        marshal.dumps(compile("1", "", "eval")),
        marshal.dumps((1, 1, float("inf"), 1.0, {}), 2),
    ],
    ids=["tuple", "list", "text", "long", "reference", "deep", "deep dict", "code", "infinite"],
)
def test_sizes_that_a_file_states_are_not_believed(tmp_path, rest):
    path = written(tmp_path / "p", _START + rest)
    tracemalloc.start()
    with pytest.raises(Unreadable, match=r"damaged before its first function|compiled code"):
        read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_one_list_of_callers_cannot_be_repeated_without_end(tmp_path):
    keys = [("a.py", line, "f") for line in range(2000)]
    shared = (1, 1, 1.0, 1.0, dict.fromkeys(keys, 1))
    path = written(tmp_path / "p", marshal.dumps(dict.fromkeys(keys, shared)))
    ((found, header),) = read(path)
    assert len(found.arcs["calls"]) < path.stat().st_size
    assert header.notes[0].code == "cut_short"


def test_every_change_of_one_byte_is_survived(tmp_path):
    content, whole = (SAMPLES / "cprofile" / "python3.13.pstats").read_bytes(), 0
    for at in range(len(content)):
        for byte in (b"\xff", b"r"):
            with suppress(Unreadable):
                whole += len(read(written(tmp_path / "p", content[:at] + byte + content[at + 1 :])))
    assert len(content) < whole < 2 * len(content)


def test_an_empty_or_oversized_profile_is_refused(tmp_path, monkeypatch):
    with pytest.raises(Unreadable, match="never enabled"):
        read(write_pstats(tmp_path / "p"))
    monkeypatch.setattr(cprofile, "MAX_BYTES", 10)
    with pytest.raises(Unreadable, match="larger than the limit"):
        read(write_pstats(tmp_path / "p", first=1.0))


def test_the_printed_table_gets_the_command_that_saves_the_profile(tmp_path):
    with (tmp_path / "job.log").open("w") as log:
        pstats.Stats(str(write_pstats(tmp_path / "saved", main=1.0)), stream=log).print_stats()
    with pytest.raises(Unreadable, match="python -m cProfile -o FILE"):
        read(tmp_path / "job.log")
