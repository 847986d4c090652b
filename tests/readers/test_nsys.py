"""Exports written by hand, for what needs a GPU to record or is rare."""

import json

import pytest

import rankscope
from rankscope._pipeline.store.schema import Kind
from tests.nsys_exports import EPOCH_NS, Export, global_id, read

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm *)"
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevComm *)"


def only(export, tmp_path):
    (part,) = read(export.write(tmp_path / "report.sqlite"))
    return part


def rows(table, *columns):
    return table[list(columns)].astype(object).where(table.notna(), None).values.tolist()


def test_gpu_steps_of_two_hosts_split_as_worked_out_by_hand(tmp_path):
    for rank, arrival in enumerate((500, 800)):
        export = Export(f"node{rank}", EPOCH_NS + rank * 5_000_000, SLURM_PROCID=rank)
        for step in range(6):
            at = 100_000 + 1000 * step + step**2 * 50
            export.range(f"iteration {step}", at, at + 300).range("data loading", at, at + 100)
            export.kernel("gemm", at + 150, at + arrival, launch=at + 110)
            export.nccl("ncclAllReduce", at + 200, at + 220, comm=2**63 + 1, size=4000)
            export.kernel(ALL_REDUCE, at + arrival, at + 900, launch=at + 210)
        export.write(tmp_path / f"{'ba'[rank]}.sqlite")
    source = rankscope.open(tmp_path)
    assert rows(source.table("ranks"), "host", "clock_offset_us") == [["node0", 0], ["node1", 5000]]
    parts = ("step_us", "compute_us", "wait_us", "transfer_us", "input_us", "host_us")
    assert rows(source.table("steps").query("step == 0"), *parts) == [
        [900, 350, 300, 100, 100, 50],
        [900, 650, 0, 100, 100, 50],
    ]
    assert (
        rows(source.table("collectives"), "op", "bytes", "last_rank")
        == [["all_reduce", 4000, 1]] * 6
    )
    assert rows(source.table("runs"), "profiler", "step_source") == [["nsys", "ranges"]]


def test_device_work_is_described_as_kineto_does(tmp_path):
    shape = {"gridX": 8, "gridY": 2, "gridZ": 1, "blockX": 128, "blockY": 1, "blockZ": 1}
    memory = {"registersPerThread": 40, "staticSharedMemory": 16, "dynamicSharedMemory": 1024}
    export = Export().kernel("gemm", 10, 20, device=1, launch=5, **shape, **memory)
    export.on_device("MEMCPY", 20, 30, bytes=64, copyKind=1, srcKind=0, dstKind=2)
    export.on_device("MEMCPY", 30, 40, bytes=8, copyKind=2, srcKind=2, dstKind=1)
    export.on_device("MEMSET", 40, 41, bytes=4, memKind=2)
    for gpu, name in enumerate(("hidden", "A100")):
        facts = {"smCount": 108, "maxWarpsPerSm": 64, "threadsPerWarp": 32, "computeMajor": 8}
        export.add("TARGET_INFO_GPU", id=gpu, cuDevice=gpu, name=name, **facts)
    part = only(export.add("TARGET_INFO_CUDA_DEVICE", pid=1, gpuId=1, cudaId=0), tmp_path)
    launch = {"grid": [8, 2, 1], "block": [128, 1, 1], "registers": 40, "shared_bytes": 1040}
    assert rows(part.events, "name", "thread", "bytes", "correlation", "detail") == [
        ["gemm", "1/7", -1, 1, launch],
        ["Memcpy HtoD (Pageable -> Device)", "0/7", 64, -1, {}],
        ["Memcpy DtoH (Device -> Pinned)", "0/7", 8, -1, {}],
        ["Memset (Device)", "0/7", 4, -1, {}],
        ["cudaLaunchKernel", "1/1", -1, 1, {}],
    ]
    assert part.header.devices == [
        {"id": 0, "name": "A100", "computeMajor": 8, "warpSize": 32, "numSms": 108}
        | {"maxThreadsPerMultiprocessor": 2048}
    ]


def test_a_wait_names_the_latest_record_of_its_event(tmp_path):
    export = Export().kernel("gemm", 1, 2)
    for correlation, stream in ((3, 20), (5, 21), (9, 22)):
        record = {"correlationId": correlation, "eventId": 4, "streamId": stream}
        export.add("CUPTI_ACTIVITY_KIND_CUDA_EVENT", globalPid=global_id(1), **record)
    export.on_device("SYNCHRONIZATION", 5, 6, correlationId=7, eventId=4, syncType=2)
    events = only(export, tmp_path).events
    assert rows(events[events["kind"] == Kind.SYNC_RECORD], "name", "correlation", "detail") == [
        ["Stream Wait Event", 7, {"stream": 7, "wait_on_stream": 21, "record": 5, "event": 4}]
    ]


def test_launches_into_a_graph_are_not_lost_and_the_graph_is_work(tmp_path):
    export = Export()
    export.call("cudaStreamBeginCapture_v10000", 1)
    export.call("cudaLaunchKernel_v7000", 2)
    export.call("cudaStreamEndCapture_v10000", 4)
    export.call("cudaLaunchKernel_v7000", 6, returnValue=9)
    export.call("cudaLaunchKernel_v7000", 8)
    launch = export.call("cudaGraphLaunch_v10000", 10)
    export.on_device("GRAPH_TRACE", 20, 70, graphId=3, correlationId=launch)
    source = rankscope.open(export.write(tmp_path / "graph.sqlite"))
    assert rows(source.table("kernels"), "name", "total_us") == [["CUDA graph 3", 50]]
    counts = dict(rows(source.table("notes"), "code", "count"))
    assert (counts["lost_kernels"], counts["whole_graphs"]) == (1, 1)


@pytest.mark.parametrize(
    ("text", "kind", "name", "sequence", "shapes"),
    [
        (
            "aten::mm, seq = 7, op_id = 12, sizes = [[4, 8], [8, 2]], input_op_ids = [(1,0)]",
            *(Kind.OPERATOR, "aten::mm", 7, [[4, 8], [8, 2]]),
        ),
        (
            "aten::cat, op_id = 1, sizes = [[[2], [3]], []]",
            Kind.OPERATOR,
            "aten::cat",
            -1,
            [[[2], [3]], []],
        ),
        ("aten::add, seq=3", Kind.OPERATOR, "aten::add", 3, None),
        ("aten::relu", Kind.OPERATOR, "aten::relu", -1, None),
        ("MmBackward0, seq = 7, op_id = 3", Kind.WRAPPER, "MmBackward0", 7, None),
        ("forward, part 1, op_id = 3, sizes = []", Kind.ANNOTATION, "forward, part 1", -1, None),
        ("nn.Module: Linear_0, op_id = 3", Kind.MODULE, "nn.Module: Linear_0", -1, None),
        ("gloo:all_reduce, op_id = 3, sizes = [[9]]", Kind.COMM_SPAN, "gloo:all_reduce", -1, [[9]]),
        ("Solver::run", Kind.ANNOTATION, "Solver::run", -1, None),
        ("MPI_Allreduce", Kind.ANNOTATION, "MPI_Allreduce", -1, None),
    ],
)
def test_a_range_is_known_by_its_text(tmp_path, text, kind, name, sequence, shapes):
    (event,) = only(Export().range(text, 1, 2), tmp_path).events.itertuples()
    assert (event.kind, event.name, event.correlation) == (kind, name, sequence)
    assert event.detail.get("shapes") == shapes


def steps_of(export, tmp_path):
    return rows(
        rankscope.open(export.write(tmp_path / "s.sqlite")).table("steps"), "step", "step_us"
    )


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["step 3", "step 4", "step 5"], [3, 4, 5]),
        (["Iteration_0", "Iteration_1", "Iteration_2"], [0, 1, 2]),
        (["train_step[7]", "train_step[8]", "train_step[9]"], [7, 8, 9]),
        (["batch"] * 3, [1, 2, 3]),
        (["epoch 0, batch 8/9", "epoch 0, batch 9/9", "epoch 1, batch 1/9"], [1, 2, 3]),
        (["optimizer step", "batch_norm", "stepper"], []),
    ],
)
def test_the_users_own_ranges_are_steps(tmp_path, names, numbers):
    export = Export()
    for at, name in enumerate(names):
        export.range(name, 100 * at, 100 * at + 100)
        export.range("step", 100 * at + 90, 100 * at + 95)  # the optimizer's
    assert steps_of(export, tmp_path) == [[number, 100] for number in numbers]


@pytest.mark.parametrize(("name", "length"), [("batch", 100), ("train_step", 600)])
def test_ranges_shorter_or_longer_than_an_update_are_no_steps(tmp_path, name, length):
    export = Export()
    for at in range(0, 600, length):
        export.range(name, at, at + length)
    for at in range(0, 600, 100):
        export.range("autograd::engine::evaluate_function: X, op_id = 1", at + 10, at + 20)
        if at % 200:
            export.range("Optimizer.step#SGD.step, op_id = 2", at + 80, at + 90)
    assert steps_of(export, tmp_path) == [[1, 200], [2, 200]]


def test_steps_that_were_cut_short_do_not_count(tmp_path):
    export = Export().add("ANALYSIS_DETAILS", duration=10**6, startTime=10**12)
    export.range("ProfilerStep#1", 0, 100).range("ProfilerStep#2", 100, 150)
    export.mark("Unfinished step", 140).range("ProfilerStep#3", 200, None)
    export.range("ProfilerStep#4", 10**9 + 300, 10**9 + 400)
    assert steps_of(export, tmp_path) == [[1, 100]]


def test_captures_mark_gives_rank_types_and_groups(tmp_path):
    group = {"pg_name": "5", "ranks": [2, 3], "backend_config": "cuda:nccl"}
    said = {
        "distributedInfo": {"rank": 3, "world_size": 4, "pg_config": [group]},
        "collectives": [
            {"name": "nccl:all_reduce", "sizes": [[size]], "dtype": dtype, "group": "5"}
            for size, dtype in ((10, "Half"), (20, "Half"), (20, "Float"))
        ],
    }
    export = Export().mark(f"rankscope: {json.dumps(said)}", 99).mark("rankscope: hello", 99)
    for at in (10, 20):
        export.range(f"nccl:all_reduce, op_id = 1, sizes = [[{at}]]", at, at + 5)
        export.kernel(ALL_REDUCE, at + 5, at + 9, launch=at + 1)
    source = rankscope.open(export.write(tmp_path / "a.sqlite"))
    assert rows(source.table("ranks"), "rank", "world_size") == [[3, 4]]
    assert rows(source.table("collectives"), "group", "group_size", "bytes") == [
        ["5", 2, 20],
        ["5", 2, None],
    ]


def test_grouped_nccl_calls_are_one_launch_and_peers_are_translated(tmp_path):
    export = Export()
    for pid, place in ((1, None), (2, 1), (3, 0)):
        export.kernel("gemm", 1, 2, pid, device=pid)
        if place is None:
            continue
        export.nccl("ncclCommInitRank", 3, 4, pid, comm=9, ranks=2, rank=place)
        export.nccl(
            "ncclRecv" if place else "ncclSend", 10, 15, pid, comm=9, size=8, peer=1 - place
        )
        export.kernel(SEND_RECV, 16, 19, pid, device=pid, launch=12)
        export.nccl("ncclGroupStart", 20, 21, pid).nccl("ncclGroupEnd", 30, 35, pid)
        for at, name in ((22, "ncclSend"), (24, "ncclSend"), (26, "ncclRecv")):
            export.nccl(name, at, at + 1, pid, comm=9, size=100, peer=1 - place)
        export.kernel(SEND_RECV, 36, 39, pid, device=pid, launch=32)
    table = rankscope.open(export.write(tmp_path / "a.sqlite")).table("collectives")
    assert rows(table, "group", "op", "bytes", "ranks_found") == [
        ["2->1", "send", 8, 2],
        *[["nccl 9", "send_recv", 200, 1]] * 2,
    ]


def ranks_and_pids(export, path):
    return [(part.header.rank, int(part.header.pid)) for part in read(export.write(path))]


def test_processes_are_ordered_by_gpu_and_helpers_are_no_ranks(tmp_path):
    export = Export(SLURM_PROCID=1, SLURM_STEP_NUM_TASKS=2).range("aten::stack", 1, 2, pid=30)
    for at in range(30):
        export.kernel("a", at, at + 1, pid=10, device=1, launch=at)
        export.kernel("a", at, at + 1, pid=20, device=0, launch=at)
    export.kernel("of a helper", 50, 60, pid=40, device=1, launch=45)
    first, second = read(export.write(tmp_path / "node.sqlite"))
    assert [(p.header.rank, p.header.world_size, p.header.pid) for p in (first, second)] == [
        (2, 4, "20"),
        (3, 4, "10"),
    ]
    assert first.notes == {"assumed_ranks": 2, "helper_processes": 1}
    kernels = second.events[second.events["kind"] == Kind.KERNEL]
    assert kernels["correlation"].nunique() == 31


def test_forked_loader_workers_are_no_ranks_on_a_cpu(tmp_path):
    export = Export()
    for pid in (5, 6):
        export.range("Optimizer.step#SGD.step, op_id = 1", 1, 2, pid)
        for at in range(9):
            export.range("aten::stack, op_id = 1", at, at + 1, pid + 10)
    assert ranks_and_pids(export, tmp_path / "a.sqlite") == [(None, 5), (None, 6)]


def test_a_launcher_is_no_rank_however_busy(tmp_path):
    export = Export(PMI_RANK=6, PMI_SIZE=8).sample(1, "solve", pid=2)
    export.add("PROCESSES", globalPid=global_id(1), name="/bin/bash")
    for at in range(9):
        export.sample(at, "parse", pid=1)
    assert ranks_and_pids(export, tmp_path / "a.sqlite") == [(6, 2)]


@pytest.mark.parametrize(
    ("variables", "name", "rank"),
    [
        ({"SLURM_PROCID": 0, "OMPI_COMM_WORLD_RANK": 3}, "a", 3),
        ({"SLURM_PROCID": 1, "RANK": 5, "LOCAL_RANK": 2}, "a", 5),
        ({"SLURM_PROCID": 0}, "rank4", 4),
        ({"SLURM_PROCID": 0}, "rank.4", 4),
        ({"SLURM_PROCID": 0}, "worker1_rank4", 4),
        ({"PMI_RANK": 2, "PMI_SIZE": 4}, "rank4", 2),
        ({"LOCAL_RANK": 2, "RANK": "-1"}, "a", None),
    ],
)
def test_the_innermost_launcher_gives_the_rank(tmp_path, variables, name, rank):
    export = Export(**variables).kernel("a", 1, 2)
    assert ranks_and_pids(export, tmp_path / f"{name}.sqlite") == [(rank, 1)]


def test_each_of_many_processes_gets_its_own_events(tmp_path):
    export = Export()
    for at in range(3):
        for pid in range(1, 21):
            export.kernel("a", 100 * at, 100 * at + pid, pid, device=pid)
    parts = read(export.write(tmp_path / "a.sqlite"))
    assert [p.events["duration_ns"].tolist() for p in parts] == [
        [n * 1000] * 3 for n in range(1, 21)
    ]


@pytest.mark.parametrize(
    ("event", "cost", "unit"),
    [
        ("CPU Clock (sw)", 0.002, "s"),
        ("instructions", 2e6, "instructions"),
        ("Cycles", 0.0005, "s"),
    ],
)
def test_samples_without_callers_follow_those_with(tmp_path, event, cost, unit):
    export = Export().add(
        "DIAGNOSTIC_EVENT", text=f"Event '{event}', with sampling period 2000000,"
    )
    stacks = [("exp", "f", "main")] * 3 + [("exp", "g", "main")] + [("exp",)] * 20
    for at, stack in enumerate([*stacks, ("0x7f01", "0x7f02", "main"), ("0x7f03", "main")]):
        export.sample(500 * at, *stack)
    hotspots = only(export.sample(99_000, "asleep", cycles=0), tmp_path).hotspots
    functions = hotspots.functions
    assert hotspots.profile.unit == unit
    assert dict(
        zip(functions["function"], functions["inclusive_cost"] / cost, strict=True)
    ) == pytest.approx({"exp": 24, "f": 18, "g": 6, "main": 26, "[libm.so]": 2})


def mpi_job(ranks):
    export = Export()
    for rank in range(ranks):
        export.add("MPI_RANKS", globalTid=global_id(rank + 1), rank=rank)
        export.add("MPI_COMMUNICATORS", rank=rank, timestamp=1, commHandle=7, size=ranks)
        mpi_call(export, "OTHER", "MPI_Init", 1, rank)
    return export


def mpi_call(export, table, name, at, rank, **more):
    row = {"globalTid": global_id(rank + 1), "textId": export.string(name), "commHandle": 7}
    export.timed(f"MPI_{table}_EVENTS", at, at + 5, **row, **more)


@pytest.mark.parametrize(
    ("name", "size", "payload"),
    [
        ("MPI_Allreduce", 64 * 4, 64),
        ("MPI_Allreduce", 64 * 3 + 6, 66),
        ("MPI_Allreduce", 64 * 3, None),  # or 48 from separate buffers
        ("MPI_Alltoall", 64 * 4, 256),
        ("MPI_Alltoall", 64 * 3, None),
    ],
)
def test_mpi_sizes_count_each_rank_or_in_place_each_other_rank(tmp_path, name, size, payload):
    export = mpi_job(4)
    for rank in range(4):
        mpi_call(export, "COLLECTIVES", name, 10, rank, size=size, recvSize=size)
    source = rankscope.open(export.write(tmp_path / "a.sqlite"))
    assert source.table("collectives")["bytes"].dropna().tolist() == [payload] * bool(payload)
    assert ("unknown_bytes" in set(source.table("notes")["code"])) == (payload is None)


def test_messages_are_paired_by_tag_and_not_past_a_receive_from_anyone(tmp_path):
    export = mpi_job(3)
    for at, tag, size in ((10, 1, 8), (20, 2, 16), (50, 1, 24), (60, 1, 24)):
        mpi_call(export, "P2P", "MPI_Send", at, 0, remoteRank=2, tag=tag, size=size)
    for at, tag, size in ((30, 2, 16), (40, 1, 8), (90, 1, 24)):
        mpi_call(export, "P2P", "MPI_Recv", at, 2, remoteRank=0, tag=tag, size=size)
    mpi_call(export, "P2P", "MPI_Irecv", 70, 2, remoteRank=-2, size=99, requestHandle=1)
    table = rankscope.open(export.write(tmp_path / "a.sqlite")).table("collectives")
    assert rows(table.query("ranks_found == 2"), "bytes", "wait_us") == [[8, 15], [16, 5]]


@pytest.mark.parametrize(("outer", "kept"), [("rankscope", 1), ("epoch", 2)])
def test_the_step_that_capture_spends_on_starting_nsys_is_left_out(tmp_path, outer, kept):
    export = Export().range(outer, 1, 900).range("ProfilerStep#5", 500, 900)
    for at, name in ((100, "early"), (600, "late")):
        export.kernel(name, at + 5, at + 50, launch=at).sample(at, name)
        export.range("aten::mm, op_id = 1", at, at + 9)
    part = only(export, tmp_path)
    kinds = part.events["kind"].tolist()
    assert [kinds.count(kind) for kind in (Kind.KERNEL, Kind.LAUNCH, Kind.OPERATOR)] == [kept] * 3
    assert sorted(part.hotspots.functions["function"]) == ["early", "late"][-kept:]
    assert part.notes == {}


def test_kernels_that_name_no_process_belong_to_the_only_one_that_calls_cuda(tmp_path):
    export = Export().range("step 1", 0, 100).kernel("a", 10, 70, launch=5, globalPid=None)
    table = rankscope.open(export.write(tmp_path / "a.sqlite")).table("steps")
    assert rows(table, "rank", "step_us", "compute_us") == [[0, 100, 60]]


def test_kernels_that_name_no_process_go_by_their_gpu_or_are_doubted(tmp_path):
    export = Export()
    for pid in (1, 2):
        export.kernel("own", 10, 20, pid, device=pid, launch=5)
    export.kernel("stray", 30, 40, device=2, globalPid=None)
    parts = read(export.write(tmp_path / "a.sqlite"))
    assert ["stray" in set(part.events["name"]) for part in parts] == [False, True]
    export.kernel("lost", 30, 40, device=3, globalPid=None)
    assert read(export.write(tmp_path / "b.sqlite"))[0].notes["unowned_work"] == 1


def test_a_rank_that_lost_all_its_kernels_is_still_a_rank(tmp_path):
    export = Export()
    for at in (10, 20, 30):
        export.kernel("a", at + 2, at + 5, launch=at)
        export.call("cudaLaunchKernel", at, pid=2)
    export.call("cudaGetDeviceCount", 1, pid=3)
    source = rankscope.open(export.write(tmp_path / "a.sqlite"))
    assert rows(source.table("ranks"), "rank") == [[0], [1]]
    assert rows(source.table("notes").query("code == 'lost_kernels'"), "rank", "count") == [[1, 3]]
