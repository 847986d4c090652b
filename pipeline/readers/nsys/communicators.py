"""Gives MPI's communicators names that are the same on all their ranks."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass

from rankscope._pipeline.readers.nsys.database import Database
from rankscope._pipeline.store.schema import MAX_RANKS, NONE

WORLD = "world"


@dataclass(frozen=True)
class Communicator:
    name: str | None = None
    size: int | None = None
    rank: int | None = None
    """This process's number in it; None in the world, where that is its rank."""


class Communicators:
    """The communicators of one rank, by handles, which MPI uses again once they are freed."""

    def __init__(self, database: Database, rank: int | None, shift_ns: int) -> None:
        self._made: dict[int, list[tuple[int, Communicator]]] = defaultdict(list)
        self.world_size: int | None = None
        children: Counter[str] = Counter()
        names = (
            "rank timestamp commHandle parentHandle localRank size groupRoot groupRootUid members"
        )
        own = "0" if rank is None else f"rank = {rank:d}"
        rows = database.select("MPI_COMMUNICATORS", names, where=own, order="timestamp")
        for _, time_ns, handle, parent_handle, place, size, root, number, members in rows:
            time_ns += shift_ns  # An export shifts every time but this one.
            parent = self.at(parent_handle, time_ns)
            size = size if 0 < size <= MAX_RANKS else None
            if parent_handle in (0, NONE) and root == NONE and not members and not self._made:
                made, self.world_size = Communicator(WORLD, size), size
            elif size is None and parent.name:
                made = Communicator(
                    _next(children, f"{parent.name}/copy"), parent.size, parent.rank
                )
            elif root != NONE:
                made = Communicator(f"mpi {root}.{number}", size, place)
            elif members:
                made = Communicator(_next(children, f"mpi ({members})"), size, place)
            else:
                made = Communicator(None, size)
            self._made[handle].append((time_ns, made))

    def at(self, handle: int, time_ns: int) -> Communicator:
        made = self._made.get(handle, [(0, Communicator())])
        return made[max(0, bisect_right(made, time_ns, key=lambda pair: pair[0]) - 1)][1]


def _next(seen: Counter[str], name: str) -> str:
    """Number a communicator by the order of its creation, which is the same on all its ranks."""
    seen[name] += 1
    return f"{name} {seen[name]}"
