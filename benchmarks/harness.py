"""What the benchmarks share: the corpus, a scratch folder, and measuring whole processes."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isal import igzip

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus" / "torch"
DIFFUSION = CORPUS / "diffusion_mi300_large" / "profile_trace_rank_0.json.gz"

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


def measure(*command: object, cache: Path | None = None) -> Cost:
    environment = os.environ | ({"RANKSCOPE_CACHE": str(cache)} if cache else {})
    meter = [sys.executable, "-c", _METER, *map(str, command)]
    done = subprocess.run(meter, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(*json.loads(done.stdout))


def rankscope(*arguments: object, cache: Path) -> Cost:
    """On all cores, as the peer runs, even where a login node would get fewer."""
    workers = f"--workers={len(os.sched_getaffinity(0))}"
    return measure(sys.executable, "-m", "rankscope", *arguments, workers, cache=cache)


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


def verdict(claim: str, holds: bool) -> bool:
    print(f"{'holds' if holds else 'MISSED'}: {claim}")
    return holds
