"""What the benchmarks share: the corpus, a scratch folder, and measuring whole processes."""

import compileall
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isal import igzip

REPOSITORY = Path(__file__).resolve().parents[1]
RELEASE = "11611d6"
"""The commit that speeds are compared with."""
CORPUS = REPOSITORY.parent / "shared" / "corpus" / "torch"
DIFFUSION = CORPUS / "diffusion_mi300_large" / "profile_trace_rank_0.json.gz"
RESNET = CORPUS / "resnet_ddp_rccl_4_ranks"

# A process starts with its parent's peak memory on its account, so a small one goes between.
_METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True)
wall, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, done.stdout]))
"""


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float
    """Of the largest single process."""
    output: str

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s wall, {self.cpu_s:.1f} s CPU, {self.peak_mib:,.0f} MiB"


def measure(*command: object, cache: Path | None = None, source: Path | None = None) -> Cost:
    """Run a command and return its cost. `source` is a folder with another rankscope to import."""
    environment = os.environ | ({"RANKSCOPE_CACHE": str(cache)} if cache else {})
    meter = [sys.executable, "-c", _METER, *map(str, command)]
    done = subprocess.run(meter, capture_output=True, text=True, env=environment, cwd=source)
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(*json.loads(done.stdout))


def rankscope(*arguments: object, cache: Path, source: Path | None = None) -> Cost:
    """Run a command of rankscope on all cores, even where a login node would get fewer."""
    workers = f"--workers={len(os.sched_getaffinity(0))}"
    command = (sys.executable, "-m", "rankscope", *arguments, workers)
    return measure(*command, cache=cache, source=source)


def unpack_release(folder: Path) -> Path:
    """Unpack and compile `RELEASE` inside `folder`, and return it as a `source` to measure."""
    source = folder / RELEASE
    source.mkdir()
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    compile_source(source)
    compile_source(REPOSITORY)
    return source


def compile_source(source: Path) -> None:
    """Write the bytecode that an installation would have, so that no run pays for compiling."""
    for package in ("rankscope", "pipeline", "analysis"):
        compileall.compile_dir(source / package, quiet=1)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rankscope-benchmark-") as folder:
        yield Path(folder)


def load_trace(path: Path) -> dict[str, Any]:
    return json.loads(igzip.decompress(path.read_bytes()))


def write_rank(path: Path, header: dict[str, Any], packed_events: bytes) -> None:
    """Gzip members can follow one another, so that ranks share the compressed events."""
    path.parent.mkdir(exist_ok=True)
    start = json.dumps(header)[:-1] + ', "traceEvents": '
    path.write_bytes(igzip.compress(start.encode()) + packed_events + igzip.compress(b"}"))


def write_copies(folder: Path, job: Path, ranks: int) -> list[int]:
    """Copy a job's ranks into one process group of `ranks`, each with a clock up to 5 s off.

    Returns each rank's offset in microseconds.
    """
    bodies = []
    for path in sorted(job.iterdir()):
        events = load_trace(path)["traceEvents"]
        for event in events:
            event["ts"] %= 10**13  # A trace in epoch time would ignore its time base.
            if "Group size" in event.get("args", ()):
                members = f"[0, 1, ..., {ranks - 1}]"
                event["args"] |= {"Group size": ranks, "Process Group Ranks": members}
        bodies.append(igzip.compress(json.dumps(events).encode()))
    offsets = [0, *random.Random(0).sample(range(-5_000_000, 5_000_000), ranks - 1)]
    for rank, offset in enumerate(offsets):
        header = {
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": ranks},
            "baseTimeNanoseconds": 1_700_000_000_000_000_000 + 1000 * offset,
        }
        write_rank(folder / f"rank{rank}.json.gz", header, bodies[rank % len(bodies)])
    return offsets


def tables_of(report: Path) -> dict[str, list[dict[str, Any]]]:
    return json.loads((report / "report.json").read_text())["tables"]


def verdict(claim: str, holds: bool) -> bool:
    print(f"{'holds' if holds else 'MISSED'}: {claim}")
    return holds
