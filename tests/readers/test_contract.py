"""What every reader promises. A reader's samples are in the folder that has its name."""

import gzip
import json
import random
import re
from collections import Counter

import msgspec
import numpy as np
import pytest

import rankscope
from rankscope._analysis.tables.registry import TABLES
from rankscope._app.report import publish
from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.stream import Content, Unreadable, head_of
from rankscope._pipeline.store.handover import Batch, Header, Hotspots
from rankscope._pipeline.store.schema import EVENT_COLUMNS, NONE, STATE_NAMES, Kind
from tests.profiles import SAMPLES, written

READERS = {reader.__name__.rpartition(".")[2]: reader for reader in registry.READERS}
CASES = [(name, path) for name in READERS for path in sorted((SAMPLES / name).glob("*"))]
WITHOUT_RANKS = ("litert", "nccl_tests", "timings")
every_sample = pytest.mark.parametrize(
    ("name", "path"), CASES, ids=[f"{name}/{path.name}" for name, path in CASES]
)


def check_batch(batch, strings):
    columns = batch.columns
    assert {name: values.dtype.type for name, values in columns.items()} == EVENT_COLUMNS
    assert len({len(values) for values in columns.values()}) == 1
    assert (columns["duration_ns"] >= 0).all()
    assert set(columns["kind"].tolist()) <= set(Kind)
    assert (columns["name"] != NONE).all()
    for name in ("name", "thread", "detail"):
        assert ((columns[name] >= NONE) & (columns[name] < len(strings))).all()
    for code in set(columns["detail"].tolist()) - {NONE}:
        assert isinstance(json.loads(strings[code]), dict)


def check_hotspots(hotspots):
    functions, arcs, stacks = hotspots.functions, hotspots.arcs, hotspots.stacks
    keys = list(zip(*(functions[c] for c in ("function", "module", "file", "line")), strict=True))
    assert len(set(keys)) == len(keys) > 0
    assert np.isfinite(functions["self_cost"]).all()
    assert (functions["calls"] >= NONE).all()
    for rows in (arcs["caller"], arcs["callee"], stacks["function"]):
        assert ((rows >= 0) & (rows < len(keys))).all()
    assert (stacks["parent"] < np.arange(len(stacks["parent"]))).all()


def checked(path):
    """Everything in the file as plain values, once it has been found well formed."""
    plain, strings, item = [], [], None
    for item in registry.read(path):
        if isinstance(item, Batch):
            strings += item.new_strings
            check_batch(item, strings)
            plain += [item.new_strings, *(values.tolist() for values in item.columns.values())]
        elif isinstance(item, Hotspots):
            check_hotspots(item)
            plain.append(repr([values.tolist() for values in item.functions.values()]))
        else:
            plain.append(msgspec.json.encode(item))
            strings = []
    assert isinstance(item, Header)
    return plain


@pytest.mark.parametrize("name", READERS)
def test_a_reader_has_a_sample(name):
    assert [path for owner, path in CASES if owner == name], f"put one in {SAMPLES / name}"


@every_sample
def test_a_sample_goes_to_its_own_reader_and_reads_the_same_under_any_name(name, path, tmp_path):
    assert registry.reader_for(head_of(path)) is READERS[name]
    assert checked(written(tmp_path / "no name", path.read_bytes())) == checked(path)


@every_sample
def test_costs_are_parts_of_their_total(name, path):
    items = list(registry.read(path))
    found = [item for item in items if isinstance(item, Hotspots)]
    has_events = any(len(item.columns["kind"]) for item in items if isinstance(item, Batch))
    assert found or has_events or items[-1].stated or items[-1].flight
    for hotspots in found:
        own, inclusive = (hotspots.functions[c] for c in ("self_cost", "inclusive_cost"))
        assert (own >= 0).all()
        assert own.sum() <= hotspots.profile.total * (1 + 1e-9)
        assert not (inclusive < own * (1 - 1e-9)).any()


def contents(path):
    """The file's events by name, start and duration, and the sum of its functions' own costs."""
    events, cost, strings = Counter(), 0, []
    for item in registry.read(path):
        if isinstance(item, Batch):
            strings += item.new_strings
            names = [strings[code] for code in item.columns["name"]]
            times = (item.columns[column].tolist() for column in ("start_ns", "duration_ns"))
            events.update(zip(names, *times, strict=True))
        elif isinstance(item, Hotspots):
            cost += item.functions["self_cost"].sum()
        else:
            strings = []
    return events, cost


def refusal(path):
    """Why the file is refused. None if it is read, and well formed."""
    try:
        checked(path)
    except Unreadable as error:
        return str(error)
    return None


# A cut may also take away what the format is recognised by.
UNRECOGNISED = 'not a trace in a format|JSON without "traceEvents"|the file is empty'
CAUSES_OF_A_CUT = {
    "callgrind": "a callgrind profile that is cut off before its first cost",
    "cprofile": "a pstats file that is cut off or damaged",
    "ctf": "the text of babeltrace2, without a whole event|a CTF trace without LTTng's",
    "flight_recorder": "a pickle that is cut off",
    "folded": "folded stacks without a whole line",
    "gprof": "a gprof report without any function",
    "horovod_timeline": "cut off before its first whole event",
    "kineto": "cut off before its first whole event",
    "litert": "output of LiteRT's benchmark without its regular|a profile of LiteRT that is cut",
    "nccl_tests": "output of nccl-tests without a row of times",
    "nsys": "the gzip data is cut off",
    "perf": "perf's records without a sample",
    "rank_record": "a damaged rank record: Input data was truncated",
    "rocprof": "the (gzip data|file) is cut off|a recording of rocprofv3 (that is cut|without a)",
    "vtune": "a VTune (summary|top-down report) without|not a VTune report with rows",
}


@every_sample
def test_a_cut_file_gives_part_of_the_whole_or_is_refused_for_the_cut(name, path, tmp_path):
    content, (all_events, all_cost) = path.read_bytes(), contents(path)
    for at in random.Random(path.name).choices(range(len(content)), k=40):
        cut = written(tmp_path / "cut", content[:at])
        if (cause := refusal(cut)) is None:
            events, cost = contents(cut)
            for state, start, length in events - all_events:  # A thread's last one ends at the cut.
                assert state in STATE_NAMES.values()
                assert any(
                    whole[:2] == (state, start) and whole[2] > length for whole in all_events
                )
            assert cost <= all_cost * (1 + 1e-9)
        elif name in CAUSES_OF_A_CUT:
            assert re.match(f"{CAUSES_OF_A_CUT[name]}|{UNRECOGNISED}", cause)


@every_sample
def test_a_changed_byte_spoils_at_most_two_events(name, path, tmp_path):
    """Any error but `Unreadable` fails this test. A byte between two events may spoil both."""
    content, dice, (all_events, _) = path.read_bytes(), random.Random(path.name), contents(path)
    for _ in range(40):
        at, byte = dice.randrange(len(content)), bytes([dice.randrange(256)])
        changed = written(tmp_path / "changed", content[:at] + byte + content[at + 1 :])
        if refusal(changed) is None:
            assert (all_events - contents(changed)[0]).total() <= 2


@every_sample
def test_a_gzipped_sample_reads_the_same_and_is_refused_if_corrupt(name, path, tmp_path):
    packed = bytearray(gzip.compress(b"".join(Content(path))))
    assert contents(written(tmp_path / "packed", packed)) == contents(path)
    packed[-8] ^= 1  # In the checksum.
    cause = refusal(written(tmp_path / "packed", packed))
    assert cause == "the gzip data is corrupt; copy the file again"


@every_sample
def test_the_tables_hold_the_costs_and_events_that_the_reader_gave(name, path):
    (events, cost), profile = contents(path), rankscope.open(path, workers=1)
    is_trace = any(item.is_trace for item in registry.read(path) if isinstance(item, Header))
    assert profile.table("hotspots")["self_cost"].sum() == pytest.approx(cost)
    assert profile.table("ranks")["events"].sum() == (events.total() if is_trace else 0)


@pytest.mark.parametrize("name", READERS)
def test_every_table_and_the_report_work_on_a_readers_samples(name, tmp_path):
    publish([SAMPLES / name], tmp_path)
    tables = json.loads((tmp_path / "report.json").read_text())["tables"]
    assert set(tables) == set(TABLES)
    assert tables["runs" if name in WITHOUT_RANKS else "ranks"]
