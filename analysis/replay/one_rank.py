"""The graph of one rank, before its collectives are joined to those of the others."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.replay.graph import make_edges, make_nodes
from rankscope._analysis.replay.program import Chain, Needs, chain, stretches
from rankscope._analysis.replay.records import Records, read_records
from rankscope._analysis.replay.streams import (
    LONGEST_LATENCY_NS,
    Streams,
    across_streams,
    latencies,
)
from rankscope._analysis.replay.syncs import device_waits
from rankscope._analysis.replay.waits import host_waits
from rankscope._pipeline.store.schema import NONE, Array, Columns, Kind

_ACTIVITIES = {
    Kind.KERNEL: "compute",
    Kind.COMM_KERNEL: "transfer",
    Kind.COPY: "copy",
    Kind.MEMSET: "copy",
}
# A worker thread that is woken on a busy node may lose a time slice or two.
_LONGEST_WORKER_LATENCY_NS = 10_000_000


@dataclass(frozen=True)
class RankGraph:
    """One rank's nodes and edges, on its own clock. The last node ends the last step."""

    # `earliest_ns` counts from the start of its host.

    nodes: pd.DataFrame
    edges: Array
    start_ns: int
    """The start of the first step, after any backlog."""
    unlinked_share: float
    """The share of the device work that has no launch in the trace."""
    lost_share: float
    """The share of the launches that have no work in the trace."""
    doubtful_ns: int
    """The blocked time that may as well be Python beside a collective."""


def rank_graph(trace: RankTrace, marks: Columns) -> RankGraph:
    """Build the graph of consecutive steps, given their `step`, `start_ns` and `end_ns`."""
    records = read_records(trace, int(marks["start_ns"][0]), int(marks["end_ns"][-1]))
    streams, outline = Streams(records), stretches(records)
    for_device, for_spans = device_waits(streams, outline), host_waits(records, outline)
    cuts = (streams.launched_ns, records.issued_ns, for_device.times_ns, for_spans.times_ns)
    host = chain(
        records,
        outline,
        np.concatenate([*cuts, marks["end_ns"]]),
        for_device.blocked | for_spans.blocked,
    )

    first_work = len(host.nodes)
    first_span = first_work + len(streams.work)
    last = first_span + len(records.spans)
    finishing = np.array([first_work - 1, *(first_work + r[-1] for r in streams.rows.values())])
    end_ns = max(records.end_ns, int(streams.work["end_ns"].max(initial=0)))
    pieces = (host.nodes, _work_nodes(streams), _span_nodes(records, for_spans))
    nodes = pd.concat([*filter(len, pieces), make_nodes(1, start_ns=end_ns, end_ns=end_ns)])
    caused_ns = np.concatenate(
        [host.nodes["start_ns"], streams.launched_ns, records.issued_ns, [end_ns]]
    )
    at = np.searchsorted(marks["end_ns"][:-1], caused_ns, "right")
    edges = [
        make_edges(np.arange(first_work - 1), np.arange(1, first_work)),
        _work_edges(streams, host, first_work),
        _span_edges(records, host, first_span),
        make_edges(first_work + for_device.rows, host.starting_at(for_device.times_ns)),
        make_edges(first_span + for_spans.rows, host.starting_at(for_spans.times_ns)),
        make_edges(finishing, np.full(len(finishing), last)),
    ]
    start_ns = max(records.start_ns, int(records.backlog["end_ns"].max(initial=0)))
    if marks["step"][0] == NONE:  # No step holds the wait behind work that has no record.
        start_ns = records.start_ns + int(pieces[1]["earliest_ns"].to_numpy().max(initial=0))
    return RankGraph(
        nodes.reset_index(drop=True).assign(rank=trace.rank.number, step=marks["step"][at]),
        np.concatenate(edges),
        start_ns,
        float((records.call_of == NONE).mean()) if len(records.work) else 0.0,
        _lost_share(records),
        for_spans.doubtful_ns,
    )


def _lost_share(records: Records) -> float:
    calls = records.calls
    is_launch = (calls["kind"] == Kind.LAUNCH) & (calls["correlation"] != NONE)
    launches = np.flatnonzero(is_launch & (calls["start_ns"] >= records.start_ns))
    lost = len(np.setdiff1d(launches, records.call_of))
    return lost / max(lost + len(records.work), 1)


def _work_nodes(streams: Streams) -> pd.DataFrame:
    """Make the device's nodes. The backlog ends when it did, as the replay starts from it."""
    records, work = streams.records, streams.work
    is_backlog = np.arange(len(work)) < len(records.backlog)
    # Kernels of one stream can overlap a little, through dependent launch or rounding.
    free_ns = np.where(streams.previous == NONE, 0, work["end_ns"][streams.previous])
    own_ns = (work["end_ns"] - np.maximum(work["start_ns"], free_ns)).clip(min=0)
    earliest_ns = np.where(is_backlog, work["end_ns"] - records.start_ns, -np.inf)
    if len(work) and not len(records.backlog):
        # What was launched before the profiler started may have no record, and yet hold this up.
        first = work["start_ns"].argmin()
        is_held = work["start_ns"][first] - streams.launched_ns[first] > LONGEST_LATENCY_NS
        if (
            is_held
            and streams.launched_ns[first] == streams.launched_ns.min()
            and _is_alone(streams)
        ):
            earliest_ns[first] = work["start_ns"][first] - records.start_ns
    return make_nodes(
        len(work),
        lane="stream " + records.texts[work["thread"]],
        activity=np.where(is_backlog, "wait", pd.Series(work["kind"]).map(_ACTIVITIES)),
        name=records.texts[work["name"]],
        start_ns=work["start_ns"],
        end_ns=work["end_ns"],
        own_ns=np.where(is_backlog, 0.0, own_ns),
        earliest_ns=earliest_ns,
        on_device=True,
    )


def _is_alone(streams: Streams) -> bool:
    """Tell whether the first work waited for its stream only, and for no host collective."""
    return not (streams.records.spans["start_ns"] < streams.work["start_ns"].min()).any()


def _work_edges(streams: Streams, host: Chain, first: int) -> Array:
    work, calls = streams.work, streams.records.calls
    launched = np.arange(len(streams.records.backlog), len(work))
    queued = launched[streams.previous[launched] != NONE]
    awaited, waiting = across_streams(streams)
    before = np.append(streams.previous[queued], awaited)
    targets = np.concatenate([launched, queued, waiting])
    met_ns = np.append(streams.launched_ns[launched], work["end_ns"][before])
    sort = np.repeat(np.arange(3), (len(launched), len(queued), len(waiting)))
    # Until a copy starts within its call, the driver is staging it: that is work, not waiting.
    returned_ns = np.append(calls["end_ns"], 0)[streams.call_of]
    is_staged = (work["kind"] == Kind.COPY) & (work["start_ns"] <= returned_ns)
    most_ns = np.where(is_staged[targets], np.inf, LONGEST_LATENCY_NS)
    lags = latencies(targets, work["start_ns"][targets] - met_ns, sort, most_ns)
    sources = np.append(host.ending_at(streams.launched_ns[launched]), first + before)
    return make_edges(sources, first + targets, lags)


def _span_nodes(records: Records, needs: Needs) -> pd.DataFrame:
    """Make nodes of host collectives, each done when the program went on, whatever its record."""
    spans = records.spans.copy()
    spans["end_ns"][needs.rows] = np.clip(
        needs.times_ns, spans["start_ns"][needs.rows], spans["end_ns"][needs.rows]
    )
    is_backlog = records.issued_ns < records.start_ns
    since_ns = np.maximum(spans["start_ns"], records.blocked_ns)
    return make_nodes(
        len(spans),
        activity=np.where(is_backlog, "wait", "transfer"),
        name=records.texts[spans["name"]],
        start_ns=spans["start_ns"],
        end_ns=spans["end_ns"],
        own_ns=np.where(is_backlog, 0.0, spans["end_ns"] - since_ns),
        earliest_ns=np.where(is_backlog, spans["end_ns"] - records.start_ns, -np.inf),
    )


def _span_edges(records: Records, host: Chain, first: int) -> Array:
    """Let a collective start once it is asked for, and one of gloo's workers is free."""
    spans = records.spans
    issued = np.flatnonzero(records.issued_ns >= records.start_ns)
    order = np.argsort(spans["thread"], kind="stable")
    before, after = order[:-1], order[1:]
    queued = (
        (spans["thread"][before] == spans["thread"][after])
        & (spans["end_ns"][before] <= spans["start_ns"][after])
        & (records.issued_ns[after] < spans["start_ns"][after])
        & (records.issued_ns[after] >= records.start_ns)
    )
    before, after = before[queued], after[queued]
    targets = np.append(issued, after)
    met_ns = np.append(records.issued_ns[issued], spans["end_ns"][before])
    sort = np.repeat(np.arange(2), (len(issued), len(after)))
    most_ns = np.full(len(targets), _LONGEST_WORKER_LATENCY_NS)
    lags = latencies(targets, spans["start_ns"][targets] - met_ns, sort, most_ns)
    sources = np.append(host.ending_at(records.issued_ns[issued]), first + before)
    return make_edges(sources, first + targets, lags)
