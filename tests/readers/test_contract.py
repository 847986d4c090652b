"""What every reader promises. A reader's samples are in the folder that has its name."""

import json
import math
import random

import msgspec
import numpy as np
import pytest

import rankscope
from rankscope._analysis.tables.registry import TABLES
from rankscope._app.report import publish
from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.stream import Unreadable, head_of
from rankscope._pipeline.store.schema import EVENT_COLUMNS, NONE, Batch, Header, Hotspots, Kind
from tests.profiles import SAMPLES, written

READERS = {reader.__name__.rpartition(".")[2]: reader for reader in registry.READERS}
CASES = [(name, path) for name in READERS for path in sorted((SAMPLES / name).glob("*"))]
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
    assert found or any(len(item.columns["kind"]) for item in items if isinstance(item, Batch))
    for hotspots in found:
        own, inclusive = (hotspots.functions[c] for c in ("self_cost", "inclusive_cost"))
        assert (own >= 0).all()
        assert own.sum() <= hotspots.profile.total * (1 + 1e-9)
        assert not (inclusive < own * (1 - 1e-9)).any()


@every_sample
def test_a_damaged_file_is_read_or_refused_with_a_cause(name, path, tmp_path):
    content, dice, causes = path.read_bytes(), random.Random(path.name), []
    for _ in range(40):
        at, byte = dice.randrange(len(content)), bytes([dice.randrange(256)])
        for damaged in (content[:at], content[:at] + byte + content[at + 1 :]):
            try:
                checked(written(tmp_path / "damaged", damaged))
            except Unreadable as error:
                causes.append(str(error))
    assert all(len(cause) > 10 for cause in causes)


@pytest.mark.parametrize("name", READERS)
def test_every_table_and_the_report_work_on_a_readers_samples(name, tmp_path):
    publish([SAMPLES / name], tmp_path)
    tables = json.loads((tmp_path / "report.json").read_text())["tables"]
    assert set(tables) == set(TABLES)
    assert tables["ranks"]
    costs = rankscope.open(SAMPLES / name, workers=1).table("hotspots")["self_cost"]
    assert math.isclose(costs.sum(), sum(row["self_cost"] for row in tables["hotspots"]))
