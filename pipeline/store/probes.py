"""Refines clocks with the all-reduces that capture timed after a run."""

from collections.abc import Mapping

from rankscope._pipeline.store.clocks import Clock
from rankscope._pipeline.store.collectives.anchor import MAX_DRIFT
from rankscope._pipeline.store.context import context_of
from rankscope._pipeline.store.handover import Capture


def refine_clocks(
    clocks: Mapping[int, Clock],
    captures: Mapping[int, Capture | None],
    middles_ns: Mapping[int, int],
) -> dict[int, Clock]:
    """Take each clock from the probe wherever that is surer than the training's collectives.

    `captures` is by rank, and a clock has the number of its lowest rank.
    """
    rounds = {number: context_of(captures[number]).clock_probe for number in clocks}
    root = min(clocks, default=0)
    if not all(own and len(own) == len(rounds[root]) for own in rounds.values()):
        return dict(clocks)
    middle_ns = middles_ns.get(root)
    if len(clocks) < 2 or not middle_ns:
        return dict(clocks)
    better = {root: clocks[root]}
    for number in clocks.keys() - {root}:
        probed, known = _probed(rounds[number], rounds[root], root, middle_ns), clocks[number]
        is_surer = probed and (known.island != root or probed.error_ns < known.error_ns)
        better[number] = probed if probed and is_surer else known
    return better


def _probed(
    own: list[tuple[int, int]], reference: list[tuple[int, int]], island: int, middle_ns: int
) -> Clock | None:
    """Bound a clock's offset: no rank leaves an all-reduce before the other has entered."""
    pairs = list(zip(own, reference, strict=True))
    low = max(start - their_end for (start, _), (_, their_end) in pairs)
    high = min(end - their_start for (_, end), (their_start, _) in pairs)
    if low > high:
        return None
    # The probe runs after the trace, and the clocks may have drifted since.
    drifted = round(MAX_DRIFT * abs(reference[-1][1] - middle_ns))
    low, high = low - drifted, high + drifted
    offset = 0 if low <= 0 <= high else (low + high) // 2
    return Clock(island, offset, middle_ns + offset, error_ns=max(high - offset, offset - low))
