"""One rank's forward and backward passes, and where among them it sends and receives.

Places are read on the rank's *work clock*, which starts with each step and stands still while the
rank waits for another stage. So they need no common clock, and hold no waiting.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import NEVER, Intervals, cover, during
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.trace.launch_links import launch_times, step_bounds
from rankscope._analysis.trace.messages import blocking_spans
from rankscope._pipeline.store.schema import DEVICE_WORK, RUNTIME_CALLS, Array, Kind, is_among

_PAUSES = (Kind.INPUT, Kind.GARBAGE_COLLECTION, Kind.CHECKPOINT)
_ON_A_CPU = (Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD, Kind.MODULE)
_ACCUMULATES = re.compile("^torch::autograd::AccumulateGrad")
_SEND, _MATRIX = re.compile("^gloo:send"), re.compile(r'"shapes":\s*\[\[(\d{1,9}),')
# What a kernel, or a stretch of the host between two events, takes however small its tensors are.
_LEAST_KERNEL_NS, _LEAST_STRETCH_NS = 4_000, 30_000
# Weights are read and their gradients written for each micro-batch, besides being added up.
_TIMES_THE_ADDING = 3
_LAST_STRETCH_NS = 500_000


@dataclass(frozen=True)
class Passes:
    steps: pd.DataFrame
    """For each `step`, in nanoseconds:

    - `step_ns`, and `work_ns`: the work clock at the end of the last pass;
    - the parts of that work: `compute_ns`, `joint_ns` in collectives, `paused_ns` for input,
      garbage collection or checkpoints, and the rest on the host;
    - `fixed_ns`: the part that each micro-batch costs anew, whatever its size;
    - `took_ns`: the real time from the first message to the end of the last pass.
    """
    messages: pd.DataFrame
    """The calls that were given, with their `step`, `posted_ns` and `needed_ns` on the work clock,
    and `blocked_ns`. A send that nothing waits for is needed at infinity."""
    rows: int | None
    """The first dimension of the matrices that it sends through gloo, if that was recorded."""


def passes_of(trace: RankTrace, calls: pd.DataFrame) -> Passes:
    """Read a rank's passes. Its `calls` have `start_ns`, `end_ns`, `is_message` and `sort`."""
    events, marks = trace.events, trace.rank.marks
    rows = events.load((*DEVICE_WORK, *RUNTIME_CALLS), "correlation")
    work, runtime = (rows[is_among(rows["kind"], kinds)] for kinds in (DEVICE_WORK, RUNTIME_CALLS))
    starts, ends = step_bounds(marks, work, runtime)
    host = events.load((*_PAUSES, Kind.OPTIMIZER, Kind.BACKWARD))
    if on_device := bool((work["kind"] == Kind.KERNEL).any()):
        pieces = work[work["kind"] != Kind.COMM_KERNEL]
        asked_ns = launch_times(pieces, runtime)
        busy = computing = during(pieces)
    else:
        pieces = events.load(_ON_A_CPU, "name")
        asked_ns, busy = pieces["start_ns"], during(pieces)
        computing = during(pieces, Kind.OPERATOR) - during(events.load([Kind.COMM_CALL]))

    calls = _in_steps(trace, calls)
    sent, others = calls[calls["is_message"]], calls[~calls["is_message"]]
    blocked = _between(sent["blocked_since_ns"], sent["end_ns"]) - computing
    exchange = sent.groupby("at").agg({"start_ns": "min", "end_ns": "max"})
    at, first_ns, last_ns = (np.asarray(x) for x in (exchange.index, *exchange.to_numpy().T))
    inner = cover(first_ns, last_ns)
    # Collectives of a sort that occurs between the messages belong to the passes.
    is_joint = others["sort"].isin(others["sort"][inner.holds(others["start_ns"].to_numpy())])
    joint, apart = (
        _between(some["start_ns"], some["end_ns"]) for some in (others[is_joint], others[~is_joint])
    )
    until_ns = _end_of_passes(host, others[~is_joint], sent, marks["end_ns"][at])
    order = np.argsort(asked_ns)
    reach_ns = np.append(0, np.maximum.accumulate(pieces["end_ns"][order]))
    done_ns = np.clip(reach_ns[np.searchsorted(asked_ns[order], until_ns)], last_ns, None)

    pauses = during(host, *_PAUSES) - (busy if on_device else NEVER)
    # Before the first message and after the last, idling may be a wait for other replicas.
    head = NEVER if on_device else cover(starts[at], first_ns) - apart
    outer = (cover(starts[at], done_ns) & (busy | joint | head)) - pauses
    working = (inner | outer) - blocked
    joint = (joint - computing - pauses) & working
    fixed = _fixed_on_a_device(pieces, working - joint) if on_device else _fixed_on_a_cpu(pieces)
    begun_ns = np.minimum(starts[at], first_ns)

    def length(of: Intervals) -> Array:
        return (of & working).length_within(begun_ns, done_ns)

    adding = NEVER if on_device else during(pieces[events.match(pieces["name"], _ACCUMULATES)])
    steps = {
        "step": marks["step"][at],
        "step_ns": (ends - starts)[at],
        "work_ns": length(working),
        "compute_ns": length(computing - pauses),
        "joint_ns": length(joint),
        "paused_ns": length(pauses),
        "fixed_ns": length(fixed - adding - pauses) + _TIMES_THE_ADDING * length(adding),
        "took_ns": done_ns - first_ns,
    }
    zero_ns = begun_ns[np.searchsorted(at, sent["at"])]
    placed = _placed(sent, working, zero_ns, computing if on_device else NEVER)
    placed["blocked_ns"] = blocked.length_within(*sent[["start_ns", "end_ns"]].to_numpy().T)
    placed["step"] = marks["step"][sent["at"]]
    return Passes(pd.DataFrame(steps), placed, _rows_sent(trace))


def _rows_sent(trace: RankTrace) -> int | None:
    spans = trace.events.load([Kind.COMM_SPAN], "name", "detail")
    details = trace.events.text(
        np.unique(spans["detail"][trace.events.match(spans["name"], _SEND)])
    )
    found = [_MATRIX.search(detail or "") for detail in details]
    return min(int(match[1]) for match in found if match) if found and all(found) else None


def _in_steps(trace: RankTrace, calls: pd.DataFrame) -> pd.DataFrame:
    """Keep the calls of steps, each with its row `at` of the marks, and when it began to block."""
    marks, spans = trace.rank.marks, blocking_spans(trace.events)
    issued, since = trace.events.issue_times_ns(), dict(spans[["end_ns", "start_ns"]].tolist())
    starts, ends = calls["start_ns"].tolist(), calls["end_ns"].tolist()
    issued_ns = np.array([issued.get(start, start) for start in starts], np.int64)
    at = np.searchsorted(marks["start_ns"], issued_ns, "right") - 1
    since_ns = [max(since.get(end, start), start) for start, end in zip(starts, ends, strict=True)]
    calls = calls.assign(at=at, issued_ns=issued_ns, blocked_since_ns=np.array(since_ns, np.int64))
    return calls[(at >= 0) & (issued_ns < marks["end_ns"][at])].sort_values("start_ns")


def _between(starts: "pd.Series[int]", ends: "pd.Series[int]") -> Intervals:
    return cover(starts.to_numpy(), ends.to_numpy())


def _end_of_passes(host: Array, apart: pd.DataFrame, sent: pd.DataFrame, ends_ns: Array) -> Array:
    """Return when the host had asked for all the passes of each step.

    That is with the last backward node, or if none is recorded with the update or its collectives.
    """
    last_ns = sent.groupby("at")["issued_ns"].max().to_numpy()
    updates_ns = host["start_ns"][host["kind"] == Kind.OPTIMIZER]
    if len(nodes_ns := np.sort(host["end_ns"][host["kind"] == Kind.BACKWARD])):
        return np.append(0, nodes_ns)[np.searchsorted(nodes_ns, ends_ns, "right")]
    later_ns = np.sort(np.concatenate([updates_ns, apart["issued_ns"], ends_ns]))
    return np.asarray(later_ns[np.searchsorted(later_ns, last_ns)])


def _fixed_on_a_device(kernels: Array, working: Intervals) -> Intervals:
    """Return the start of each kernel, and the time in which the device lacks a launch."""
    starts = kernels["start_ns"]
    return working - cover(starts + _LEAST_KERNEL_NS, kernels["end_ns"])


def _fixed_on_a_cpu(events: Array) -> Intervals:
    edges = np.append(events["start_ns"], events["end_ns"])
    return cover(edges, edges + _LEAST_STRETCH_NS)


def _placed(
    sent: pd.DataFrame, working: Intervals, zero_ns: Array, device: Intervals
) -> pd.DataFrame:
    """Put the calls on the work clock. One that ends as the `device` computes held nothing up."""
    starts, ends = sent["start_ns"].to_numpy(), sent["end_ns"].to_numpy()
    since_ns = np.maximum(starts, ends - _LAST_STRETCH_NS)
    is_hidden = 2 * device.length_within(since_ns, ends) > ends - since_ns
    # What arrives during a pass is needed at the earliest by the next, which follows a message.
    next_ns = np.append(starts, ends.max(initial=0))[np.searchsorted(starts, ends)]
    needed_ns = working.length_within(zero_ns, np.where(is_hidden, next_ns, ends))
    return sent.assign(
        posted_ns=working.length_within(zero_ns, starts),
        needed_ns=np.where(is_hidden & sent["is_send"], np.inf, needed_ns),
    )
