"""What a process says of itself in NVTX marks and names."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from rankscope._pipeline.readers import kineto
from rankscope._pipeline.readers.nsys.database import ID_BITS, Database
from rankscope._pipeline.store.handover import GroupInfo
from rankscope._pipeline.store.schema import MAX_RANKS

NVTX = "NVTX_EVENTS"

_MARK, _THREAD_NAME, _DOMAIN = 34, 39, 75
_CAPTURE = "rankscope: "
_UNFINISHED = "Unfinished step"
_MPI_RANK = re.compile(r"MPI Rank ([0-9]{1,6})")

_Rank = Annotated[int, msgspec.Meta(ge=0, le=MAX_RANKS)]


class _Distributed(msgspec.Struct):
    rank: _Rank | None = None
    world_size: _Rank | None = None
    pg_config: Any = None


class _Collective(msgspec.Struct):
    name: str
    sizes: Any = None
    dtype: str | None = None
    group: str | None = None


class _FromCapture(msgspec.Struct):
    """The facts that capture adds, which Kineto would have recorded and NVTX does not."""

    distributed: _Distributed | None = msgspec.field(name="distributedInfo", default=None)
    collectives: list[_Collective] | None = None


@dataclass
class Marks:
    rank: int | None = None
    world_size: int | None = None
    groups: list[GroupInfo] = field(default_factory=list)
    domains: dict[int, str] = field(default_factory=dict)
    unfinished_ns: list[int] = field(default_factory=list)
    """Times inside steps that the end of the program cut short."""
    collectives: dict[tuple[str, str], list[_Collective]] = field(default_factory=dict)

    def facts_of(self, name: str, shapes: object) -> dict[str, Any]:
        """Return the type and group of a collective, if all of that name and size agree on them."""
        alike = self.collectives.get((name, repr(shapes)), [])
        dtypes, names = {c.dtype for c in alike}, {c.group for c in alike}
        facts: dict[str, Any] = {}
        if len(dtypes) == 1 and None not in dtypes:
            facts["dtypes"] = list(dtypes)
        # gloo's groups are known from its threads, for certain.
        for group in self.groups if not name.startswith("gloo:") else ():
            if names == {group.name}:
                facts |= {"group": group.name, "members": group.members, "group_size": group.size}
        return facts


def marks_by_owner(database: Database) -> dict[int, Marks]:
    found: dict[int, Marks] = defaultdict(Marks)
    names = "eventType start text textId globalTid domainId"
    rows = database.select(NVTX, names, where=f"eventType IN ({_MARK}, {_THREAD_NAME}, {_DOMAIN})")
    for event_type, start, text, text_id, thread, domain in rows:
        marks, text = found[thread >> ID_BITS], text or database.string(text_id) or ""
        if event_type == _DOMAIN:
            marks.domains[domain] = text
        elif (named := _MPI_RANK.fullmatch(text)) and marks.rank is None:
            marks.rank = int(named[1])
        elif text == _UNFINISHED:
            marks.unfinished_ns.append(start)
        elif text.startswith(_CAPTURE):
            _add_capture(marks, text.removeprefix(_CAPTURE))
    for thread, rank in database.select("MPI_RANKS", "globalTid rank"):
        if 0 <= rank < MAX_RANKS and found[thread >> ID_BITS].rank is None:
            found[thread >> ID_BITS].rank = rank
    return found


def _add_capture(marks: Marks, text: str) -> None:
    try:
        said = msgspec.json.decode(text, type=_FromCapture)
    except (msgspec.DecodeError, RecursionError):
        return  # The user's own mark, which happens to start alike.
    if said.distributed and said.distributed.rank is not None:
        marks.rank, marks.world_size = said.distributed.rank, said.distributed.world_size or None
        marks.groups = list(kineto.process_groups(said.distributed.pg_config, marks.rank))
    for call in said.collectives or []:
        marks.collectives.setdefault((call.name, repr(call.sizes)), []).append(call)
