"""Writes small Kineto traces whose right answers can be worked out by hand."""

import gzip
import json
from pathlib import Path

import pandas as pd

import rankscope

DAMAGED = Path(__file__).parent / "fixtures" / "damaged"
EPOCH_US = 1_700_000_000_000_000
NCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"


def table(name, *sources):
    return rankscope.open(*sources, workers=1).table(name)


def values(frame, *columns):
    """Rows as plain tuples, or one column as a list, with None for null."""
    rows = [
        tuple(None if pd.isna(value) else value for value in row)
        for row in frame[list(columns)].itertuples(index=False)
    ]
    return rows if len(columns) > 1 else [row[0] for row in rows]


def note_codes(*sources):
    return set(table("notes", *sources)["code"])


class Trace:
    """Times are microseconds on the true clock. The file has them on the rank's own."""

    def __init__(self, rank=0, world_size=1, host=None, ahead_us=0, drift=0, groups=None):
        self.rank, self.events, self._correlation = rank, [], 0
        self._ahead_us, self._drift = ahead_us, drift
        self.header = {
            "schemaVersion": 1,
            "baseTimeNanoseconds": (EPOCH_US - 100_000_000) * 1000,
            "distributedInfo": {"rank": rank, "world_size": world_size},
        }
        if host:
            self.header["host_name"] = host
        if groups:
            self.header["distributedInfo"]["pg_config"] = [
                {"pg_name": name, "backend_config": "cpu:gloo", "pg_size": len(of), "ranks": of}
                for name, of in groups.items()
                if rank in of
            ]

    def add(self, category, name, start, end, tid=1, pid=1, **args):
        start, end = (100_000_000 + t * (1 + self._drift) + self._ahead_us for t in (start, end))
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        times = {"ts": round(start, 3), "dur": round(end - start, 3)}
        self.events.append(event | times | {"args": args})
        return self

    def step(self, number, start, end):
        return self.add("user_annotation", f"ProfilerStep#{number}", start, end)

    def operator(self, name, start, end, tid=1, **args):
        return self.add("cpu_op", name, start, end, tid, **args)

    def loading(self, start, end):
        name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
        return self.add("user_annotation", name, start, end)

    def kernel(self, name, start, end, launch=None, category="kernel", device=0, stream=7, **args):
        self._correlation += 1
        if launch is not None:
            call = "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync"
            self.add("cuda_runtime", call, launch, launch + 0.5, correlation=self._correlation)
        ids = {"device": device, "stream": stream, "correlation": self._correlation}
        return self.add(category, name, start, end, stream, device, **ids, **args)

    def copy(self, start, end, launch=None):
        return self.kernel("Memcpy HtoD", start, end, launch, category="gpu_memcpy")

    def nccl(self, op, start, end, floats=1000, group="0", members=None, launch=None, **more):
        """As PyTorch 2.3 and later record it."""
        members = members or list(range(self.header["distributedInfo"]["world_size"]))
        args = {
            "Collective name": op,
            "dtype": "Float",
            "In msg nelems": floats,
            "Group size": len(members),
            "Process Group Name": group,
            "Process Group Ranks": str(members),
            **more,
        }
        launch = start - 2 if launch is None else launch
        self.operator("record_param_comms", launch - 0.2, launch + 0.7, **args)
        return self.kernel(NCCL, start, end, launch, stream=20 + int(group), **args)

    def gloo(self, call, span, issued, start, end, floats, worker=101):
        shapes = {"Input Dims": [[[floats]], []], "Input type": ["TensorList", ""]}
        self.operator(f"c10d::{call}", issued, issued + 1, **shapes)
        shapes = {"Input Dims": [[floats]], "Input type": ["float"]}
        return self.add("user_annotation", f"gloo:{span}", start, end, worker, **shapes)

    def text(self, indent=None):
        return json.dumps(self.header | {"traceEvents": self.events}, indent=indent)

    def write(self, folder, name=None):
        path = folder / (name or f"trace-{self.rank}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        content = self.text().encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        return path


def write_all(folder, traces):
    for trace in traces:
        trace.write(folder)
    return folder


def write_campaign(folder, runs):
    """`runs` maps names to run records, with `steps_ms` (a list for each rank) and `samples`,
    and perhaps `traces`, and `contexts` and `tokens` for the ranks."""
    (folder / "runs").mkdir(parents=True)
    (folder / "campaign.json").write_text('{"format_version": 1}')
    for name, run in runs.items():
        run = dict(run)
        ranks = folder / "runs" / name / "ranks"
        ranks.mkdir(parents=True)
        steps_ms, samples = run.pop("steps_ms", []), run.pop("samples", None)
        phases, shape = run.pop("phases", None), run.pop("input_shape", [])
        traces, contexts = run.pop("traces", []), run.pop("contexts", None)
        tokens = run.pop("tokens", [None] * len(steps_ms))
        for trace in traces:
            trace.write(ranks, f"rank{trace.rank}.trace.json")
        for rank, times in enumerate(steps_ms):
            steps = [
                {"step": at, "phase": phase, "duration_ns": round(ms * 1e6), "samples": samples}
                | {"tokens": tokens[rank]}
                for at, (ms, phase) in enumerate(
                    zip(times, phases or ["timed"] * 999, strict=False)
                )
            ]
            record = {"rankscope_rank_record": 1, "rank": rank, "world_size": len(steps_ms)}
            record["input_shape"] = shape
            host = f"n{1 + rank * run.get('nodes', 1) // len(steps_ms)}"
            record |= {"host": host, "pid": 1, "outcome": "stopped", "steps": steps}
            record["context"] = contexts[rank] if contexts else {}
            (ranks / f"rank{rank}.record.json").write_text(json.dumps(record))
        usual = {"config": "default", "command": ["train"], "ranks": len(steps_ms), "nodes": 1}
        usual |= {"name": name, "profiler": "torch", "repeat": 0, "state": "completed"}
        (ranks.parent / "run.json").write_text(json.dumps(usual | run))
    return folder
