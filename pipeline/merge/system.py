"""Puts what was recorded of the operating system under the ranks that it belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.merge.drafts import Draft, rank_of, span_of
from rankscope._pipeline.merge.sources import Unit, stem_of
from rankscope._pipeline.store.plans import Placed
from rankscope._pipeline.store.schema import SYSTEM, THREAD_STATES, Kind, Note

_BUSY = 0.25
"""A process with this share of the busiest one's work may be a rank, and is numbered early."""
_MOST_NAMED = 8
_RECORDS = (THREAD_STATES, [Kind.SYSTEM_CALL], [Kind.LOCK_WAIT], [Kind.DISK_REQUEST])


def system_files(unit: Unit, parts: list[Placed]) -> list[list[Placed]]:
    """Return the parts of each such file. Outside a campaign, a mere profile is sorted as one."""
    by_file = defaultdict(list)
    for placed in parts:
        header = placed.part.header
        if not header.is_trace and (header.format == "perf" or placed.part.count(SYSTEM)):
            by_file[placed.part.source].append(placed)
    return [own for own in by_file.values() if unit.run or own[1:] or own[0].part.count()]


def add_system(files: Sequence[tuple[Unit, list[Placed]]], drafts: list[Draft]) -> None:
    """Add each file to the ranks whose processes it recorded, or else to a run of its own."""
    ranks = defaultdict(list)
    for draft in drafts:
        for own in draft.ranks.values():
            for placed in own:
                ranks[placed.part.header.pid].append((draft, placed))
    numbered: dict[tuple[Path, str], list[Draft]] = defaultdict(list)
    alone: list[Draft] = []
    for unit, parts in files:
        parts = [replace(placed, base_ns=placed.part.header.base_ns or 0) for placed in parts]
        rank, header = rank_of(parts[0]), parts[0].part.header
        if unit.run and rank is not None:
            _add(next(draft for draft in drafts if draft.unit is unit), rank, parts)
        elif _join(parts, ranks):
            continue
        elif rank is not None:
            jobs = numbered[unit.path if unit.path.is_dir() else unit.path.parent, header.format]
            if (job := next((job for job in jobs if rank not in job.ranks), None)) is None:
                jobs.append(job := Draft(replace(unit, run=None), unit.name, None))
                alone.append(job)
            _add(job, rank, parts)
        else:
            alone.append(_of_processes(unit, parts))
    has_traces = any(placed.part.header.is_trace for draft in drafts for placed in draft.parts)
    for draft in alone:
        source = draft.parts[0].part.source.path
        shares_a_folder = sum(other.unit.path == draft.unit.path for other in drafts + alone) > 1
        if shares_a_folder:
            draft.name += f"/{stem_of(Path(source))}"
        if has_traces and draft.parts[0].part.count():
            draft.notes.append(Note("not_joined", _why_apart(draft.parts[0]), file=source))
    drafts += alone


def _add(draft: Draft, rank: int, parts: list[Placed]) -> None:
    draft.ranks.setdefault(rank, []).extend(replace(placed, rank=rank) for placed in parts)


def _join(parts: list[Placed], ranks: dict[str | None, list[tuple[Draft, Placed]]]) -> bool:
    """Add the processes that are ranks, and return whether there were any."""
    joined: list[Draft] = []
    left = len(parts)
    for placed in parts:
        candidates = ranks.get(placed.part.header.pid or "", [])
        # A rank may have several windows, and the same pid may have been in another job.
        found = {(id(d), other.rank): d for d, other in candidates if _is_beneath(placed, other)}
        left -= bool(found)
        for (_, rank), draft in found.items():
            joined.append(draft)
            if any(_is_a_second(placed, other) for other in draft.ranks[rank]):
                message = "skipped: another file has the same records of this process"
                draft.notes.append(Note("skipped", message, file=placed.part.source.path))
            else:
                _add(draft, rank, [placed])
    if joined and left:
        message = f"left out {counted(left, 'process', 'processes')} that no rank's trace is of"
        source = parts[0].part.source.path
        joined[0].notes.append(Note("other_processes", message, left, source, level="info"))
    return bool(joined)


def _is_beneath(placed: Placed, other: Placed) -> bool:
    own, theirs = placed.part.header, other.part.header
    hosts = {host.partition(".")[0] for host in (own.host, theirs.host) if host}
    if len(hosts) > 1:
        return False
    if theirs.capture or not placed.part.count():  # There are no times to go by.
        is_beside = placed.part.source.location.parent == other.part.source.location.parent
        return is_beside and bool(theirs.capture or theirs.is_trace)
    return theirs.is_trace and own.base_ns is not None and _meet(placed, other)


def _meet(first: Placed, second: Placed) -> bool:
    (a, b), (c, d) = span_of(first), span_of(second)
    return a <= d and c <= b


def _is_a_second(placed: Placed, other: Placed) -> bool:
    """Tell whether samples, states or calls would count twice."""
    a, b = placed.part, other.part
    is_alike = (a.profile and b.profile) or any(a.count(own) and b.count(own) for own in _RECORDS)
    is_timed = a.count() and b.count()
    return bool(is_alike) and (not is_timed or _meet(placed, other))


def _why_apart(placed: Placed) -> str:
    header = placed.part.header
    if header.base_ns is None:
        why = "its times are not tied to the wall clock"
        if header.format == "perf":
            why += "; use `perf record -k CLOCK_MONOTONIC` and `perf script --header`"
    elif header.pid is None:
        why = "it names no process; use `perf script -F +pid`"
    else:
        why = "no trace is of the same process at the same time"
    return f"a run of its own, and joined with no trace: {why}"


def _of_processes(unit: Unit, parts: list[Placed]) -> Draft:
    """Make ranks of a file's processes: first the busy ones, in the order of their ids."""
    has_profiles = any(placed.part.profile for placed in parts)

    def work(placed: Placed) -> float:
        profile = placed.part.profile
        if has_profiles:
            return (profile and profile.total) or 0
        return placed.part.header.running_ns or placed.part.count()

    least = _BUSY * max(map(work, parts))
    parts = sorted(parts, key=lambda p: (work(p) < least, (p.part.header.pid or "").zfill(10)))
    draft = Draft(replace(unit, run=None), unit.name, None, is_numbered=False)
    for rank, placed in enumerate(parts):
        _add(draft, rank, [placed])
    if len(parts) > 1:
        headers = [placed.part.header for placed in parts[:_MOST_NAMED]]
        named = (f"{at} is {h.program or 'process'} ({h.pid})" for at, h in enumerate(headers))
        message = f"{len(parts):,} processes, each listed as a rank: {', '.join(named)}"
        draft.notes.append(Note("assumed_ranks", message, len(parts), parts[0].part.source.path))
    return draft
