"""Time and memory to merge a large export of Nsight Systems, against reading its rows at all."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from harness import CORPUS, measure, rankscope, scratch, verdict

SAMPLE = CORPUS.parent / "nsys" / "nsys-ai__mfu_2gpu_before.sqlite"
TABLES = ["NVTX_EVENTS"] + [
    f"CUPTI_ACTIVITY_KIND_{name}"
    for name in ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME", "SYNCHRONIZATION")
]
_MOVED = {"start": 400_000_000, "end": 400_000_000, "correlationId": 100_000}
_FETCH = """
import collections, sqlite3, sys
for table in sys.argv[2:]:
    collections.deque(sqlite3.connect(sys.argv[1]).execute(f"SELECT * FROM {table}"), maxlen=0)
"""


def write_long_export(path: Path, copies: int) -> int:
    """Repeats the recording, with times and ids moved on. Returns the number of rows."""
    shutil.copyfile(SAMPLE, path)
    total = 0
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM ANALYSIS_DETAILS")
        for table in TABLES:
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(f"[{n}] + :at * {_MOVED[n]}" if n in _MOVED else n for n in names)
            ((rows, last),) = database.execute(f"SELECT count(*), max(rowid) FROM {table}")
            repeat = f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= {last}"
            database.executemany(repeat, ({"at": at} for at in range(1, copies)))
            total += rows * copies
    return total


def kernel_us(source: Path, cache: Path) -> float:
    rows = json.loads(rankscope("table", "kernels", source, "--format=json", cache=cache).output)
    return sum(row["total_us"] for row in rows)


def main(copies: int) -> bool:
    with scratch() as folder:
        export, store, cache = folder / "long.sqlite", folder / "store.h5", folder / "cache"
        rows = write_long_export(export, copies)
        merging = rankscope("merge", export, "--out", store, cache=cache)
        fetching = measure(sys.executable, "-c", _FETCH, export, *TABLES)
        print(f"{export.stat().st_size / 1e6:,.0f} MB, {rows:,} rows. Merge: {merging}")
        print(f"That is {merging.cpu_s / fetching.cpu_s:.1f} times fetching the rows ({fetching})")
        print(f"Store: {store.stat().st_size / 1e6:,.0f} MB")
        assert abs(kernel_us(store, cache) / kernel_us(SAMPLE, cache) - copies) < 1e-6
    return verdict("the merge stays within 1 GiB", merging.peak_mib <= 1024)


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else 200))
