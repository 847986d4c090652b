import gzip
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

import rankscope
from rankscope._base.engine import LocalEngine
from rankscope._pipeline.merge.cache import merge_into
from rankscope._pipeline.readers import registry
from rankscope._pipeline.store import hdf
from tests.profiles import SAMPLES
from tests.traces import DAMAGED, Trace, note_codes, table, values, write_all, write_campaign


def busy(rank=0, world_size=1, kernels=1, start=0):
    trace = Trace(rank, world_size).step(1, start, start + 10 * kernels)
    for at in range(kernels):
        trace.kernel(f"kernel {at % 97}", start + 10 * at + at % 3, start + 10 * at + 8)
    return trace


@pytest.fixture
def files_read(monkeypatch):
    names, read = [], registry.read
    monkeypatch.setattr(registry, "read", lambda path: names.append(path.name) or read(path))
    return names


def layout(*sources):
    return values(table("ranks", *sources), "run", "rank")


def test_subfolders_are_separate_runs_unless_their_ranks_complete_one_another(tmp_path):
    top = tmp_path / "top"
    for rank in range(2):
        busy(rank, 2).write(top / "split" / f"node{rank}")
        busy(rank, 2).write(top / "together")
        busy(rank, 2, start=rank * 86_400e6).write(top / "days" / f"day{rank}")
    assert layout(top) == [
        *(("top/days/day0", 0), ("top/days/day1", 1)),
        *(("top/split", 0), ("top/split", 1), ("top/together", 0), ("top/together", 1)),
    ]


def test_files_named_one_by_one_are_a_run_unless_they_clash(tmp_path):
    files = [busy(rank, 2).write(tmp_path / "job") for rank in range(2)]
    assert layout(*files) == [("job", 0), ("job", 1)]
    other = busy(0, 2, kernels=2).write(tmp_path / "job", "again.json")
    assert layout(files[0], other) == [("trace-0", 0), ("again", 0)]


def test_sources_of_the_same_name_stay_apart(tmp_path):
    folders = [write_all(tmp_path / parent / "traces", [busy()]) for parent in "ab"]
    assert layout(*folders) == [("traces", 0), ("traces (2)", 0)]


def test_a_copy_is_not_counted_twice_and_another_job_is_not_mixed_in(tmp_path):
    busy().write(tmp_path, "a.json")
    busy().write(tmp_path, "a.json.gz")
    busy(0, 4).write(tmp_path, "b.json")
    assert values(table("kernels", tmp_path), "calls") == [1, 1]
    assert {"skipped", "separate_run"} <= note_codes(tmp_path)


def test_ranks_come_from_file_names_or_else_are_numbered_aloud(tmp_path):
    for folder, names in (
        ("named", ["worker-8_rank_3.json", "rank10.json"]),
        ("bare", ["x.json", "y.json"]),
    ):
        for at, name in enumerate(names):
            trace = busy(kernels=1 + at)
            del trace.header["distributedInfo"]
            trace.write(tmp_path / folder, name)
    assert layout(tmp_path / "named") == [("named", 3), ("named", 10)]
    assert layout(tmp_path / "bare") == [("bare", 0), ("bare", 1)]
    assert "assumed_ranks" in note_codes(tmp_path / "bare")


def test_odd_file_names_links_and_pipes_do_no_harm(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9 [1]")
    busy().write(folder, os.fsdecode(b"\xff $x.json"))
    (folder / "loop").symlink_to(folder)
    (folder / "broken.json").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    assert values(table("kernels", folder), "calls") == [1]
    assert "No such file" in table("notes", folder)["message"][0]


def test_a_second_question_reads_nothing_and_a_new_merge_only_what_changed(tmp_path, files_read):
    folder = write_all(tmp_path / "job", [busy(0, 3), busy(1, 3)])
    table("steps", folder), table("kernels", folder)
    merge_into([folder], tmp_path / "store.h5", LocalEngine(1))
    assert sorted(files_read) == ["trace-0.json", "trace-1.json"]

    files_read.clear()
    write_all(folder, [busy(1, 3, kernels=2), busy(2, 3)])
    (folder / "trace-0.json").unlink()
    merge_into([folder], tmp_path / "store.h5", LocalEngine(1))
    for source in (tmp_path / "store.h5", folder):
        assert values(table("device_time", source), "rank", "compute_us") == [(1, 15), (2, 8)]
    assert sorted(files_read) == ["trace-1.json", "trace-2.json"]


def test_a_store_stands_alone_and_merges_with_other_sources(tmp_path):
    old = write_all(tmp_path / "old", [busy(0, 2)])
    merge_into([old], old / "store.h5", LocalEngine(1))
    assert layout(old) == [("old", 0)]
    shutil.move(old / "store.h5", tmp_path / "moved")
    shutil.rmtree(old)
    both = (tmp_path / "moved", write_all(tmp_path / "new", [busy()]))
    assert layout(*both) == [("old", 0), ("new", 0)]
    assert values(table("notes", *both), "run", "code") == [("old", "missing_ranks")]


def test_sources_are_left_as_they_were(tmp_path):
    folder = write_all(tmp_path / "job", [busy()])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    table("steps", folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_newer_or_damaged_store_gets_a_message_and_is_not_overwritten(tmp_path, cli):
    store = tmp_path / "store.h5"
    merge_into([DAMAGED / "clean.json"], store, LocalEngine(1))
    (tmp_path / "cut.h5").write_bytes(store.read_bytes()[:3000])
    with pytest.raises(rankscope.RankscopeError, match=r"cut\.h5: the store is damaged"):
        rankscope.open(tmp_path / "cut.h5")
    with h5py.File(store, "r+") as file:
        file.attrs["format_version"] = 99
    content = store.read_bytes()
    for command in (("table", "runs", store), ("merge", DAMAGED / "clean.json", "--out", store)):
        done = cli(*command)
        assert done.returncode == 2
        assert "newer format version 99" in done.stderr
    assert store.read_bytes() == content


def test_a_file_that_is_no_store_is_never_overwritten(tmp_path):
    trace = busy().write(tmp_path)
    with pytest.raises(rankscope.RankscopeError, match="is not a store"):
        merge_into([trace], trace, LocalEngine(1))
    assert trace.read_text() == busy().text()


@pytest.fixture(scope="module")
def large_job(tmp_path_factory):
    traces = [busy(rank, 6, kernels=30_000) for rank in range(6)]
    return write_all(tmp_path_factory.mktemp("large"), traces)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("room", [1000, 20_000, 100_000])
def test_running_out_of_space_leaves_the_earlier_store_whole(
    tmp_path, cli, large_job, room, workers
):
    store = tmp_path / "store.h5"
    merge_into([DAMAGED / "clean.json"], store, LocalEngine(1))
    content = store.read_bytes()
    done = cli(
        *("merge", large_job, "--out", store, "--workers", workers),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env=os.environ
        | {"RANKSCOPE_CACHE": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {store}: the store could not be written: File too large")
    assert done.stderr.count("\n") == 1
    assert list(tmp_path.iterdir()) == [store]
    assert store.read_bytes() == content


def test_a_killed_merge_leaves_the_earlier_store_and_is_resumed(tmp_path, large_job, files_read):
    folder, store = shutil.copytree(large_job, tmp_path / "job"), tmp_path / "out" / "store.h5"
    merge_into([DAMAGED / "clean.json"], store, LocalEngine(1))
    command = [sys.executable, "-m", "rankscope", "merge", folder, "--out", store, "--workers=1"]
    with subprocess.Popen(command) as merging:
        while not list(store.parent.glob(".*/*.shard")):
            assert merging.poll() is None
            time.sleep(0.002)
        merging.send_signal(signal.SIGKILL)
    assert layout(store) == [("clean", 0)]

    files_read.clear()
    merge_into([folder], store, LocalEngine(1))
    assert len(layout(store)) == 6
    assert len(files_read) < 6
    assert list(store.parent.iterdir()) == [store]


def test_a_store_is_smaller_than_its_gzipped_sources(tmp_path, large_job):
    gzipped = sum(len(gzip.compress(path.read_bytes(), 6)) for path in large_job.iterdir())
    merge_into([large_job], tmp_path / "store.h5", LocalEngine(1))
    assert (tmp_path / "store.h5").stat().st_size < gzipped


@pytest.mark.parametrize(("chunks", "more"), [(0, 0), (0, 1), (1, 0), (1, 1), (7, 0), (11, -5)])
def test_hdf5s_own_filters_read_the_chunks_that_we_compress(tmp_path, chunks, more):
    rows = chunks * hdf.CHUNK_ROWS + more
    numbers = np.random.default_rng(rows).integers(-(2**62), 2**62, rows)
    with hdf.open_file(tmp_path / "f.h5", "w") as file:
        writer = hdf.ColumnWriter(file, "column", np.int64)
        for piece in np.array_split(numbers, 7):
            writer.append(piece)
        assert np.array_equal(writer.close()[:], numbers)
    with h5py.File(tmp_path / "f.h5") as file:
        assert np.array_equal(file["column"][:], numbers)
        assert np.array_equal(hdf.read_column(file, "column"), numbers)


def test_a_rerun_into_the_same_folder_is_a_run_of_its_own(tmp_path):
    for pid, start in ((41, 0), (77, 60e6)):
        for rank in range(2):
            trace = busy(rank, 2, start=start)
            trace.events[0]["pid"] = pid + rank
            trace.write(tmp_path / "log", f"{pid + rank}.json")
    assert layout(tmp_path / "log") == [("log", 0), ("log", 1), ("log (2)", 0), ("log (2)", 1)]


def test_ranks_may_lie_deeper_in_folders_of_their_own(tmp_path):
    for rank in range(2):
        busy(rank, 2).write(tmp_path / "job" / f"rank{rank}" / "traces")
    assert layout(tmp_path / "job") == [("job", 0), ("job", 1)]


def test_a_campaigns_store_outlives_the_traces_that_it_was_made_from(tmp_path):
    folder = write_campaign(tmp_path / "campaign", {"one": {"steps_ms": [[100]]}})
    trace = busy().write(folder / "runs" / "one" / "ranks")
    assert len(table("kernels", folder)) == 1
    trace.unlink()
    assert table("kernels", folder).empty
    (kept,) = folder.glob("store-*.h5")
    assert len(table("kernels", kept)) == 1


def test_a_store_is_set_aside_though_as_many_files_are_left_as_it_has_parts(tmp_path):
    folder = write_campaign(tmp_path / "campaign", {"one": {"steps_ms": [[100]]}})
    trace = busy().write(folder / "runs" / "one" / "ranks")
    trace.with_name("empty.json").touch()
    rankscope.open(folder)
    trace.unlink()
    rankscope.open(folder)
    (kept,) = folder.glob("store-*.h5")
    assert len(table("kernels", kept)) == 1


def test_a_file_of_several_ranks_is_not_taken_for_deleted_files(tmp_path):
    folder = write_campaign(tmp_path / "campaign", {"one": {"profiler": "vtune", "ranks": 2}})
    shutil.copy(SAMPLES / "vtune" / "by_process.csv", folder / "runs" / "one" / "ranks")
    for _ in range(2):
        assert set(table("hotspots", folder)["rank"]) == {0, 1}
    assert [path.name for path in folder.glob("*.h5")] == ["store.h5"]
