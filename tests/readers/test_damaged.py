"""Each kind of fault, in the small samples and anywhere in a large file."""

import gzip
import json
import shutil
import zlib
from itertools import islice

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rankscope._pipeline.readers import chrome_json, stream
from rankscope._pipeline.readers.chrome_json import EventArray
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope.errors import RankscopeError
from tests.traces import DAMAGED, Trace, table, values

TIMES = ("span_us", "compute_us", "comm_us", "exposed_comm_us", "exposed_memory_us", "idle_us")
CLEAN = (1750, 600, 800, 600, 100, 450)


def problems(source):
    notes = table("notes", source)
    return values(notes[notes["level"] == "warning"], "code", "count")


@pytest.mark.parametrize(
    ("name", "notes"),
    [
        *((name, []) for name in ("clean", "bom_crlf", "gzip_named_json", "header_last")),
        *((name, []) for name in ("old_categories", "not_device_work", "markup_in_name")),
        *((name, [("repaired", 2)]) for name in ("quote_in_name", "backslash_in_name")),
        *((name, [("repaired", 2)]) for name in ("control_character", "not_utf8")),
        *((name, [("repaired", 1)]) for name in ("nan_argument", "bare_array_unclosed")),
        ("zero_and_negative_times", [("bad_times", 2)]),
    ],
)
def test_a_sample_reads_as_the_clean_one(name, notes):
    path = DAMAGED / f"{name}.json"
    assert values(table("device_time", path), *TIMES) == [CLEAN]
    assert values(table("steps", path), "step", "step_us") == [(1, 1000), (2, 1000)]
    assert problems(path) == notes


def test_a_file_cut_short_keeps_its_whole_events():
    path = DAMAGED / "cut_short.json"
    assert values(table("device_time", path), "span_us", "exposed_memory_us") == [(1600, 50)]
    assert problems(path) == [("cut_short", 1)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("empty", "is empty"), ("only_bracket", "cut off before"), ("not_a_trace", "not a trace")],
)
def test_an_unusable_file_is_an_error_alone_and_skipped_among_others(name, cause, cli, tmp_path):
    path = shutil.copy(DAMAGED / f"{name}.json", tmp_path)
    done = cli("table", "steps", path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert path in done.stderr
    assert cause in done.stderr
    shutil.copy(DAMAGED / "clean.json", tmp_path)
    assert values(table("device_time", tmp_path), *TIMES) == [CLEAN]
    assert (path, "skipped") in values(table("notes", tmp_path), "file", "code")


def test_a_missing_rank_is_named(cli):
    done = cli("table", "ranks", DAMAGED / "minified_rank_2_missing", "--format", "json")
    assert [row["rank"] for row in json.loads(done.stdout)] == [0, 1, 3]
    assert "rank 2 is missing" in done.stderr


def test_two_windows_of_one_rank_add_up_without_the_time_between():
    folder = DAMAGED / "two_windows"
    for sources in ([folder], sorted(folder.iterdir())):
        assert values(table("device_time", *sources), "span_us", "idle_us") == [(3500, 900)]
        steps = values(table("steps", *sources), "step", "step_us")
        assert steps == [(1, 1000), (2, 1000), (11, 1000), (12, 1000)]


def test_utf16_and_concatenated_gzip_read_the_same(tmp_path):
    text = (DAMAGED / "clean.json").read_text()
    (tmp_path / "a").write_text(text, "utf-16")
    halves = (text[:999].encode(), text[999:].encode())
    (tmp_path / "b").write_bytes(b"".join(map(gzip.compress, halves)) + bytes(512))
    for path in tmp_path.iterdir():
        assert values(table("device_time", path), *TIMES) == [CLEAN]
        assert problems(path) == []


def test_utf16_that_is_cut_inside_a_character_keeps_what_came_before(tmp_path):
    whole = (DAMAGED / "clean.json").read_text().encode("utf-16")
    half = len(whole) // 4 * 2
    (tmp_path / "even").write_bytes(whole[:half])
    (tmp_path / "odd").write_bytes(whole[: half + 1])
    even, odd = (values(table("ranks", tmp_path / name), "events") for name in ("even", "odd"))
    assert odd == even != [(0,)]


def numbered(count, indent=None):
    trace = Trace()
    for at in range(count):
        trace.kernel(f"k{at}", 10 * at, 10 * at + 5, nested=[{"name": "a"}, {"ph": "}, {"}])
    return trace.text(indent).encode()


def read(blocks):
    array = EventArray(blocks)
    return [event.name for events in array for event in events], array


FAULTS = {
    b'say("a", "b")': 'say("a", "b")',
    b'{"k": "v", "w": 1}': '{"k": "v", "w": 1}',
    b'odd " quote': 'odd " quote',
    b"C:\\users\\new.py": "C:\\users\\new.py",
    b"ends in \\": "ends in \\",
    b"tab\tand\nline\x00": "tab\tand\nline\x00",
    b"caf\xe9": "caf\ufffd",
    b"half \\ud800 a pair": "half \ufffd a pair",
}


@given(
    indent=st.sampled_from([None, 1]),
    faults=st.dictionaries(st.integers(0, 199), st.sampled_from(list(FAULTS)), max_size=5),
    block=st.sampled_from([7, 1000, 1 << 20]),
)
@example(indent=None, faults={0: b'odd " quote', 199: b"ends in \\"}, block=1000)
def test_a_damaged_name_is_repaired_wherever_it_is(indent, faults, block):
    text = numbered(200, indent)
    for at, name in faults.items():
        text = text.replace(b'"k%d"' % at, b'"%s"' % name)
    names, array = read(text[at : at + block] for at in range(0, len(text), block))
    assert names == [FAULTS[faults[at]] if at in faults else f"k{at}" for at in range(200)]
    assert (array.repaired, array.unreadable, array.is_closed) == (len(faults), 0, True)


@pytest.mark.parametrize(
    "argument",
    [
        b"NaN",
        b"[-Infinity, 1]",
        b"-nan",
        b"inf",
        b"",
        b'"a "b" c"',
        b'["x", "say "y"", ""]',
        b"[1,]",
    ],
)
def test_a_damaged_argument_costs_no_event(argument):
    text = numbered(3).replace(b'"stream": 7', b'"Concrete Inputs": %s' % argument)
    names, array = read([text])
    assert (names, array.repaired) == (["k0", "k1", "k2"], 3)


@pytest.mark.parametrize(
    "garbage",
    [
        bytes(5000),
        pytest.param(bytes(17 << 20), id="17 MiB of NULs"),
        b"Segmentation fault\n",
        b"]",
        b'{"ph": "X", "ca',
    ],
)
def test_garbage_between_events_costs_nothing_else(garbage):
    event = b'{"ph": "X", "cat": "kernel", "name": "k50"'
    names, array = read([numbered(100).replace(event, garbage + event)])
    assert names == [f"k{at}" for at in range(100)]
    assert array.unreadable >= 1


@pytest.mark.parametrize("indent", [None, 1])
def test_a_trace_cut_at_any_byte_gives_exactly_its_whole_events(indent):
    text = numbered(6, indent)
    starts = [text.rindex(b"{", 0, text.index(b'"k%d"' % at)) for at in range(6)]
    ends = [json.JSONDecoder().raw_decode(text.decode(), start)[1] for start in starts]
    for cut in range(len(text)):
        if cut <= text.index(b"[", text.index(b"traceEvents")):
            with pytest.raises(Unreadable, match="cut off"):
                read([text[:cut]])
        else:
            assert read([text[:cut]])[0] == [f"k{at}" for at in range(6) if ends[at] <= cut]


@settings(max_examples=60)
@given(share=st.floats(0, 1, exclude_max=True))
def test_a_gzip_cut_at_any_byte_gives_a_prefix_or_a_clear_error(tmp_path_factory, share):
    packed = gzip.compress(numbered(300), mtime=0)
    packed = packed[: int(share * len(packed))]
    path = tmp_path_factory.mktemp("cut") / "trace.json.gz"
    path.write_bytes(packed)
    whole = zlib.decompressobj(31).decompress(packed).count(b"}]}}")
    try:
        names, _ = read(Content(path))
    except Unreadable:
        names = []
    assert names == [f"k{at}" for at in range(whole)]


def test_faults_deep_inside_a_large_cut_off_gzip(tmp_path):
    text = numbered(40_000)
    assert len(text) > 5 * stream.BLOCK_BYTES
    for at in range(1, 40_000, 1000):
        text = text.replace(b'"k%d"' % at, b'"a "quoted" name"', 1)
    packed = gzip.compress(text, 1)
    path = tmp_path / "trace.json.gz"
    path.write_bytes(packed[: len(packed) * 9 // 10])
    whole = zlib.decompressobj(31).decompress(path.read_bytes()).count(b"}]}}")
    assert values(table("device_time", path), "compute_us") == [5 * whole]
    assert problems(path) == [("cut_short", 1), ("repaired", len(range(1, whole, 1000)))]


def test_nothing_of_a_gzip_with_a_flipped_bit_is_used(tmp_path):
    for name, count in (("small.gz", 300), ("large.gz", 20_000)):
        packed = bytearray(gzip.compress(numbered(count), 0))
        packed[packed.index(b"k150")] ^= 2
        (tmp_path / name).write_bytes(packed)
    (tmp_path / "whole.json").write_bytes(numbered(7))
    messages = table("notes", tmp_path)["message"]
    assert messages.str.contains("skipped: the gzip data is corrupt").sum() == 2
    assert values(table("device_time", tmp_path), "compute_us") == [5 * 7]


def test_a_broken_header_value_does_not_hide_the_rank(tmp_path):
    text = Trace(3, 4).kernel("k", 0, 5).text().replace('{"rank"', '{"backend": "a"b", "rank"')
    path = tmp_path / "trace.json"
    path.write_text(text[:-1] + ', "traceName": "C:\\users\\x", "deviceProperties": [{}, {')
    assert values(table("ranks", path), "rank", "world_size") == [(3, 4)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"ph": "X", "args": ' + b"[" * 100_000, "nested deeper"),
        (b'[{"ph": "X", "name": "' + b"a" * 2 * chrome_json.MAX_EVENT_BYTES, "an event is larger"),
        (b'[{"ph": "M"},' + b" " * 2 * chrome_json.MAX_EVENT_BYTES, "an event is larger"),
    ],
    ids=["nesting", "event", "space"],
)
def test_input_past_a_limit_is_refused_without_reading_on(content, cause):
    def blocks():
        yield from (content[at : at + 65536] for at in range(0, len(content), 65536))
        yield from [content[-1:] * 65536] * 32
        pytest.fail("read past the limit")

    with pytest.raises(Unreadable, match=cause):
        read(blocks())


def test_nesting_up_to_the_limit_is_read():
    deep = b"[" * chrome_json.MAX_NESTING + b"]" * chrome_json.MAX_NESTING
    assert read([b'[{"name": "a", "args": {"x": %s}}]' % deep])[0] == ["a"]


def test_a_gzip_bomb_and_a_huge_file_are_refused(tmp_path):
    bomb, huge = tmp_path / "bomb.gz", tmp_path / "huge.json"
    bomb.write_bytes(gzip.compress(b'{"ph": "i"},' * 1_000_000) * 1000)
    with huge.open("wb") as file:
        file.truncate(stream.MAX_BYTES + 1)
    for path, cause in ((bomb, "expands beyond"), (huge, "larger than the limit")):
        with pytest.raises(Unreadable, match=cause):
            list(islice(Content(path), 3))


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (b'{"ph": "B", "name": "a", "ts": %d},', "begin and never end"),
        (b'{"ph": "X", "name": "a", "ts": 1, "dur": 1, "tid": %d},', "threads"),
    ],
)
def test_events_that_would_pile_up_in_memory_are_refused(tmp_path, event, cause):
    path = tmp_path / "trace.json"
    path.write_bytes(b"[" + b"".join(event % at for at in range(250_000)))
    with pytest.raises(RankscopeError, match=f"limit of 200,000 .*{cause}"):
        table("runs", path)
