"""Users of Nsight Systems keep successive sessions in one folder: report1, report2 and so on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rankscope.pipeline.merge.drafts import SAME_JOB_NS, Draft, rank_in_name, span_of
from rankscope.pipeline.merge.sources import Unit, stem_of
from rankscope.pipeline.store.plans import Placed


@dataclass
class _Session:
    start_ns: int
    end_ns: int = 0
    parts: list[Placed] = field(default_factory=list)
    ranks: set[int | None] = field(default_factory=set)
    owners: set[object] = field(default_factory=set)


def by_session(unit: Unit, parts: list[Placed]) -> Iterator[tuple[Draft, list[Placed]]]:
    """An empty draft for each job, and its parts in their given order."""
    own = [placed for placed in parts if placed.part.header.format == "nsys"]
    others = [placed for placed in parts if placed.part.header.format != "nsys"]
    has_other_traces = any(placed.part.header.is_trace for placed in others)
    # Capture's records show that the files are of one launch.
    if unit.run or (others and not has_other_traces):
        own, others = [], parts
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
        (start_ns, end_ns), header, source = span_of(placed), placed.part.header, placed.part.source
        rank = rank_in_name(Path(source.path)) if header.rank is None else header.rank
        owners = {source, (header.host, header.pid or source)}
        for session in reversed(sessions):
            is_another_rank = rank not in session.ranks and None not in (rank, *session.ranks)
            is_near = start_ns - session.start_ns < SAME_JOB_NS
            if (
                owners & session.owners
                or start_ns < session.end_ns
                or (is_another_rank and is_near)
            ):
                break
        else:
            sessions.append(session := _Session(start_ns))
        session.end_ns = max(session.end_ns, end_ns)
        session.parts.append(placed)
        session.ranks.add(rank)
        session.owners |= owners
    return sessions
