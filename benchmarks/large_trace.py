"""Memory to merge one trace of 2 GB, and the size of stores against their gzipped sources."""

import json
import math
import sys
from pathlib import Path

import msgspec
from harness import CORPUS, DIFFUSION, load_trace, rankscope, scratch, verdict

TRACE_BYTES = 2 << 30


def write_long_trace(path: Path) -> int:
    """Repeats the one profiled step, with times and ids moved on. Returns how many times."""
    trace = load_trace(DIFFUSION)
    events = trace.pop("traceEvents")
    steps = 0
    with path.open("wb") as file:
        file.write(json.dumps(trace)[:-1].encode() + b', "traceEvents": [')
        while file.tell() < TRACE_BYTES:
            file.write((b"," if steps else b"") + msgspec.json.encode(events)[1:-1])
            steps += 1
            for event in events:
                event["ts"] = round(event["ts"] + 1_500_000, 3)
                if event["name"].startswith("ProfilerStep#"):
                    event["name"] = f"ProfilerStep#{3 + steps}"
                if "correlation" in event.get("args", ()):
                    event["args"]["correlation"] += 1_000_000
        file.write(b"]}")
    return steps


def main() -> bool:
    with scratch() as folder:
        trace, store, cache = folder / "trace.json", folder / "store.h5", folder / "cache"
        steps = write_long_trace(trace)
        merging = rankscope("merge", trace, "--out", store, cache=cache)
        print(f"{trace.stat().st_size / 1e9:.2f} GB, {steps} steps. Merge: {merging}")
        print(f"Report: {rankscope('report', store, '--out', folder / 'report', cache=cache)}")
        (row,) = json.loads((folder / "report/report.json").read_text())["tables"]["device_time"]
        answers = json.loads((CORPUS / "device_time.json").read_text())
        one_step = answers[f"torch/{DIFFUSION.relative_to(CORPUS)}"]["compute_us"]
        assert math.isclose(row["compute_us"], steps * one_step, rel_tol=1e-6)

        ratios = {}
        for job in [CORPUS, *(path for path in sorted(CORPUS.iterdir()) if path.is_dir())]:
            if (gzipped := sum(path.stat().st_size for path in job.rglob("*.gz"))) > 1e6:
                rankscope("merge", job, "--out", store, cache=cache)
                ratios[job.name] = store.stat().st_size / gzipped
    print("Store over gzipped sources:", {job: round(ratio, 2) for job, ratio in ratios.items()})
    small = verdict("no store is larger than its gzipped sources", max(ratios.values()) <= 1)
    return verdict("2 GB merge within 1 GiB", merging.peak_mib <= 1024) and small


if __name__ == "__main__":
    sys.exit(not main())
