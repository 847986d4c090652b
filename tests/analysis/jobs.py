"""Runs of an imagined data-parallel training on CPUs, whose step can be worked out by hand.

A step loads, computes and updates. Each bucket is reduced once its share of the computing is
done, one at a time on the link, and the update waits for the last. Times are milliseconds.
"""

from tests.traces import Trace, write_campaign

PROFILED, TIMED = 3, 4
UPDATE_MS = 10


def ring(ranks, ms_for_two):
    """A ring all-reduce sends 2(n-1)/n of its bytes, which is all of them between two ranks."""
    return ms_for_two * 2 * (ranks - 1) / ranks


def job(ranks, *, compute_ms=100, transfer_ms=0, buckets=1, input_ms=(), extra=None, **record):
    """`input_ms` is by rank, and `extra(trace, start)` adds events to each step."""
    loads = [*input_ms, *[0] * ranks][:ranks]
    ends, free = [], 0
    for bucket in range(1, buckets + 1):
        free = max(free, max(loads) + compute_ms * bucket / buckets) + transfer_ms / buckets
        ends.append(free)
    step_ms = free + UPDATE_MS
    traces = [Trace(rank, ranks, groups={"0": list(range(ranks))}) for rank in range(ranks)]
    for trace, load_ms in zip(traces, loads, strict=True):
        for step in range(PROFILED):
            start = step * step_ms * 1000
            trace.step(TIMED + step, start, start + step_ms * 1000)
            if load_ms:
                trace.loading(start, start + load_ms * 1000)
            at, link_free = start + load_ms * 1000, start
            for end_ms in ends:
                done = at + compute_ms * 1000 / buckets
                trace.add("cpu_op", "autograd::engine::evaluate_function: Mm", at + 9, done)
                trace.operator("aten::mm", at + 10, done - 2)
                if ranks > 1:
                    span = (max(done, link_free), start + end_ms * 1000)
                    trace.gloo("allreduce_", "all_reduce", done - 1.5, *span, floats=250_000)
                at, link_free = done, start + end_ms * 1000
            trace.operator("aten::add_", link_free + 1, start + step_ms * 1000)
            if extra:
                extra(trace, start)
    return _run(traces, step_ms, **record)


def campaign(folder, *jobs):
    names = (f"r{len(run['steps_ms'])}-{at}" for at, run in enumerate(jobs))
    return write_campaign(folder, dict(zip(names, jobs, strict=True)))


def gpu_job(ranks, nodes, *, compute_ms=100, transfer_ms=0, launches_ms=0.1, **record):
    """Twenty kernels, launched over `launches_ms`, an NCCL all-reduce and a synchronisation."""
    traces = [Trace(rank, ranks) for rank in range(ranks)]
    launch_us, kernel_us = launches_ms * 50, compute_ms * 50
    done_us = max(launch_us + 20 * kernel_us, 20 * launch_us + kernel_us)
    step_us = done_us + transfer_ms * 1000 + 10
    for trace in traces:
        for step in range(PROFILED):
            start = free = step * step_us
            trace.step(TIMED + step, start, start + step_us)
            for launch in (start + launch_us * count for count in range(1, 21)):
                begin = max(free, launch)
                trace.kernel("gemm", begin, free := begin + kernel_us, launch - 1)
            if ranks > 1:
                trace.nccl("allreduce", free, free + transfer_ms * 1000, 10**6, launch=launch + 1)
            trace.add("cuda_runtime", "cudaDeviceSynchronize", launch + 3, start + step_us - 5)
    return _run(traces, step_us / 1000, nodes=nodes, **record)


def _run(traces, step_ms, /, **record):
    timed_ms = record.pop("timed_ms", step_ms)
    return {
        "traces": traces,
        "steps_ms": [[timed_ms] * TIMED + [step_ms] * PROFILED] * len(traces),
        "phases": ["timed"] * TIMED + ["profiled"] * PROFILED,
        "samples": 32,
        "nodes": len(traces),
    } | record
