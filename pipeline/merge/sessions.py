"""Splits a folder's successive recordings, such as report1 and report2, or before and after."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rankscope._pipeline.merge.drafts import (
    SAME_JOB_NS,
    Draft,
    rank_of,
    span_of,
    version_in_name,
)
from rankscope._pipeline.merge.sources import Unit, stem_of
from rankscope._pipeline.store.parts import SourceFile
from rankscope._pipeline.store.plans import Placed
from rankscope._pipeline.store.schema import ROCPROF, Kind

_TOOLS = ("nsys", ROCPROF)
_NUMBER_OF_WINDOW = re.compile(r"\.[0-9]+$")


@dataclass
class _Session:
    start_ns: int
    version: list[str]
    end_ns: int = 0
    parts: list[Placed] = field(default_factory=list)
    ranks: set[int | None] = field(default_factory=set)
    owners: set[object] = field(default_factory=set)


def by_session(unit: Unit, parts: list[Placed]) -> Iterator[tuple[Draft, list[Placed]]]:
    """Yield an empty draft for each job, with its parts in their given order."""
    tool = next((p.part.header.format for p in parts if p.part.header.format in _TOOLS), None)
    own = [placed for placed in parts if placed.part.header.format == tool]
    others = [placed for placed in parts if placed.part.header.format != tool]
    has_other_traces = any(placed.part.header.is_trace for placed in others)
    # Capture's records show that the files are of one launch.
    if unit.run or (others and not has_other_traces):
        own, others = [], parts
    elif all(placed.part.header.format == "torch" and rank_of(placed) is None for placed in parts):
        own, others = parts, []
    if others or unit.run:
        yield Draft(unit, unit.name, None), others
    sessions = _sessions_since_boot(own) if tool == ROCPROF else _sessions(own)
    places = {id(placed): at for at, placed in enumerate(own)}
    for session in sessions:
        draft = Draft(unit, unit.name, None)
        if len(sessions) > 1:
            draft.name += f"/{stem_of(Path(session.parts[0].part.source.path))}"
        elif others:
            draft.name, draft.config = f"{unit.name}/{tool}", unit.name
        yield draft, sorted(session.parts, key=lambda placed: places[id(placed)])


def _sessions(parts: list[Placed]) -> list[_Session]:
    sessions: list[_Session] = []
    for placed in sorted(parts, key=span_of):
        (start_ns, end_ns), rank, owners = span_of(placed), rank_of(placed), _owners(placed)
        version = version_in_name(placed)
        for session in reversed(sessions):
            is_another_rank = rank is not None and session.ranks.isdisjoint((rank, None))
            # PyTorch names no rank under Horovod or MPI, nor in a job of one process.
            is_another_rank |= placed.part.header.format == "torch"
            is_near = start_ns - session.start_ns < SAME_JOB_NS
            if version == session.version and (
                owners & session.owners
                or start_ns < session.end_ns
                or (is_another_rank and is_near)
            ):
                break
        else:
            sessions.append(session := _Session(start_ns, version))
        session.end_ns = max(session.end_ns, end_ns)
        session.parts.append(placed)
        session.ranks.add(rank)
        session.owners |= owners
    return sessions


def _sessions_since_boot(parts: list[Placed]) -> list[_Session]:
    """Join the first sessions of all hosts, the second, and so on: their clocks share no zero.

    A CSV file does not name its host, so there each rank that is named may have its own.
    """
    by_clock: dict[object, list[Placed]] = defaultdict(list)
    for placed in parts:
        by_clock[placed.part.header.host or rank_of(placed)].append(placed)
    of_clocks = list(map(_sessions, by_clock.values()))
    sessions = [session for own in of_clocks for session in own]
    if len(set(map(len, of_clocks))) != 1 or not all(map(_may_have_peers, sessions)):
        return sessions
    return [
        _Session(0, [], parts=[placed for session in alike for placed in session.parts])
        for alike in zip(*of_clocks, strict=True)
    ]


def _may_have_peers(session: _Session) -> bool:
    return any(rank_of(p) is not None or p.part.count([Kind.COMM_KERNEL]) for p in session.parts)


def with_hosts_pooled(units: list[Unit], parts: Mapping[SourceFile, list[Placed]]) -> list[Unit]:
    """Join the folders that rocprofv3 makes for a job's hosts, and its files named singly."""
    pooled: list[Unit] = []
    places: dict[Path, int] = {}
    for unit in units:
        headers = [placed.part.header for file in unit.files for placed in parts.get(file, [])]
        folder = unit.path if unit.path.is_dir() else unit.path.parent
        is_a_host = all(header.host == folder.name for header in headers)
        is_own = bool(headers) and not unit.run and all(h.format == ROCPROF for h in headers)
        job = folder.parent if is_a_host else folder
        at = places.setdefault(job, len(pooled)) if is_own else len(pooled)
        if at == len(pooled):
            pooled.append(unit)
        else:
            name = os.path.commonpath([pooled[at].name, unit.name]) or job.name
            pooled[at] = Unit(job, name, pooled[at].files + unit.files)
    return pooled


def _owners(placed: Placed) -> set[object]:
    """Return the keys that one process's windows share. In containers, jobs share host and pid.

    nsys names the windows of a repeated capture range report.1, report.2 and so on.
    """
    header, source = placed.part.header, placed.part.source
    process = (header.host, header.pid or source)
    if header.format != "nsys":
        return {source, process}
    name = _NUMBER_OF_WINDOW.sub("", stem_of(Path(source.path)))
    return {source, (process, name), (process, header.base_ns)}
