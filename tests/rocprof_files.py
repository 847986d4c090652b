"""Writes one process's records in each of rocprofv3's formats, as its source lays them out."""

import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

BOOT_NS = 5 * 10**13
GEMM = "Cijk_Ailk_Bljk_BBS_BH_MT64x32x256_MI16x16x1"
RCCL = "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)"
DOMAINS = {"hip": "HIP_RUNTIME_API", "rccl": "RCCL_API", "marker": "MARKER_CORE_API"}
CPUS, GPUS = 2, 2
GPU = {"cu_count": 110, "wave_front_size": 64, "gfx_target_version": 90010, "name": "gfx90a"}
GPU["product_name"] = "AMD Instinct MI250X"
SIZES = [f"{what}_Size_{axis}" for what in ("Workgroup", "Grid") for axis in "XYZ"]
TIMES = ["Correlation_Id", "Start_Timestamp", "End_Timestamp"]


@dataclass
class Process:
    """Times are given in microseconds."""

    pid: int = 700
    host: str = "node1"
    gpu: int = 1
    boot_ns: int = BOOT_NS
    kernels: list = field(default_factory=list)
    copies: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    last_id: int = 0

    def _times(self, start, end, correlation=None):
        self.last_id += correlation is None
        return correlation or self.last_id, *(self.boot_ns + round(t * 1000) for t in (start, end))

    def call(self, api, name, start, end):
        self.calls.append((api, name, self._times(start, end)))
        return self.last_id

    def kernel(self, name, start, end, launch=None, stream=1, blocks=220):
        sizes = [256, 1, 1, 256 * blocks, 1, 1]
        self.kernels.append((name, stream, sizes, self._times(start, end, launch)))

    def copy(self, start, end, launch, size):
        self.copies.append((size, self._times(start, end, launch)))


def training(late_us=0, **identity):
    """Three steps of 1000 us: a copy of 50, a product of 300, and an all-reduce until 900."""
    process = Process(**identity)
    for step in range(3):
        at = 1000 * step
        process.call("marker", f"step {step}", at + 1, at + 1001)
        process.copy(at + 20, at + 70, process.call("hip", "hipMemcpyAsync", at + 5, at + 10), 4096)
        process.call(
            "marker", f"aten::mm, seq = {step}, sizes = [[64, 32], [32, 8]]", at + 80, at + 99
        )
        launch = process.call("hip", "hipExtModuleLaunchKernel", at + 85, at + 95)
        process.kernel(GEMM, at + 100, at + 400, launch, blocks=55)
        at += late_us
        process.call("rccl", "ncclAllReduce", at + 480, at + 499)
        launch = process.call("hip", "hipExtLaunchKernel", at + 485, at + 495)
        process.kernel(RCCL, at + 500, at + 900 - late_us, launch, stream=2)
    return process


def as_json(process):
    def record(times, **more):
        named = {"correlation_id": {"internal": times[0], "external": 0}, "thread_id": process.pid}
        return named | {"start_timestamp": times[1], "end_timestamp": times[2]} | more

    def agent(number):
        return {"handle": 9000 + number}

    kernels = list(dict.fromkeys(name for name, *_ in process.kernels))
    operations = {api: [] for api in DOMAINS} | {"marker": ["roctxRangePushA"]}
    records = {"kernel_dispatch": [], **{f"{api}_api": [] for api in DOMAINS}, "memory_copy": []}
    for name, stream, sizes, times in process.kernels:
        info = {"agent_id": agent(CPUS + process.gpu), "kernel_id": kernels.index(name)}
        info["workgroup_size"], info["grid_size"] = (
            dict(zip("xyz", own, strict=True)) for own in (sizes[:3], sizes[3:])
        )
        own = record(times, dispatch_info=info, stream_id={"handle": stream})
        records["kernel_dispatch"].append(own)
    for api, name, times in process.calls:
        if api != "marker" and name not in operations[api]:
            operations[api].append(name)
        operation = 0 if api == "marker" else operations[api].index(name)
        own = record(times, kind=list(DOMAINS).index(api), operation=operation)
        records[f"{api}_api"].append(own)
    for size, times in process.copies:
        ends = {"src_agent_id": agent(0), "dst_agent_id": agent(CPUS + process.gpu)}
        own = record(times, kind=3, operation=0, bytes=size, stream_id={"handle": 1}, **ends)
        records["memory_copy"].append(own)
    kinds = [{"kind": DOMAINS[api], "operations": own} for api, own in operations.items()]
    kinds.append({"kind": "MEMORY_COPY", "operations": ["MEMORY_COPY_HOST_TO_DEVICE"]})
    messages = [{"key": t[0], "value": text} for api, text, t in process.calls if api == "marker"]
    agents = [
        {"id": agent(n), "logical_node_id": n} | ({"type": 1} if n < CPUS else {"type": 2} | GPU)
        for n in range(CPUS + GPUS)
    ]
    command = ["python", "train.py", "--token=hunter2"]
    return {
        "metadata": {"node": {"hostname": process.host}, "pid": process.pid, "command": command},
        "agents": agents,
        "strings": {"buffer_records": kinds, "marker_api": messages},
        "kernel_symbols": [
            {"kernel_id": number, "demangled_kernel_name": f"{name} [clone .kd]"}
            for number, name in enumerate(kernels)
        ],
        "buffer_records": records,
    }


def write_json(path, *processes, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"rocprofiler-sdk-tool": list(map(as_json, processes))}, **options))
    return path


def _tables(process, is_old):
    def agent(number):
        return number if is_old else f"Agent {number}"

    gpu, stream = agent(CPUS + process.gpu), [] if is_old else ["Stream_Id"]
    yield (
        "agent_info",
        ["Node_Id", "Logical_Node_Id", "Agent_Type", *(key.title() for key in GPU)],
        [[n, n, "CPU" if n < CPUS else "GPU", *GPU.values()] for n in range(CPUS + GPUS)],
    )
    yield (
        "kernel_trace",
        ["Kind", "Agent_Id", "Queue_Id", *stream, "Kernel_Name", *TIMES, *SIZES],
        [
            ["KERNEL_DISPATCH", gpu, lane, *[lane] * len(stream), name, *times, *sizes]
            for name, lane, sizes, times in process.kernels
        ],
    )
    way = "HOST_TO_DEVICE" if is_old else "MEMORY_COPY_HOST_TO_DEVICE"
    yield (
        "memory_copy_trace",
        ["Kind", "Direction", *stream, "Source_Agent_Id", "Destination_Agent_Id", *TIMES],
        [["MEMORY_COPY", way, *[1] * len(stream), agent(0), gpu, *t] for _, t in process.copies],
    )
    for api, domain in DOMAINS.items():
        yield (
            f"{api}_api_trace",
            ["Domain", "Function", "Process_Id", "Thread_Id", *TIMES],
            [
                [domain, n, process.pid, process.pid, *t]
                for own, n, t in process.calls
                if own == api
            ],
        )


def write_csv(prefix, *processes, is_old=False):
    """Several processes share their files, as after `rocpd convert`."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    has_guid = len(processes) > 1
    for alike in zip(*(_tables(process, is_old) for process in processes), strict=True):
        name, headings, rows = alike[0]
        if rows:
            with prefix.with_name(f"{prefix.name}_{name}.csv").open("w", newline="") as file:
                writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
                writer.writerow(["Guid"] * has_guid + headings)
                for guid, (_, _, rows) in enumerate(alike):
                    writer.writerows([f"id-{guid}"] * has_guid + row for row in rows)
    return prefix.with_name(f"{prefix.name}_kernel_trace.csv")


def write_rocpd(path, *processes):
    with closing(sqlite3.connect(path)) as file, file:
        for process in processes:
            _add_process(file, process)
    return path


def _add_process(file, process):
    def add(table, **row):
        name = f"`rocpd_{table}_0000_{process.pid}`"
        columns = ", ".join(f'"{column}"' for column in row)
        file.execute(f"CREATE TABLE IF NOT EXISTS {name} (id INTEGER PRIMARY KEY, {columns})")
        marks = ", ".join("?" * len(row))
        sql = f"INSERT INTO {name} ({columns}) VALUES ({marks})"
        return file.execute(sql, list(row.values())).lastrowid

    def timed(times, category, **facts):
        kind = add("string", string=category)
        ids = {"stack_id": times[0], "correlation_id": 0}
        event = add("event", category_id=kind, extdata=json.dumps(facts), **ids)
        return {"start": times[1], "end": times[2], "event_id": event}

    add("info_node", hostname=process.host)
    add("info_process", pid=process.pid, environment='{"TOKEN": "hunter2"}')
    thread = add("info_thread", tid=process.pid)
    names = {key: GPU[key] for key in ("name", "product_name")} | {"extdata": json.dumps(GPU)}
    host = add("info_agent", type="CPU", type_index=0, **names)
    gpu = [add("info_agent", type="GPU", type_index=n, **names) for n in range(GPUS)][process.gpu]
    for name, stream, sizes, times in process.kernels:
        ids = {"kernel_id": add("info_kernel_symbol", display_name=name), "agent_id": gpu}
        shape = dict(zip(map(str.lower, SIZES), sizes, strict=True))
        add("kernel_dispatch", stream_id=stream, **ids, **shape, **timed(times, "KERNEL_DISPATCH"))
    for size, times in process.copies:
        ids = {"name_id": add("string", string="MEMORY_COPY_HOST_TO_DEVICE"), "stream_id": 1}
        ids |= {"src_agent_id": host, "dst_agent_id": gpu}
        add("memory_copy", size=size, **ids, **timed(times, "MEMORY_COPY"))
    for api, name, times in process.calls:
        if api == "marker":
            name, own = "roctxThreadRangeA", timed(times, "MARKER_CORE_RANGE_API", message=name)
        else:
            own = timed(times, f"{DOMAINS[api]}_EXT")
        add("region", tid=thread, name_id=add("string", string=name), **own)
