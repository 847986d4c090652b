"""`--op_profiling_output_mode=proto`. The numbers are those of LiteRT's profiling_info.proto."""

from collections.abc import Iterator

from rankscope._pipeline.readers.litert.benchmark import Benchmark, Entry, Graph
from rankscope._pipeline.readers.protobuf import Malformed, first_at, message
from rankscope._pipeline.readers.stream import Content, Unreadable

MAX_BYTES = 64 << 20

_INIT, _RUNTIME = 2, 3
_SUBGRAPHS, _DELEGATES = 1, 2
_OF_SUBGRAPH, _OF_DELEGATE = 3, 2
_TYPE, _MICROSECONDS, _TIMES_CALLED, _NAME = 1, 2, 4, 5
_SUM, _COUNT = 8, 9
_LARGEST = 2**53


def recognises(head: bytes) -> bool:
    for phase in (_INIT, _RUNTIME):
        node = first_at(head, phase, _SUBGRAPHS, _OF_SUBGRAPH)
        if isinstance(node, bytes) and isinstance(first_at(node, _MICROSECONDS, _COUNT), int):
            return isinstance(first_at(node, _TYPE), bytes)
    return False


def benchmarks(content: Content) -> Iterator[Benchmark]:
    data = bytearray()
    for block in content:
        data += block
        if len(data) > MAX_BYTES:
            raise Unreadable(f"a profile of LiteRT past the limit of {MAX_BYTES >> 20} MiB")
    try:
        phases = message(bytes(data), {_INIT: bytes, _RUNTIME: bytes})
        (init, _), (graphs, inside) = (_graphs(b"".join(phases[n])) for n in (_INIT, _RUNTIME))
    except Malformed:
        raise Unreadable("a profile of LiteRT that is cut off or damaged; copy it again") from None
    init_us = sum(entry.total_us for graph in init[:1] for entry in graph.entries)
    yield Benchmark(graphs, next(iter(inside), None), init_us=init_us or None)


def _graphs(phase: bytes) -> tuple[list[Graph], list[Graph]]:
    found = message(phase, {_SUBGRAPHS: bytes, _DELEGATES: bytes})
    return (
        [_graph(message(own, {_OF_SUBGRAPH: bytes})[_OF_SUBGRAPH]) for own in found[_SUBGRAPHS]],
        [_graph(message(own, {_OF_DELEGATE: bytes})[_OF_DELEGATE]) for own in found[_DELEGATES]],
    )


def _graph(nodes: list[bytes]) -> Graph:
    entries, runs = [], []
    for data in nodes:
        node = message(data, {_TYPE: bytes, _MICROSECONDS: bytes, _TIMES_CALLED: int, _NAME: bytes})
        times = message(b"".join(node[_MICROSECONDS]), {_SUM: int, _COUNT: int})
        total_us, calls = sum(times[_SUM]), sum(times[_COUNT])
        if max(total_us, calls) > _LARGEST:
            raise Malformed
        op, name = (b"".join(node[text]).decode(errors="replace") for text in (_TYPE, _NAME))
        entries.append(Entry(op, name, calls, total_us))
        if each := sum(node[_TIMES_CALLED]):  # It is rounded down.
            runs.append(calls // each)
    return Graph(entries, max(1, min(runs, default=1)))
