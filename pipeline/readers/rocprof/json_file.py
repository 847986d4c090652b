"""rocprofv3's JSON. Each process has tables of names, and then records that refer to them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from rankscope._pipeline.readers.json_walk import BrokenOff, JsonWalk
from rankscope._pipeline.readers.rocprof.recording import Copy, Kernel, Recording, stream_of
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.text import cut_short
from rankscope._pipeline.store.schema import NONE

_TOOL = "rocprofiler-sdk-tool"
_START = re.compile(rb'\s*\{\s*"%b"\s*:' % _TOOL.encode())
_GPU = 2
_CALLS = ("hip_api", "marker_api", "rccl_api")


class _Handle(msgspec.Struct):
    handle: int


class _Correlation(msgspec.Struct):
    internal: int = NONE


class _Sizes(msgspec.Struct):
    x: int = 0
    y: int = 0
    z: int = 0


class _Dispatch(msgspec.Struct):
    agent_id: _Handle
    kernel_id: int
    queue_id: _Handle | None = None
    workgroup_size: _Sizes = msgspec.field(default_factory=_Sizes)
    grid_size: _Sizes = msgspec.field(default_factory=_Sizes)


class _Record(msgspec.Struct):
    start_timestamp: int
    end_timestamp: int
    correlation_id: _Correlation
    kind: int = NONE
    operation: int = NONE
    thread_id: int = 0
    stream_id: _Handle | None = None
    dispatch_info: _Dispatch | None = None
    src_agent_id: _Handle | None = None
    dst_agent_id: _Handle | None = None
    bytes: int = NONE


class _Agent(msgspec.Struct):
    id: _Handle
    type: int
    logical_node_id: int = 0


class _Kind(msgspec.Struct):
    kind: str
    operations: list[str]


class _Message(msgspec.Struct):
    key: int
    value: str


class _Symbol(msgspec.Struct):
    kernel_id: int
    formatted_kernel_name: str = ""
    demangled_kernel_name: str = ""
    kernel_name: str = ""


class _Node(msgspec.Struct):
    hostname: str | None = None


class _Metadata(msgspec.Struct):
    pid: int | None = None
    node: _Node = msgspec.field(default_factory=_Node)


@dataclass
class _Process:
    recording: Recording = field(default_factory=Recording)
    gpu_of_agent: dict[int, int] = field(default_factory=dict)
    kernels: dict[int, str] = field(default_factory=dict)
    kinds: list[_Kind] = field(default_factory=list)
    messages: dict[int, str] = field(default_factory=dict)
    has_records_first: bool = False


def recognises(head: bytes) -> bool:
    return _START.match(head) is not None


def recordings(path: Path) -> Iterator[Recording]:
    again: Iterator[JsonWalk] | None = None
    process = _Process()
    try:
        for walk in _processes(path):
            _read_process(walk, process)
            if process.has_records_first:  # A program has sorted the keys, so read them again.
                second = next(again := again or _processes(path))
                for key in second.members():
                    _read_records(second, process) if key == "buffer_records" else second.skip()
            yield process.recording
            process = _Process()
    except BrokenOff:
        process.recording.notes.append(cut_short("the records before that place are kept"))
        yield process.recording
    except msgspec.ValidationError as error:
        raise Unreadable(f"a damaged recording of rocprofv3: {error}") from error


def _processes(path: Path) -> Iterator[JsonWalk]:
    walk = JsonWalk(Content(path))
    for key in walk.members():
        if key == _TOOL:
            yield from (walk for _ in walk.entries())
        else:
            walk.skip()
    walk.finish()


def _read_process(walk: JsonWalk, process: _Process) -> None:
    for key in walk.members():
        if key == "metadata":
            metadata = msgspec.convert(walk.value(), _Metadata)
            process.recording.pid, process.recording.host = metadata.pid, metadata.node.hostname
        elif key == "agents":
            _read_agents(list(walk.items()), process)
        elif key == "strings":
            _read_strings(walk, process)
        elif key == "kernel_symbols":
            for symbol in (msgspec.convert(item, _Symbol) for item in walk.items()):
                # The formatted name may be cut down to the function's, by --truncate-kernels.
                names = symbol.demangled_kernel_name, symbol.formatted_kernel_name
                process.kernels[symbol.kernel_id] = names[0] or names[1] or symbol.kernel_name
        elif key == "buffer_records" and (process.kinds or process.kernels):
            _read_records(walk, process)
        else:
            process.has_records_first |= key == "buffer_records"
            walk.skip()


def _read_agents(found: list[Any], process: _Process) -> None:
    agents = zip(msgspec.convert(found, list[_Agent]), found, strict=True)
    gpus = sorted(
        (pair for pair in agents if pair[0].type == _GPU), key=lambda pair: pair[0].logical_node_id
    )
    for number, (agent, facts) in enumerate(gpus):
        process.gpu_of_agent[agent.id.handle] = number
        process.recording.add_gpu(number, facts)


def _read_strings(walk: JsonWalk, process: _Process) -> None:
    for key in walk.members():
        if key == "buffer_records":
            process.kinds = msgspec.convert(walk.value(), list[_Kind])
        elif key == "marker_api":
            messages = (msgspec.convert(item, _Message) for item in walk.items())
            process.messages = {message.key: message.value for message in messages}
        else:
            walk.skip()


def _read_records(walk: JsonWalk, process: _Process) -> None:
    for key in walk.members():
        if key in ("kernel_dispatch", "memory_copy", *_CALLS):
            for item in walk.items():
                _add(key, msgspec.convert(item, _Record), process)
        else:
            walk.skip()


def _number(handle: _Handle | None) -> int | None:
    return handle.handle if handle else None


def _add(key: str, record: _Record, process: _Process) -> None:
    recording, stream = process.recording, _number(record.stream_id)
    times = record.start_timestamp, record.end_timestamp, record.correlation_id.internal
    if dispatch := record.dispatch_info:
        kernel = Kernel(
            process.kernels.get(dispatch.kernel_id, ""),
            process.gpu_of_agent.get(dispatch.agent_id.handle, 0),
            stream_of(stream, _number(dispatch.queue_id)),
            msgspec.structs.astuple(dispatch.workgroup_size),
            msgspec.structs.astuple(dispatch.grid_size),
        )
        recording.add(kernel, *times)
        return
    try:
        kind = process.kinds[record.kind]
        name = kind.operations[record.operation]
    except IndexError:
        raise Unreadable(
            f"a damaged recording of rocprofv3: its strings do not name a record of {key}"
        ) from None
    if key == "memory_copy":
        agents = map(_number, (record.src_agent_id, record.dst_agent_id))
        source, target = (process.gpu_of_agent.get(agent or 0, NONE) for agent in agents)
        recording.add(Copy(name, (source, target), stream_of(stream)), *times, record.bytes)
    else:
        name = process.messages.get(times[2], name) if key == "marker_api" else name
        recording.add_call(kind.kind, name, record.thread_id, *times)
