"""Writes the output of nccl-tests, in which a time is a latency plus bytes over a rate."""

COLUMNS = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
SIZES = (1000, 1_000_000, 100_000_000)


def nccl_output(nodes, gb_s=10, per_node=2, op="all_reduce", device="NVIDIA H100", named=True):
    ranks = nodes * per_node
    factor = (1 - 1 / ranks) * (2 if op == "all_reduce" else 1)
    lines = [f"# Collective test starting: {op}_perf"] if named else []
    lines += [
        "# nThread 1 nGpus 1 minBytes 1000 maxBytes 100000000 step: 2(factor)",
        "# Using devices",
    ]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid {900 + rank:6} on node{rank // per_node} "
        f"device {rank % per_node:2} [0000:1b:00] {device}"
        for rank in range(ranks)
    ]
    lines += ["#", f"# {COLUMNS}"]
    reduction = "sum" if "reduce" in op else "none"
    for size in SIZES:
        time_us = 20 + size / gb_s / 1000
        rate = size / time_us / 1000
        half = f"{time_us:10.2f} {rate:7.2f} {rate * factor:7.2f} 0"
        lines.append(f"{size:12} {size // 4:12} float {reduction} -1 {half} {half}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])
