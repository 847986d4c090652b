"""What is known of each rank of a job that stands still, and the verdict on them all."""

from functools import lru_cache
from typing import Literal

import msgspec


class Frame(msgspec.Struct, frozen=True, array_like=True):
    """A line of Python. It holds no value, no source text and no folder of the user's."""

    file: str
    line: int
    function: str
    is_installed: bool


Stack = tuple[Frame, ...]
"""From the outside in."""


class Call(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A rank's entry into a collective, a send or a receive."""

    group: str
    seq: int
    """The same on all members of the group, unless it has a `peer`."""
    op: str
    tensors: str = ""
    """Their types and shapes, where all members must give the same."""
    peer: int | None = None
    has_started: bool = False
    is_counted: bool = False
    """Whether `Flight.completed` counts in the same numbers as `seq`."""
    stack: Stack = ()


class FlightGroup(msgspec.Struct, frozen=True):
    description: str
    spans: str
    """Its members, as in `0-3,8`. Empty if the dump does not say."""

    @property
    def members(self) -> tuple[int, ...]:
        return _expanded(self.spans)


@lru_cache(maxsize=4096)
def _expanded(spans: str) -> tuple[int, ...]:
    ends = (span.split("-") for span in spans.split(",") if span)
    return tuple(rank for end in ends for rank in range(int(end[0]), int(end[-1]) + 1))


class Flight(msgspec.Struct, frozen=True, kw_only=True):
    """What matters of a rank's flight recorder."""

    open: list[Call] = []
    """The calls that have not finished, the oldest first."""
    finished: list[Call] = []
    """The latest collectives of each group that have."""
    completed: dict[str, int] = {}
    """The last finished call of each group. A dump may leave out the finished calls themselves."""
    groups: dict[str, FlightGroup] = {}
    on_device: bool = False


Sign = Literal["gil", "moving", "working", "ended"]
"""The rank held the GIL; its stack kept changing; it ran the model; or its script was over."""


class RankState(msgspec.Struct, frozen=True, kw_only=True):
    rank: int
    host: str | None = None
    stack: Stack = ()
    flight: Flight | None = None
    waits: bool = False
    """Whether its stack shows it to wait for other ranks, or for its GPU."""
    sign: Sign | None = None


Role = Literal["absent", "silent", "device", "mismatch", "odd", "stuck", "waiting", "other"]
"""All but the last two are to blame:

`absent`: others wait for it, and it waits for nobody.
`silent`: others wait for it, and it left no word.
`device`: its GPU or link has not finished a collective that lacks no rank.
`mismatch`: it is in another collective than its peers.
`odd`: it is at another place than most, and no more is known.
`stuck`: all ranks are at the same place.
"""


class Party(msgspec.Struct, frozen=True, kw_only=True):
    """Ranks that are at the same place, for the same reason."""

    role: Role
    ranks: list[int]
    hosts: list[str]
    stack: Stack = ()
    call: str | None = None
    """The collective that they are in, in words."""
    sign: Sign | None = None

    @property
    def is_culprit(self) -> bool:
        return self.role not in ("waiting", "other")


class Stall(msgspec.Struct, frozen=True, kw_only=True):
    parties: list[Party]
    """The culprits first, and then the smaller parties before the larger."""
    idle_s: float | None = None
    """For how long, at least, the job had made no progress."""
    steps: int | None = None
    """That it had taken by then."""

    @property
    def culprits(self) -> list[Party]:
        return [party for party in self.parties if party.is_culprit]

    @property
    def waiting(self) -> list[Party]:
        return [party for party in self.parties if party.role == "waiting"]
