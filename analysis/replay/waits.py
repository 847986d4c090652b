"""Where the program waits for a collective that runs on the host, as gloo's and Horovod's do.

No profiler records that wait. It shows as a stretch without operators, and so does a sleep or
plain Python. What tells them apart is that a wait ends when its collective does, every time.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import Intervals, cover, during
from rankscope._analysis.replay.program import Needs, no_needs, stretches
from rankscope._analysis.replay.records import Records
from rankscope._pipeline.store.schema import NONE, Array, Kind

SHORTEST_WAIT_NS = 20_000
# A worker wakes the program first and closes its record afterwards, so the record may end late.
# On a busy node it loses its core in between, and is later still.
_LATE_RECORD_NS, _LATEST_RECORD_NS, _LATE_SHARE = 2_000_000, 30_000_000, 0.1
# A thread wakes within a scheduler's time slice, or a small share of a long wait.
_WAKING_NS, _WAKING_SHARE, _MOST_WAKING_SHARE = 3_000_000, 0.05, 0.25
# The share of a site's time that must look like waiting. Autograd functions and loaders have
# their own reasons to sleep, so they need more.
_LEAST_VOTE, _LEAST_VOTE_IF_BUSY = 0.5, 0.9


def host_waits(records: Records, outline: pd.DataFrame) -> Needs:
    """Find where the program waits for a host collective. `rows` are those of `records.spans`."""
    is_shown = records.blocked_ns != NONE
    rest = replace(records, spans=records.spans[~is_shown], issued_ns=records.issued_ns[~is_shown])
    inferred, ends_ns = _inferred(rest, outline), records.spans["end_ns"]
    shown = np.flatnonzero(is_shown & (ends_ns <= records.end_ns))
    return Needs(
        np.append(inferred.times_ns, ends_ns[shown]),
        np.append(np.flatnonzero(~is_shown)[inferred.rows], shown),
        inferred.blocked | cover(records.blocked_ns[shown], ends_ns[shown]),
        inferred.doubtful_ns,
    )


def _inferred(records: Records, outline: pd.DataFrame) -> Needs:
    if not len(records.spans):
        return no_needs()
    # Another thread may collect garbage in the middle of a wait, which does not end it.
    collecting = during(records.host, Kind.GARBAGE_COLLECTION)
    if collecting.length:
        host = records.host[records.host["kind"] != Kind.GARBAGE_COLLECTION]
        outline = stretches(replace(records, host=host))
    gaps = outline[
        (outline["kind"] != Kind.OPERATOR)
        & (outline["end_ns"] - outline["start_ns"] >= SHORTEST_WAIT_NS)
    ].reset_index(drop=True)
    found = _ends_in_gaps(records, gaps)
    by_gap = _by_gap(found)
    agreed = are_waits(gaps, by_gap, collecting, _ends_just_before(records, gaps))
    by_gap = by_gap[agreed | by_gap["blocks"].to_numpy(bool)]
    found = found[found["gap"].isin(by_gap.index)]
    late = _closed_late(records, gaps, found)
    found = pd.concat([found[~found["span"].isin(late["span"])], late])
    by_gap = _by_gap(found)
    needed_ns = _deadlines(records)
    needed_ns[found["span"]] = by_gap["until_ns"][found["gap"]]
    rows = np.flatnonzero(needed_ns != NONE)
    blocked = cover(by_gap["since_ns"].to_numpy(), by_gap["until_ns"].to_numpy())
    follows_call = (gaps["after"] == Kind.COMM_CALL) & (gaps["kind"] != Kind.COMM_CALL)
    doubtful = by_gap[follows_call.to_numpy()[by_gap.index] & ~by_gap["blocks"].to_numpy(bool)]
    doubtful_ns = int((doubtful["until_ns"] - doubtful["since_ns"]).sum())
    return Needs(needed_ns[rows], rows, blocked, doubtful_ns)


def _by_gap(found: pd.DataFrame) -> pd.DataFrame:
    """Block each gap from its last request, since nothing is awaited before it is asked for."""
    return found.groupby("gap").agg({"since_ns": "max", "until_ns": "max", "blocks": "any"})


def _ends_in_gaps(records: Records, gaps: pd.DataFrame) -> pd.DataFrame:
    """Find for each collective the gap that its end would explain most of."""
    starts, ends, after = (gaps[column].to_numpy() for column in ("start_ns", "end_ns", "after"))
    span_ends = records.spans["end_ns"]
    late_ns = np.minimum(_LATE_RECORD_NS, _LATE_SHARE * (span_ends - records.spans["start_ns"]))
    first = np.searchsorted(ends, span_ends - late_ns.astype(np.int64))
    last = np.searchsorted(starts, span_ends)
    returned_ns = _returns_of_blocking_calls(records)
    rows = []
    for span in np.flatnonzero(last > first).tolist():
        near = slice(first[span], last[span])
        since = np.maximum(starts[near], records.issued_ns[span])
        until = np.minimum(ends[near], span_ends[span])
        best = int((until - since).argmax())
        if until[best] > since[best]:
            gap = first[span] + best
            blocks = after[gap] == Kind.COMM_CALL and starts[gap] == returned_ns[span]
            rows.append((span, gap, since[best], until[best], blocks))
    return _as_frame(rows)


def _ends_just_before(records: Records, gaps: pd.DataFrame) -> Array:
    """Tell which gaps end so shortly before a record that this may only have closed late."""
    starts, ends = gaps["start_ns"].to_numpy(), gaps["end_ns"].to_numpy()
    closed = np.append(np.sort(records.spans["end_ns"]), np.inf)
    early_ns = closed[np.searchsorted(closed, ends)] - ends
    return np.asarray(early_ns <= np.minimum(_LATEST_RECORD_NS, _LATE_SHARE * (ends - starts)))


def _closed_late(records: Records, gaps: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """Find more gaps, at a known place of waiting, that end well before their record."""
    known = gaps[gaps["site"].isin(gaps["site"][found["gap"]]) & ~gaps.index.isin(found["gap"])]
    blocking = set(gaps["site"][found["gap"][found["blocks"] > 0]])
    starts, ends = known["start_ns"].to_numpy(), known["end_ns"].to_numpy()
    # A late record may also reach into the next wait, which another collective then ends.
    ends_gap = found["until_ns"] == found.groupby("gap")["until_ns"].transform("max")
    # A brief pause that the record covers says nothing of when the collective ended.
    is_long = (found["until_ns"] - found["since_ns"] >= _LATE_RECORD_NS) | (found["blocks"] > 0)
    decisive = found["span"][ends_gap & is_long]
    rows = []
    for span in np.setdiff1d(np.arange(len(records.spans)), decisive).tolist():
        closed_ns = records.spans["end_ns"][span]
        near = slice(*np.searchsorted(ends, (closed_ns - _LATEST_RECORD_NS, closed_ns)))
        since = np.maximum(starts[near], records.issued_ns[span])
        waited = ends[near] - since
        if len(waited) and waited[best := int(waited.argmax())] > closed_ns - ends[near][best]:
            gap = known.index[near][best]
            rows.append((span, gap, since[best], ends[near][best], gaps["site"][gap] in blocking))
    return _as_frame(rows)


def _as_frame(rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    columns = ["span", "gap", "since_ns", "until_ns", "blocks"]
    return pd.DataFrame(np.array(rows, np.int64).reshape(-1, len(columns)), columns=columns)


def _returns_of_blocking_calls(records: Records) -> Array:
    """Return when the c10d operator returned, for each collective that is awaited at once.

    Since PyTorch 2.7 the operator's last boolean is `async_op`. Where that is not recorded, calls
    outside the backward pass are taken to block, as they do by default.
    """
    requests = records.host[records.host["kind"] == Kind.COMM_CALL][::-1]
    backward = during(records.host, Kind.BACKWARD)
    in_backward = backward.length_within(requests["start_ns"], requests["end_ns"]) > 0
    returned = {}
    for request, is_hook in zip(requests, in_backward, strict=True):
        values = records.details.get(request["detail"], {}).get("values")
        flags = [v for v in values if v in ("True", "False")] if isinstance(values, list) else []
        blocks = flags[-1] == "False" if flags else not is_hook
        returned[request["start_ns"]] = request["end_ns"] if blocks else NONE
    return np.array([returned.get(issued, NONE) for issued in records.issued_ns], np.int64)


def are_waits(
    gaps: pd.DataFrame, by_gap: pd.DataFrame, excused: Intervals, abstains: Array | bool = False
) -> Array:
    """Tell which gaps are waits. `by_gap` has `since_ns` and `until_ns` where something ended."""
    # A sleep now and then ends with it by chance, so the gaps of one site vote, by their length.
    until_ns, ends = by_gap["until_ns"].to_numpy(), gaps["end_ns"].to_numpy()[by_gap.index]
    waited = until_ns - by_gap["since_ns"].to_numpy()
    waking = ends - until_ns - excused.length_within(until_ns, ends)
    allowed = np.maximum(_WAKING_NS, _WAKING_SHARE * waited).clip(max=_MOST_WAKING_SHARE * waited)
    length = np.where(abstains, 0.0, gaps["end_ns"] - gaps["start_ns"])
    length[by_gap.index] = waited + waking
    votes = np.zeros(len(gaps))
    votes[by_gap.index] = np.where(waking <= allowed, waited + waking, 0)
    site = pd.factorize(gaps["site"])[0]
    # One stall of the machine must not outvote all the waits of its site.
    length = np.minimum(length, pd.Series(votes).groupby(site).transform("max"))
    share = (np.bincount(site, votes) / np.bincount(site, length).clip(min=1))[site]
    is_busy = gaps["kind"].isin((Kind.WRAPPER, Kind.INPUT)).to_numpy()
    agreed = share >= np.where(is_busy, _LEAST_VOTE_IF_BUSY, _LEAST_VOTE)
    return np.asarray(agreed[by_gap.index])


def _deadlines(records: Records) -> Array:
    """Take a collective that ended unseen to be needed by the next update, or its step's end."""
    host = records.host
    marks = np.append(
        host["start_ns"][host["kind"] == Kind.OPTIMIZER], host["end_ns"][host["kind"] == Kind.STEP]
    )
    marks = np.unique(np.append(marks, records.end_ns).clip(max=records.end_ns))
    return np.append(marks, NONE)[np.searchsorted(marks, records.spans["end_ns"])]
