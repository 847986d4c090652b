"""Sets of ranks that grow together where they overlap."""

from collections import defaultdict
from collections.abc import Collection, Iterable


class DisjointSets:
    """Disjoint sets of ranks, each named by its lowest."""

    def __init__(self, groups: Iterable[Collection[int]]) -> None:
        self._parents: dict[int, int] = {}
        for group in groups:
            roots = set(map(self.lowest, group))
            self._parents |= dict.fromkeys(roots, min(roots, default=0))

    def lowest(self, rank: int) -> int:
        while self._parents.get(rank, rank) != rank:
            rank = self._parents[rank]
        return rank

    def hold(self, group: Collection[int]) -> bool:
        """Return whether all of the group is in one set."""
        return len(set(map(self.lowest, group))) == 1

    def sets(self) -> dict[int, list[int]]:
        """List the ranks of each set in order, by its lowest."""
        found = defaultdict(list)
        for rank in sorted(self._parents):
            found[self.lowest(rank)].append(rank)
        return dict(found)
