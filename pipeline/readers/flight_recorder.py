"""A dump of PyTorch's flight recorder, as a pickle or as JSON: one rank's latest collectives."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import prod
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rankscope._base.wording import printable, shortened, spans
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.unpickle import unpickled
from rankscope._pipeline.store.handover import Header
from rankscope._pipeline.store.schema import FLIGHT_RECORDER, MAX_RANKS
from rankscope._pipeline.store.stalls.frames import stack_of
from rankscope._pipeline.store.stalls.states import Call, Flight, FlightGroup

MAX_BYTES = 64 << 20
_MOST_ENTRIES, _MOST_GROUPS, _MOST_MEMBERS = 200_000, 10_000, 1 << 22
_MOST_OPEN, _MOST_FINISHED, _MOST_STACKS = 256, 8, 16
_MOST_TENSORS, _MOST_DIMENSIONS = 3, 8

_NAME = re.compile(r"(\w+):(\w+)(?: \d+(?:->|<-)(\d{1,7}))?")
_SAME_TENSORS = ("all_reduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base")
_KEYS = re.compile(rb"pg_config|pg_status|collective_seq_id")
_FIRST_OF_JSON = re.compile(rb'\s*\{\s*"(entries|version|pg_config|\w+_(version|comm_state))"')

_Word = Annotated[str, msgspec.Meta(max_length=300)]
_Number = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]


class _Entry(msgspec.Struct):
    process_group: tuple[_Word, _Word]
    collective_seq_id: _Number
    profiling_name: _Word
    pg_id: _Number = -1
    p2p_seq_id: _Number = 0
    is_p2p: bool = False
    state: str = ""
    retired: bool = False
    # References let a small pickle repeat a long list for ever, so only a few are looked into.
    input_sizes: Any = ()
    input_dtypes: Any = ()
    frames: Any = ()

    @property
    def group(self) -> str:
        return self.process_group[0]

    @property
    def seq(self) -> int:
        return self.p2p_seq_id if self.is_p2p else self.collective_seq_id

    @property
    def launch(self) -> tuple[str, bool, int]:
        """Calls that are coalesced share this, and only the last of them has a true state."""
        return self.group, self.is_p2p, self.seq

    @property
    def on_device(self) -> bool:
        return not self.profiling_name.startswith("gloo:")

    @property
    def is_over(self) -> bool:
        # gloo never says `completed`. NCCL also retires a call that has timed out.
        return self.state == "completed" or (self.retired and not self.on_device)


class _Config(msgspec.Struct):
    desc: _Word = ""
    ranks: str = ""


class _Status(msgspec.Struct):
    last_completed_collective: _Number = -1


class _Frame(msgspec.Struct):
    filename: str
    line: _Number
    name: str


class _Dump(msgspec.Struct):
    entries: Annotated[list[Any], msgspec.Meta(max_length=_MOST_ENTRIES)] = []
    pg_config: Annotated[dict[_Word, Any], msgspec.Meta(max_length=_MOST_GROUPS)] = {}
    pg_status: Annotated[dict[_Word, Any], msgspec.Meta(max_length=_MOST_GROUPS)] = {}


def recognises(head: bytes) -> bool:
    is_a_pickle = head[:1] == b"\x80" and head[1:2] in b"\2\3\4\5" and b"}" in head[2:12]
    return bool((is_a_pickle or _FIRST_OF_JSON.match(head)) and _KEYS.search(head))


def read(path: Path) -> Iterator[Header]:
    content, data = Content(path), bytearray()
    for block in content:
        data += block
        if len(data) > MAX_BYTES:
            raise Unreadable(
                f"a flight recorder dump larger than the limit of {MAX_BYTES >> 20} MiB; "
                "lower TORCH_FR_BUFFER_SIZE"
            )
    try:
        dump = unpickled(bytes(data)) if data[:1] == b"\x80" else msgspec.json.decode(data)
        flight = flight_of(dump)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(f"a damaged flight recorder dump: {error}") from error
    known = [group.members for group in flight.groups.values() if group.spans]
    world = [len(g.members) for g in flight.groups.values() if g.description == "default_pg"]
    # A dump does not say whose it is, but its rank is in each of its groups.
    common = set.intersection(*map(set, known)) if known else set()
    yield Header(
        format=FLIGHT_RECORDER,
        is_trace=False,
        rank=common.pop() if len(common) == 1 else None,
        world_size=max(world, default=0) or None,
        flight=flight,
    )


def flight_of(given: Any) -> Flight:
    """Keep of a dump what tells who waits for whom. Raise ValueError if it is none."""
    dump = msgspec.convert(given, _Dump)
    entries = [_fitted(entry, _Entry) for entry in dump.entries]
    status = {int(key): _fitted(own, _Status) for key, own in dump.pg_status.items()}
    groups = _groups({name: _fitted(own, _Config) for name, own in dump.pg_config.items()}, entries)
    unfinished = _unfinished(entries, status)
    still_open = {entry.launch for entry in unfinished}
    recent: dict[str, dict[int, _Entry]] = defaultdict(dict)
    for entry in entries:
        if not entry.is_p2p and entry.launch not in still_open:
            recent[entry.group][entry.seq] = entry
    finished = [e for own in recent.values() for e in [*own.values()][-_MOST_FINISHED:]]
    names = _names(status, groups, entries)
    calls = (_call(e, groups, at < _MOST_STACKS) for at, e in enumerate(unfinished[:_MOST_OPEN]))
    return Flight(
        open=list(calls),
        finished=[_call(entry, groups, False) for entry in finished],
        completed={name: status[key].last_completed_collective for key, name in names.items()},
        groups=groups,
        on_device=any(entry.on_device for entry in unfinished),
    )


def _fitted(given: Any, kind: type[Any]) -> Any:
    """Convert a dictionary by the type's own keys. As JSON, some numbers are strings."""
    if not isinstance(given, dict):
        raise ValueError("a dictionary was expected")
    fields = {name: given[name] for name in kind.__struct_fields__ if name in given}
    return msgspec.convert(fields, kind, strict=False)


def _groups(configs: Mapping[str, _Config], entries: Sequence[_Entry]) -> dict[str, FlightGroup]:
    groups = {entry.group: FlightGroup(_shown(entry.process_group[1]), "") for entry in entries}
    room = _MOST_MEMBERS
    for name, config in configs.items():
        if (room := room - len(config.ranks) // 2) < 0:
            raise ValueError("its groups have too many members")
        members = msgspec.json.decode(config.ranks or "[]", type=list[int])
        if members and min(members) >= 0 and max(members) < MAX_RANKS:
            # Peers are named by their place in the group, which need not be in the ranks' order.
            pieces = spans(members) if members == sorted(set(members)) else map(str, members)
            groups[name] = FlightGroup(_shown(config.desc), ",".join(pieces))
    return groups


def _shown(text: str) -> str:
    return shortened(printable(text), 60)


def _unfinished(entries: Sequence[_Entry], status: Mapping[int, _Status]) -> list[_Entry]:
    """Return the open calls: each send and receive, and one entry of each collective."""
    last = {entry.launch: entry for entry in entries}

    def is_counted_off(entry: _Entry) -> bool:
        # A dump of only the active entries keeps all but the last of each coalesced launch.
        own = status.get(entry.pg_id, _Status())
        counted = last.get((entry.group, entry.is_p2p, own.last_completed_collective))
        is_left_over = counted is not None and counted.on_device and not counted.is_over
        return is_left_over and entry.seq <= own.last_completed_collective

    return [
        entry
        for entry in entries
        if not (last[entry.launch].is_over or is_counted_off(entry))
        and (" " in entry.profiling_name if entry.is_p2p else entry is last[entry.launch])
    ]


def _names(
    status: Mapping[int, _Status], groups: Mapping[str, FlightGroup], entries: Sequence[_Entry]
) -> dict[int, str]:
    """Return the group of each status, whose key counts the groups that this process has made."""
    known = {entry.pg_id: entry.group for entry in entries if entry.pg_id in status}
    # Names count the groups that any process has made, so both rise together.
    if len(groups) == len(status) and all(map(str.isdecimal, groups)):
        in_order = dict(zip(sorted(status), sorted(groups, key=int), strict=True))
        if known.items() <= in_order.items():
            return in_order
    return known


def _call(entry: _Entry, groups: Mapping[str, FlightGroup], with_stack: bool) -> Call:
    if not (name := _NAME.match(entry.profiling_name)):
        raise ValueError("an entry without the name of a collective")
    op, members, peer = name[2].lstrip("_"), groups[entry.group].members, None
    if name[3]:
        peer = members[int(name[3])] if int(name[3]) < len(members) else int(name[3])
    frames = (_fitted(frame, _Frame) for frame in _listed(entry.frames) if with_stack)
    return Call(
        group=entry.group,
        seq=entry.seq,
        op=op,
        tensors=_tensors(entry) if op in _SAME_TENSORS else "",
        peer=peer,
        has_started=entry.state == "started",
        is_counted=entry.on_device and not entry.p2p_seq_id,
        stack=stack_of((f.filename, f.line, f.name) for f in frames if f.filename.endswith(".py")),
    )


def _listed(value: Any, most: int = 300) -> list[Any]:
    return list(islice(value, most)) if isinstance(value, list | tuple) else []


def _tensors(entry: _Entry) -> str:
    """Describe the inputs by what must be alike: ranks may give the same elements other shapes."""
    described = []
    for dtype, sizes in zip(
        _listed(entry.input_dtypes, _MOST_TENSORS), _listed(entry.input_sizes), strict=False
    ):
        count = prod(msgspec.convert(_listed(sizes, _MOST_DIMENSIONS), list[_Number]))
        described.append(f"{count:,} {_shown(msgspec.convert(dtype, _Word))}")
    return ", ".join(described)
