"""Time and memory to merge a large JSON file of rocprofv3, against loading it at all."""

import gzip
import json
import sys
from pathlib import Path

from harness import CORPUS, measure, rankscope, scratch, verdict

SAMPLE = CORPUS.parent / "rocprof" / "908_results.json.gz"
_LATER_NS = 20 * 10**9


def write_long_recording(path: Path, copies: int) -> int:
    """Repeats the recording's kernels, with times and ids moved on. Returns their number."""
    whole = json.loads(gzip.decompress(SAMPLE.read_bytes()))
    records = whole["rocprofiler-sdk-tool"][0]["buffer_records"]
    kernels, records["kernel_dispatch"] = records["kernel_dispatch"], ["KERNELS"]
    before, after = json.dumps(whole).split('"KERNELS"')
    with path.open("w") as file:
        file.write(before)
        for copy in range(copies):
            file.write("," * bool(copy) + json.dumps(kernels)[1:-1])
            for kernel in kernels:
                kernel["start_timestamp"] += _LATER_NS
                kernel["end_timestamp"] += _LATER_NS
                kernel["correlation_id"]["internal"] += len(kernels)
        file.write(after)
    return copies * len(kernels)


def main(copies: int) -> bool:
    with scratch() as folder:
        long, store, cache = folder / "results.json", folder / "store.h5", folder / "cache"
        kernels, size = write_long_recording(long, copies), long.stat().st_size
        merging = rankscope("merge", long, "--out", store, cache=cache)
        loading = measure(
            sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", long
        )
        print(f"{size / 1e6:,.0f} MB, {kernels:,} kernels. Merge: {merging}")
        print(f"That is {merging.cpu_s / loading.cpu_s:.1f} times `json.load` ({loading})")
        found = json.loads(
            rankscope("table", "kernels", store, "--format=json", cache=cache).output
        )
        assert sum(row["calls"] for row in found) == kernels
    return verdict("the merge needs less memory than the file", merging.peak_mib * 2**20 < size)


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else 25))
