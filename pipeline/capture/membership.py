"""The worlds of ranks that a process has joined, and what that makes of it."""

from __future__ import annotations

from . import identity, worlds
from .identity import RankPlace


class Membership:
    def __init__(self) -> None:
        self.joined: RankPlace | None = None
        """The largest so far."""
        self._inherited_place = identity.is_plain_child()
        self._framework_size: int | None = None
        self._mpi_size: int | None = None

    @property
    def place(self) -> RankPlace:
        return identity.place(self.joined)

    @property
    def world_size(self) -> int | None:
        return self._framework_size or self._mpi_size

    @property
    def is_plain_child(self) -> bool:
        """Whether the process has no rank of its own, but only its parent's."""
        unplaced = self._inherited_place or worlds.is_multiprocessing_child()
        return unplaced and self.joined is None

    def join(self, world: RankPlace, through_mpi: bool) -> bool:
        """Note a world that was joined, and return whether this shows the process to be a rank."""
        if not through_mpi:
            self._framework_size = max(world.size, self._framework_size or 0)
        else:
            self._mpi_size = world.size
            # A world of one may be a launcher's, or a library's that merely imports mpi4py.
            if world.size == 1:
                return False
        if self.joined is None or world.size > self.joined.size:
            self.joined = world
        return True
