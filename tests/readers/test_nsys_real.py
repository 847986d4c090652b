"""Against the real nsys: its own sums of the corpus, and of jobs that it records here."""

import gzip
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import rankscope
from rankscope._pipeline.readers import nsys as reader
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import Kind
from tests.nsys_exports import read, totals
from tests.nsys_tool import nsys, path_with_nsys, stats

pytestmark = pytest.mark.slow

WITH_KERNELS = (
    "nsys-ai__h100_2gpu_1s",
    "nsys-ai__mfu_2gpu_before",
    "pipit__perlmutter-cloverleaf-cuda",
    "pipit__saxpy-mpi-cuda_nsys_perlmutter0",
)
ENDS = ("Host", "Device")
RANKS = 4
SECRET = "hunter2-of-the-environment"
# On a busy machine, nsys now and then crashes before it starts the program.
PERSISTENT = ("sh", "-c", '"$@" || "$@" || "$@"', "sh")


def run(*command, **options):
    """`timeout` asks mpirun to end, so that it leaves no spinning ranks behind."""
    subprocess.run(["timeout", "240", *command], check=True, **options)


def export(report, to, *options):
    run(nsys(), "export", "--type=sqlite", "--include-json=true", *options, "-o", to, report)
    return to


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """One nsys round the launcher, and one for each rank."""
    folder, tools = tmp_path_factory.mktemp("nsys"), Path(sys.executable).parent
    if not (tools / "mpicc").exists():
        pytest.skip("MPICH's wheel is not installed")
    headers = nsys().resolve().parent / "nvtx" / "include"
    source, job = Path(__file__).with_name("nsys_job.c"), folder / "job"
    run(tools / "mpicc", "-O1", "-g", f"-I{headers}", source, "-o", job, "-ldl")
    profile = (*PERSISTENT, nsys(), "profile", "--trace=mpi,nvtx,osrt", "--mpi-impl=mpich", "-o")
    launch, variables = (tools / "mpirun", "-n", str(RANKS)), os.environ | {"TOKEN": SECRET}
    (folder / "each").mkdir()
    run(*profile, folder / "all", *launch, job, env=variables)
    run(*launch, *profile, folder / "each" / "pid%p", job, env=variables)
    export(folder / "all.nsys-rep", folder / "all.sqlite")
    return folder


@pytest.fixture(autouse=True)
def nsys_on_path(monkeypatch):
    monkeypatch.setenv("PATH", path_with_nsys())


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_kernel_totals_of_the_corpus_equal_nsys_stats(corpus, tmp_path, name):
    copy = Path(shutil.copyfile(corpus / "nsys" / f"{name}.sqlite", tmp_path / "copy.sqlite"))
    table = rankscope.open(corpus / "nsys" / f"{name}.sqlite").table("kernels")
    is_memory = table["kind"] == "memory"
    ours = {r.name: (r.calls, round(r.total_us * 1000)) for r in table[~is_memory].itertuples()}
    assert ours == stats(copy, "cuda_gpu_kern_sum", "Instances")


# The fourth file lacks a table that `nsys stats` needs for copies, and has calls with backtraces,
# which it counts twice.
@pytest.mark.parametrize("name", WITH_KERNELS[:3])
def test_copy_totals_of_the_corpus_equal_nsys_stats(corpus, tmp_path, name):
    copy = Path(shutil.copyfile(corpus / "nsys" / f"{name}.sqlite", tmp_path / "copy.sqlite"))
    labels = {f"Memcpy {a[0]}to{b[0]}": f"[CUDA memcpy {a}-to-{b}]" for a in ENDS for b in ENDS}
    ours = {}
    for own, (calls, time_ns) in totals(read(copy), Kind.COPY, Kind.MEMSET).items():
        label = labels.get(own.partition(" (")[0], "[CUDA memset]")
        before = ours.get(label, (0, 0))
        ours[label] = (before[0] + calls, before[1] + time_ns)
    assert ours == stats(copy, "cuda_gpu_mem_time_sum", "Count", "Operation")


@pytest.mark.parametrize("name", WITH_KERNELS[:3])
def test_runtime_totals_of_the_corpus_equal_nsys_stats(corpus, tmp_path, name):
    copy = Path(shutil.copyfile(corpus / "nsys" / f"{name}.sqlite", tmp_path / "copy.sqlite"))
    # nsys takes only versions of four digits off the names.
    theirs = stats(copy, "cuda_api_sum", "Num Calls").items()
    expected = {re.sub(r"_v1\d{4}$", "", name): total for name, total in theirs}
    assert totals(read(copy), Kind.RUNTIME, Kind.LAUNCH) == expected


def test_the_oldest_schema_gives_calls_once_and_mpi_from_its_ranges(corpus):
    path = corpus / "nsys" / f"{WITH_KERNELS[3]}.sqlite"
    (part,) = read(path)
    assert totals([part], Kind.LAUNCH)["cudaLaunchKernel"][0] == 5  # as many as kernels
    assert (part.header.rank, part.header.host) == (0, "nid001608")
    assert totals([part], Kind.COMM_SPAN)["mpi:Send"][0] == 10
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        sums = "SELECT count(*), sum(end - start) FROM CUPTI_ACTIVITY_KIND_MEMCPY GROUP BY copyKind"
        to_device, to_host = database.execute(sums)
    assert totals([part], Kind.COPY) == {
        "Memcpy HtoD (Pageable -> Device)": to_device,
        "Memcpy DtoH (Device -> Pageable)": to_host,
    }


def test_the_corpus_file_without_events_says_so(corpus):
    assert len(list((corpus / "nsys").iterdir())) == len(WITH_KERNELS) + 1
    with pytest.raises(rankscope.RankscopeError, match="Nsight Systems without events"):
        rankscope.open(corpus / "nsys" / "cardiac-simulation__report1.sqlite")


def test_two_processes_of_the_corpus_are_ranks_whose_collectives_match(corpus):
    source = rankscope.open(corpus / "nsys" / f"{WITH_KERNELS[1]}.sqlite")
    assert source.table("device_time")[["rank", "device"]].values.tolist() == [[0, 0], [1, 1]]
    matched = source.table("collectives").query("ranks_found == 2")
    assert set(matched["op"]) == {"all_to_all"}
    assert len(matched) == 32  # of 33 kernels a rank, the first was launched before the window


def test_nvtx_and_mpi_totals_equal_nsys_stats(reports):
    parts, whole = read(reports / "all.sqlite"), reports / "all.sqlite"
    calls = totals(parts, Kind.COMM_CALL)
    ranges = totals(parts, Kind.ANNOTATION, Kind.INPUT) | {
        "ncclAllReduce": calls.pop("ncclAllReduce")
    }
    expected = stats(whole, "nvtx_sum", "Instances", "Range")
    assert ranges == {name.partition(":")[2]: total for name, total in expected.items()}
    assert calls == stats(whole, "mpi_event_sum", "Instances")
    assert (ranges["step 6"][0], calls["MPI_Allreduce"][0]) == (RANKS, 3 * RANKS)


def test_os_call_totals_equal_nsys_stats(reports, tmp_path):
    report = min((reports / "each").iterdir())
    ours = totals(read(report), Kind.OS_CALL)
    assert ours == stats(export(report, tmp_path / "one.sqlite"), "osrt_sum", "Num Calls")
    assert ours["usleep"][1] >= 3 * 2_000_000


@pytest.mark.parametrize("name", ["all.sqlite", "each"])
def test_every_message_is_matched_with_its_bytes(reports, name):
    source = rankscope.open(reports / name)
    assert source.table("ranks")[["rank", "world_size"]].values.tolist() == [
        [rank, RANKS] for rank in range(RANKS)
    ]
    table = source.table("collectives")
    assert (table["ranks_found"] == table["group_size"]).all()
    assert set(table["match"]) == {"sequence"}
    seen = table.query("op != 'barrier'").groupby(["op", "bytes", "group_size"]).size().to_dict()
    assert seen == {
        ("all_reduce", 800, 4): 3,
        ("all_reduce", 320, 4): 3,
        ("all_gather", 128, 4): 3,
        ("broadcast", 80, 2): 6,
        ("send", 168, 2): 6,
        ("send", 240, 2): 12,
        ("send", 400, 2): 12,
    }
    assert set(table.query("bytes == 168")["group"]) == {"1->0", "3->2"}


@pytest.mark.parametrize("name", ["all.sqlite", "each"])
def test_the_slow_rank_is_waited_for(reports, name):
    source = rankscope.open(reports / name)
    assert set(source.table("collectives").query("bytes == 800")["last_rank"]) == {RANKS - 1}
    steps = source.table("steps")
    assert steps["step"].tolist() == [5, 6, 7] * RANKS
    assert (steps["input_us"] >= 2000).all()
    assert (steps.query(f"rank == {RANKS - 1}")["host_us"] >= 59_000).all()
    assert (steps.query(f"rank < {RANKS - 1}").groupby("rank")["wait_us"].sum() > 60_000).all()


def test_samples_find_the_hot_spot_on_its_rank(reports):
    with closing(sqlite3.connect(reports / "all.sqlite")) as database:
        if not database.execute(
            "SELECT 1 FROM sqlite_master WHERE name = 'COMPOSITE_EVENTS'"
        ).fetchone():
            pytest.skip("this machine does not let nsys sample the CPU")
    table = rankscope.open(reports / "all.sqlite").table("hotspots")
    (hot,) = table.query("function == 'planted_hot_spot' and self_cost > 0").itertuples()
    assert hot.rank == RANKS - 1
    assert hot.unit != "s" or hot.self_cost == pytest.approx(0.18, rel=0.35)


def test_a_payload_like_nccls_is_read_from_a_report(reports):
    events = read(reports / "all.nsys-rep")[0].events
    assert events.query("name == 'ncclAllReduce'")["detail"].tolist() == [
        {"bytes": 4096, "group": "nccl fedcba9876543210"}
    ]


def test_normalised_times_are_the_same_wall_clock(reports, tmp_path):
    normalised = export(reports / "all.nsys-rep", tmp_path / "utc.sqlite", "--ts-normalize=true")
    plain, utc = (read(path)[0] for path in (reports / "all.sqlite", normalised))
    walls = [(part.events["start_ns"] + part.header.base_ns).tolist() for part in (plain, utc)]
    assert sorted(walls[0]) == sorted(walls[1])
    assert abs(walls[0][0] / 1e9 - (reports / "all.nsys-rep").stat().st_mtime) < 600


def test_a_report_beside_its_exports_counts_once_and_nothing_is_changed(reports, tmp_path, cli):
    folder = tmp_path / "50% of #1?"
    folder.mkdir()
    for name in ("all.nsys-rep", "all.sqlite"):
        shutil.copy(reports / name, folder)
    (folder / "again.gz").write_bytes(gzip.compress((reports / "all.nsys-rep").read_bytes()))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert cli("merge", folder, "--out", tmp_path / "store.h5", "--workers", 1).returncode == 0
    source = rankscope.open(tmp_path / "store.h5")
    alone = rankscope.open(reports / "all.sqlite").table("ranks")
    assert source.table("ranks")["events"].tolist() == alone["events"].tolist()
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert SECRET.encode() in before[folder / "all.sqlite"]
    assert SECRET not in repr(read(folder / "all.sqlite"))


def test_without_nsys_a_report_needs_its_own_export(reports, tmp_path, monkeypatch):
    report = Path(shutil.copy(reports / "all.nsys-rep", tmp_path))
    stale = export(min((reports / "each").iterdir()), tmp_path / "all.sqlite")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not reader.is_exported(report, [stale])
    with pytest.raises(Unreadable, match="nsys is not on PATH"):
        read(report)
    shutil.copy(reports / "all.sqlite", stale)
    assert reader.is_exported(report, [report, stale])
    assert len(read(report)) == RANKS


def test_a_report_that_is_cut_off_gives_the_words_of_nsys(reports, tmp_path):
    (tmp_path / "cut.nsys-rep").write_bytes((reports / "all.nsys-rep").read_bytes()[:5000])
    with pytest.raises(Unreadable, match=r"`nsys export` failed \(Exportation error"):
        read(tmp_path / "cut.nsys-rep")
