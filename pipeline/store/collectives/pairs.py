"""Pairs the calls that two ranks made in one process group."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator
from itertools import pairwise, takewhile
from statistics import median_low

from rankscope._pipeline.store.collectives.anchor import (
    MAX_DRIFT,
    SLACK_NS,
    CallSequence,
    SharedCall,
    find_anchor,
)
from rankscope._pipeline.store.operations import (
    POINT_TO_POINT,
    SAME_SIZE_EVERYWHERE,
    SYNCHRONISING,
    UNKNOWN,
)
from rankscope._pipeline.store.schema import CommCall

Pair = tuple[int, int]

BASES = ("sequence", "clock", "timing", "step", "overlap", "order")
"""What a match can rest on, from proof to assumption."""


def pair_calls(
    first: CallSequence, second: CallSequence, same_clock: bool
) -> tuple[list[Pair], str]:
    a, b = first.calls, second.calls
    if (pairs := _by_identity(a, b)) is not None:
        return pairs, "sequence"
    if anchor := find_anchor(first, second, same_clock):
        followed = [*_follow(first, second, anchor, -1), *_follow(first, second, anchor, 1)]
        pairs = sorted(set(followed))
        return pairs + list(_in_gaps(a, b, pairs)), anchor.basis
    if first.synchronising and second.synchronising:
        return [], "order"
    # A receive from any rank ends the counting of messages, but what came before it stands.
    counted = min(_counted(a), _counted(b))
    pairs = _by_identity(a[:counted], b[:counted]) or []
    done = len(pairs)
    rest = [(i + done, j + done) for i, j in _by_position(a[done:], b[done:])]
    if pairs and not rest:
        return pairs, "sequence"
    return pairs + rest, "order" if a[0].step is None else "step"


def _counted(calls: list[CommCall]) -> int:
    """Count how many of the first calls are messages numbered from 0."""
    is_counted = (call.op in POINT_TO_POINT and call.seq == at for at, call in enumerate(calls))
    return sum(takewhile(bool, is_counted))


def _alike(x: CommCall, y: CommCall) -> bool:
    if UNKNOWN in (x.op, y.op):
        return True
    sized = x.op in SAME_SIZE_EVERYWHERE and None not in (x.payload, y.payload)
    same_op = x.op == y.op or {x.op, y.op} == POINT_TO_POINT
    return same_op and (not sized or x.payload == y.payload)


def _by_identity(a: list[CommCall], b: list[CommCall]) -> list[Pair] | None:
    """Pair by NCCL's sequence number, MPI's count or Horovod's tensor name, if there is one."""
    keys_a, keys_b = _identities(a), _identities(b)
    if keys_a is None or keys_b is None:
        return None
    pairs = [(at, keys_b[key]) for key, at in keys_a.items() if key in keys_b]
    return pairs if all(_alike(a[i], b[j]) for i, j in pairs) else None


def _identities(calls: list[CommCall]) -> dict[Hashable, int] | None:
    keys: dict[Hashable, int] = {}
    seen: Counter[Hashable] = Counter()
    for at, call in enumerate(calls):
        if call.op in POINT_TO_POINT:
            # Only MPI's messages, which have tags, are counted for each pair of ranks.
            if call.tag is not None and call.seq is not None:
                keys[call.seq] = at
        elif call.tag is not None:
            seen[call.step, call.tag] += 1
            keys[call.step, call.tag, seen[call.step, call.tag]] = at
        elif call.seq is not None:
            keys[call.seq] = at
    return keys if len(keys) == len(calls) else None


def _follow(
    first: CallSequence, second: CallSequence, anchor: SharedCall, way: int
) -> Iterator[Pair]:
    """Walk both ranks' synchronising calls from the anchor, past those that one lacks."""
    rows_a = first.synchronising[anchor.first :: way]
    rows_b = second.synchronising[anchor.second :: way]
    a, b = [first.calls[at] for at in rows_a], [second.calls[at] for at in rows_b]
    offset, recent = anchor.offset_ns, deque([anchor.offset_ns] * 2, maxlen=5)
    i = j = 0
    last_ns = a[0].end_ns
    while i < len(a) and j < len(b):
        x, y = a[i], b[j]
        late_ns = y.end_ns - offset - x.end_ns
        slack = SLACK_NS[x.on_device] + MAX_DRIFT * abs(x.end_ns - last_ns)
        # Kernels run back to back, so that neighbours overlap within the slack as well.
        nearer = x.on_device and any(
            _alike(p, q) and 4 * abs(q.end_ns - offset - p.end_ns) + 10_000 < abs(late_ns)
            for p, q in (*((p, y) for p in a[i + 1 : i + 2]), *((x, q) for q in b[j + 1 : j + 2]))
        )
        # Kernels of one collective end together, at worst a whole transfer apart.
        transfer_ns = min(x.end_ns - x.start_ns, y.end_ns - y.start_ns)
        together = not x.on_device or abs(late_ns) <= transfer_ns + slack
        if _alike(x, y) and _overlap(x, y, offset, slack) and together and not nearer:
            yield rows_a[i], rows_b[j]
            recent.append(y.end_ns - x.end_ns)
            offset = median_low(recent) if x.on_device else _possible_offset(x, y, offset)
            i, j, last_ns = i + 1, j + 1, x.end_ns
        elif late_ns * way > 0:
            i += 1
        else:
            j += 1


def _possible_offset(x: CommCall, y: CommCall, offset_ns: int) -> int:
    """Return the nearest offset at which neither call ends before the other starts."""
    return min(max(offset_ns, y.start_ns - x.end_ns), y.end_ns - x.start_ns)


def _overlap(x: CommCall, y: CommCall, offset_ns: int, slack_ns: float) -> bool:
    return abs(_possible_offset(x, y, offset_ns) - offset_ns) <= slack_ns


def _in_gaps(a: list[CommCall], b: list[CommCall], pairs: list[Pair]) -> Iterator[Pair]:
    """Pair broadcasts and their like by their place before, between and after matched calls."""
    if not pairs:
        return

    def fits(pair: Pair, beside: Pair) -> bool:
        x, y = a[pair[0]], b[pair[1]]
        offset_ns = b[beside[1]].end_ns - a[beside[0]].end_ns
        if {x.op, y.op} <= SYNCHRONISING:
            return False
        vague = UNKNOWN in (x.op, y.op)
        return _alike(x, y) and (not vague or _overlap(x, y, offset_ns, SLACK_NS[x.on_device]))

    (i, j), (k, m) = pairs[0], pairs[-1]
    before = zip(reversed(range(i)), reversed(range(j)), strict=False)
    after = zip(range(k + 1, len(a)), range(m + 1, len(b)), strict=False)
    yield from takewhile(lambda pair: fits(pair, pairs[0]), before)
    yield from takewhile(lambda pair: fits(pair, pairs[-1]), after)
    for (i, j), (k, m) in pairwise(pairs):
        gap_a = [at for at in range(i + 1, k) if a[at].op not in SYNCHRONISING]
        gap_b = [at for at in range(j + 1, m) if b[at].op not in SYNCHRONISING]
        gap = list(zip(gap_a, gap_b, strict=False))
        if len(gap_a) == len(gap_b) and all(fits(pair, (i, j)) for pair in gap):
            yield from gap


def _by_position(a: list[CommCall], b: list[CommCall]) -> list[Pair]:
    """Pair calls by position, in the steps in which both ranks made the same calls."""
    steps: dict[int | None, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, calls in enumerate((a, b)):
        for at, call in enumerate(calls):
            steps[call.step][side].append(at)
    pairs = []
    for rows_a, rows_b in steps.values():
        step = list(zip(rows_a, rows_b, strict=False))
        if len(rows_a) == len(rows_b) and all(_alike(a[i], b[j]) for i, j in step):
            pairs += step
    return pairs
