"""Finds the ranks that the flight recorders blame: those that are waited for, and do not wait."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rankscope._pipeline.store.stalls.states import Call, Flight, Role

Key = tuple[str, int]
"""A collective's group and number."""

_ROOTED = ("broadcast", "reduce", "gather", "scatter")
"""A rank can finish these before all others have come."""


def _key(call: Call) -> Key:
    return call.group, call.seq


@dataclass
class _Meeting:
    """A collective that some rank has not finished."""

    call: Call
    inside: dict[int, Call] = field(default_factory=dict)
    past: dict[int, Call | None] = field(default_factory=dict)
    """The members that have finished it, with their call if that is still recorded."""
    missing: set[int] = field(default_factory=set)
    unknown: set[int] = field(default_factory=set)
    """The members without a dump."""


class Flights:
    """The flight recorders of a job's ranks."""

    def __init__(self, flights: Mapping[int, Flight], size: int) -> None:
        self._flights, self._size = flights, size

    def blamed(self, excused: Collection[int]) -> dict[int, Role]:
        """Return the culprits. The `excused` are known to wait for something unrecorded."""
        found: dict[int, Role] = {}
        found.update(dict.fromkeys(self._silent().difference(excused), "silent"))
        found.update(dict.fromkeys(self._absent().difference(excused), "absent"))
        found.update(dict.fromkeys(self._strays, "mismatch"))
        found.update(dict.fromkeys(self._overtaken(found) - found.keys(), "device"))
        for jam in self._jams:
            if found.keys().isdisjoint(jam.inside):
                found.update(dict.fromkeys(self._laggards(jam), "device"))
        return found

    def jammed(self) -> dict[int, Role]:
        """Return all members of the collectives that lack nobody, and yet do not finish."""
        return {rank: "device" for jam in self._jams for rank in jam.inside}

    def describe(self, call: Call) -> str:
        if call.peer is not None:
            return f"{call.op} {'to' if call.op == 'send' else 'from'} rank {call.peer}"
        named = self._descriptions.get(call.group, "")
        group = "all ranks" if named == "default_pg" else f"group {call.group}"
        group += f" {named}" if named not in ("", "undefined", "default_pg") else ""
        tensors = f" of {call.tensors}" if call.tensors else ""
        return f"{call.op} #{call.seq}{tensors} among {group}"

    def telling_call(self, rank: int, role: Role) -> Call | None:
        """Return the call in which a rank went astray, or else the first that it waits in."""
        flight = self._flights.get(rank)
        if role == "mismatch" and rank in self._strays:
            return self._strays[rank]
        if role == "device" and rank in self._behind:
            return self._behind[rank][0].inside[rank]
        return flight.open[0] if flight and flight.open else None

    @cached_property
    def _descriptions(self) -> dict[str, str]:
        groups = (flight.groups.items() for flight in self._flights.values())
        return {name: group.description for own in groups for name, group in own}

    @cached_property
    def _members(self) -> dict[str, Collection[int]]:
        """The members of each group. gloo names none, so there the ranks that used it count."""
        users, stated = defaultdict(set), dict[str, Collection[int]]()
        for rank, flight in self._flights.items():
            for name, group in flight.groups.items():
                users[name].add(rank)
                if group.spans:
                    stated[name] = group.members
                elif group.description == "default_pg":
                    stated.setdefault(name, range(self._size))
        return {**users, **stated}

    @cached_property
    def _meetings(self) -> dict[Key, _Meeting]:
        meetings: dict[Key, _Meeting] = {}
        latest: Counter[str] = Counter()
        for rank, flight in self._flights.items():
            for call in (call for call in flight.open if call.peer is None):
                meetings.setdefault(_key(call), _Meeting(call)).inside[rank] = call
                latest[call.group] = max(latest[call.group], call.seq)
        finished = {
            rank: {_key(call): call for call in flight.finished}
            for rank, flight in self._flights.items()
        }
        last = {rank: dict(sorted(own)) for rank, own in finished.items()}
        for (group, seq), meeting in meetings.items():
            for rank in set(self._members[group]) - meeting.inside.keys():
                if rank not in self._flights:
                    meeting.unknown.add(rank)
                    continue
                # A count beyond what anyone waits in is one of sends and receives.
                count = self._flights[rank].completed.get(group, 0)
                is_counted = meeting.call.is_counted and seq <= count <= latest[group]
                if is_counted or last[rank].get(group, 0) >= seq:
                    meeting.past[rank] = finished[rank].get((group, seq))
                else:
                    meeting.missing.add(rank)
        return meetings

    @cached_property
    def _strays(self) -> dict[int, Call]:
        """The ranks that differ from most, in the first collective of a group where any do."""
        strays: dict[int, Call] = {}
        settled: set[str] = set()
        for (group, _), meeting in sorted(self._meetings.items()):
            calls = {r: call for r, call in meeting.past.items() if call} | meeting.inside
            kinds = Counter((call.op, call.tensors) for call in calls.values()).most_common()
            if len(kinds) > 1 and group not in settled:
                settled.add(group)
                usual = kinds[0][0] if kinds[0][1] > kinds[1][1] else None
                strays |= {r: c for r, c in calls.items() if (c.op, c.tensors) != usual}
        return strays

    def _absent(self) -> set[int]:
        idle = {rank for rank, flight in self._flights.items() if not flight.open}
        peers = {call.peer for flight in self._flights.values() for call in flight.open}
        absent = {rank for rank in idle if rank in peers}
        for meeting in self._meetings.values():
            witness = next(iter(meeting.inside))
            absent |= {r for r in meeting.missing if r in idle or self._is_passed_by(r, witness)}
        return absent

    def _is_passed_by(self, rank: int, peer: int) -> bool:
        """Tell whether a rank has only sends and receives open, which did not stop its peer."""

        def marks(calls: list[Call]) -> Iterator[tuple[str, int, str]]:
            return ((self._descriptions[call.group], call.seq, call.op) for call in calls)

        own = self._flights[rank].open
        are_transfers = all(call.peer is not None for call in own)
        return are_transfers and set(marks(own)) <= set(marks(self._flights[peer].open))

    def _silent(self) -> set[int]:
        """Return the ranks without a dump that others need next, unless most dumps are lacking."""
        silent: set[int] = set()
        for call in (flight.open[0] for flight in self._flights.values() if flight.open):
            if call.peer is None:
                silent |= self._meetings[_key(call)].unknown
            elif call.peer not in self._flights:
                silent.add(call.peer)
        return silent if 2 * len(self._flights) >= self._size else set()

    @cached_property
    def _behind(self) -> dict[int, list[_Meeting]]:
        """For each rank, the collectives that it has open although another member is past them.

        No rank gets past without the others, so this one's GPU took part and then failed.
        """
        behind = defaultdict(list)
        mixed_up = {call.group for call in self._strays.values()}
        for (group, _), meeting in self._meetings.items():
            if meeting.past and meeting.call.op not in _ROOTED and group not in mixed_up:
                for rank in meeting.inside:
                    if self._flights[rank].on_device:
                        behind[rank].append(meeting)
        return behind

    def _overtaken(self, culprits: Collection[int]) -> set[int]:
        # A rank that fails inside a collective lets some members finish it, and others not.
        far = {rank for rank, meetings in self._behind.items() if len(meetings) > 1}
        known = far.union(culprits)
        near = {
            rank
            for rank, (meeting, *_) in self._behind.items()
            if known.isdisjoint({*meeting.inside, *meeting.missing, *meeting.unknown})
            and len(meeting.inside) <= len(meeting.past)
        }
        return far | near

    @cached_property
    def _jams(self) -> list[_Meeting]:
        """The collectives that every member has next in line."""
        return [
            meeting
            for key, meeting in self._meetings.items()
            if not (meeting.missing or meeting.unknown or meeting.past)
            and all(_key(self._flights[rank].open[0]) == key for rank in meeting.inside)
        ]

    def _laggards(self, jam: _Meeting) -> set[int]:
        """Return the few whose GPU has not begun it, or whose host stopped as the rest ran on."""
        if any(call.has_started for call in jam.inside.values()):
            return {rank for rank, call in jam.inside.items() if not call.has_started}
        late = {rank for own in self._meetings.values() for rank in own.missing} & jam.inside.keys()
        # Rank 0 often waits for its GPU where the others do not, to log a loss.
        is_telling = late != {0} and 2 * len(late) <= len(jam.inside)
        return late if is_telling and all(self._flights[r].on_device for r in late) else set()
