"""What a process says of itself in NVTX marks and names."""

import re
from collections import defaultdict

from rankscope._pipeline.readers.nsys.database import ID_BITS, Database
from rankscope._pipeline.readers.ranges import Marks
from rankscope._pipeline.store.schema import MAX_RANKS

NVTX = "NVTX_EVENTS"

_MARK, _THREAD_NAME, _DOMAIN = 34, 39, 75
_MPI_RANK = re.compile(r"MPI Rank ([0-9]{1,6})")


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
        else:
            marks.add(text, start)
    for thread, rank in database.select("MPI_RANKS", "globalTid rank"):
        if 0 <= rank < MAX_RANKS and found[thread >> ID_BITS].rank is None:
            found[thread >> ID_BITS].rank = rank
    return found
