"""Splits a folder's successive recordings, such as report1 and report2, or before and after."""

import re
from collections.abc import Iterator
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
from rankscope._pipeline.store.plans import Placed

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
    own = [placed for placed in parts if placed.part.header.format == "nsys"]
    others = [placed for placed in parts if placed.part.header.format != "nsys"]
    has_other_traces = any(placed.part.header.is_trace for placed in others)
    # Capture's records show that the files are of one launch.
    if unit.run or (others and not has_other_traces):
        own, others = [], parts
    elif all(placed.part.header.format == "torch" and rank_of(placed) is None for placed in parts):
        own, others = parts, []
    if others or unit.run:
        yield Draft(unit, unit.name, None), others
    sessions, places = _sessions(own), {id(placed): at for at, placed in enumerate(own)}
    for session in sessions:
        draft = Draft(unit, unit.name, None)
        if len(sessions) > 1:
            draft.name += f"/{stem_of(Path(session.parts[0].part.source.path))}"
        elif others:
            draft.name, draft.config = f"{unit.name}/nsys", unit.name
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
