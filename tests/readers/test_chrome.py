import io
import json
import tarfile
from itertools import accumulate

import pytest

import rankscope
from rankscope._pipeline.readers import kineto, strings
from rankscope._pipeline.store.schema import Kind
from tests.traces import Trace, table, values


def written(tmp_path, content):
    path = tmp_path / "trace"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def test_begin_and_end_events_are_paired_by_thread(tmp_path):
    events = [
        {"ph": "B", "name": "main", "pid": 1, "tid": 1, "ts": 0},
        {"ph": "B", "name": "work", "pid": 1, "tid": 1, "ts": 10},
        {"ph": "B", "name": "other", "pid": 1, "tid": 2, "ts": 15},
        {"ph": "E", "pid": 1, "tid": 1, "ts": 40},
        {"ph": "E", "pid": 1, "tid": 2, "ts": 70},
        {"ph": "E", "pid": 1, "tid": 1, "ts": 100},
        {"ph": "B", "name": "never ended", "pid": 1, "tid": 1, "ts": 110},
    ]
    path = written(tmp_path, events)
    assert values(table("kernels", path), "name", "total_us") == [
        ("main", 70),
        ("other", 55),
        ("work", 30),
    ]
    assert ("unpaired_events", 1) in values(table("notes", path), "code", "count")


def test_torch_without_kineto(tmp_path):
    spans = [("ProfilerStep#0", 0, 100), ("aten::mm", 10, 30), ("c10d::allreduce_", 50, 1)]
    spans += [("gloo:all_reduce", 55, 25)]
    events = [
        {
            "name": name,
            "ph": "X",
            "ts": ts,
            "dur": dur,
            "tid": 1,
            "pid": "CPU functions",
            "args": {},
        }
        for name, ts, dur in spans
    ]
    steps = table("steps", written(tmp_path, events))
    assert values(steps, "step_us", "compute_us", "transfer_us") == [(100, 30, 25)]


def test_fields_of_unusual_types_are_read_or_left_out_and_counted(tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "dur": 5}
    events = [
        kernel | {"ts": "100.5", "dur": "5"},
        kernel | {"ts": 200, "name": 12, "tid": None, "args": []},
        kernel | {"ts": 300, "args": {"correlation": "x", "device": {}, "bytes": 1e99}},
        *(kernel | {"ts": ts} for ts in (None, "soon", 1e300)),
    ]
    events.insert(1, None)
    path = written(tmp_path, {"traceEvents": events, "distributedInfo": {"rank": "two"}})
    assert values(table("device_time", path), "span_us", "compute_us") == [(204.5, 15)]
    counts = dict(values(table("notes", path), "code", "count"))
    assert (counts["bad_times"], counts["unreadable_events"]) == (3, 1)


def test_faulty_arguments_cost_neither_their_event_nor_those_beside_it(tmp_path):
    kernel = b'{"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "ts": %d, "dur": 5, "args": %b}'
    faulty = [b"null", b"[]", b'{"device": 1e999}', b'{"device": 2, "correlation": "\xff"}']
    events = [kernel % (10 + 10 * at, args) for at, args in enumerate([*faulty, b'{"device": 1}'])]
    path = tmp_path / "trace"
    path.write_bytes(b"[%b]" % b",".join(events))
    assert values(table("device_time", path), "device", "compute_us") == [(0, 15), (1, 5), (2, 5)]
    assert dict(values(table("notes", path), "code", "count"))["repaired"] == 3


def test_names_survive_the_string_table_forgetting_them(tmp_path, monkeypatch):
    monkeypatch.setattr(strings, "_MOST_REMEMBERED", 3)
    trace = Trace()
    for at in range(40_000):
        trace.operator(f"aten::op{at % 10}", at, at + 0.5, **{"Input Dims": [[at % 7]]})
    rows = values(table("kernels", trace.write(tmp_path)), "name", "calls")
    assert rows == [(f"aten::op{at}", 4000) for at in range(10)]


def test_fused_tensors_count_once_in_a_horovod_timeline(tmp_path):
    events = [
        {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": f"w{pid}"}}
        for pid in (1, 2)
    ]
    for pid, ready in ((1, 10), (2, 30)):
        events += [
            {"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": ready, "pid": pid},
            {"ph": "E", "ts": 50, "pid": pid},
            {"ph": "B", "name": "MEMCPY_IN_FUSION_BUFFER", "ts": 60, "pid": pid},
            {"ph": "E", "ts": 75, "pid": pid},
        ]
    path = written(tmp_path, json.dumps(events)[:-1] + ",\n")
    assert values(table("horovod", path), "phase", "calls", "tensors", "total_us") == [
        ("NEGOTIATE_ALLREDUCE", 2, 2, 40),
        ("MEMCPY_IN_FUSION_BUFFER", 2, 2, 15),
    ]
    assert set(table("notes", path)["level"]) == {"info"}


def test_an_archive_is_named_as_such(tmp_path):
    with tarfile.open(tmp_path / "traces.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("rank0.json"), io.BytesIO())
    with pytest.raises(rankscope.RankscopeError, match="tar archive; unpack it"):
        rankscope.open(tmp_path / "traces.tgz")


def test_an_end_finds_its_beginning_by_time_and_by_name(tmp_path):
    rows = [("E", "outer", 110), ("B", "outer", 10), ("B", "never ended", 20)]
    path = written(tmp_path, [{"ph": ph, "name": name, "ts": ts} for ph, name, ts in rows])
    assert values(table("kernels", path), "name", "total_us") == [("outer", 100)]


@pytest.mark.parametrize(("others_us", "span_us"), [(500_000, 100), (400, 500)])
def test_zero_is_a_real_time_only_near_the_others(tmp_path, others_us, span_us):
    events = [{"ph": "X", "cat": "kernel", "ts": ts, "dur": 100} for ts in (0, others_us)]
    assert values(table("device_time", written(tmp_path, events)), "span_us") == [span_us]


def read_rows(path, *columns):
    """The reader's own rows, with `detail` decoded."""
    *batches, _ = kineto.read(path)
    texts = [text for batch in batches for text in batch.new_strings]
    rows = [
        tuple(
            (json.loads(texts[value]) if value >= 0 else None) if name == "detail" else value
            for name, value in zip(columns, row, strict=True)
        )
        for batch in batches
        for row in zip(*(batch.columns[name].tolist() for name in columns), strict=True)
    ]
    return rows, texts


def test_sequence_numbers_and_modules_are_kept(tmp_path):
    trace = Trace().add("python_function", "nn.Module: Linear_0", 0, 9)
    trace.add("user_annotation", "nn.Module: head", 0, 9)
    trace.operator("aten::mm", 1, 2, **{"Sequence number": 0}).operator("aten::t", 3, 4)
    trace.operator("autograd::engine::evaluate_function: MmBackward0", 10, 20)
    trace.events[-1]["args"] = {"Sequence number": 7}
    assert read_rows(trace.write(tmp_path), "kind", "correlation")[0] == [
        (Kind.MODULE, -1),
        (Kind.MODULE, -1),
        (Kind.OPERATOR, 0),
        (Kind.OPERATOR, -1),
        (Kind.BACKWARD, 7),
    ]


def test_synchronisation_records_keep_their_streams(tmp_path):
    waits = {"stream": 20, "wait_on_stream": 7}
    args = waits | {"wait_on_cuda_event_record_corr_id": 4, "correlation": 5, "device": 1}
    trace = Trace().add("cuda_sync", "Stream Wait Event", 0, 1, **args)
    assert read_rows(trace.write(tmp_path), "kind", "correlation", "device", "detail")[0] == [
        (Kind.SYNC_RECORD, 5, 1, waits | {"record": 4}),
    ]


def test_memory_events_keep_the_peak_without_a_string_for_each(tmp_path):
    changes = [8] * 1000 + [-1] * 1000
    events = [
        {"ph": "i", "name": "[memory]", "ts": 1 + at, "args": {"Bytes": change, "Addr": at}}
        for at, change in enumerate(changes)
    ]
    for event, total in zip(events, accumulate(changes), strict=True):
        event["args"] |= {"Device Type": 1, "Device Id": 2}
        event["args"] |= {"Total Allocated": 100 + total, "Total Reserved": 9000}
    rows, texts = read_rows(
        written(tmp_path, events), "kind", "bytes", "device", "correlation", "detail"
    )
    assert rows[999] == (Kind.ALLOCATION, 8, 2, 999, {"allocated": 8100, "reserved": 9000})
    assert rows[1000] == (Kind.RELEASE, 1, 2, 1000, None)
    assert len(texts) == 4
