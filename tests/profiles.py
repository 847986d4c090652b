"""Writes small profiles whose right answers can be worked out by hand."""

import marshal
from pathlib import Path

from rankscope._pipeline.readers import registry
from rankscope._pipeline.store.handover import Header, Hotspots

SAMPLES = Path(__file__).parent / "fixtures" / "samples"
PROGRAMS = Path(__file__).parent / "fixtures" / "programs"


def read(path):
    """Each process in the file, as its hotspots and its header."""
    items = list(registry.read(path))
    found = [item for item in items if isinstance(item, Hotspots)]
    return list(zip(found, (item for item in items if isinstance(item, Header)), strict=True))


def by_name(hotspots, column="self_cost"):
    functions = hotspots.functions
    return dict(zip(functions["function"], functions[column].tolist(), strict=True))


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_pstats(path, **seconds):
    stats = {("train.py", 1, name): (1, 1, cost, cost, {}) for name, cost in seconds.items()}
    return written(path, marshal.dumps(stats))


def write_callgrind(path, pid, part=1, **counts):
    head = f"creator: callgrind-3.19.0\npid: {pid}\npart: {part}\nevents: Ir\n"
    body = "".join(f"fn={name}\n1 {count}\n" for name, count in counts.items())
    return written(path, f"{head}{body}totals: {sum(counts.values())}\n")


def write_vtune(path, **seconds):
    rows = "".join(f"{name},{cost},solver\n" for name, cost in seconds.items())
    return written(path, f"Function,CPU Time,Module\n{rows}")
