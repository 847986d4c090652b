"""Counts each microsecond of a benchmark once, and tells where each operator ran."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rankscope._base.wording import percent, printable
from rankscope._pipeline.readers.litert.benchmark import Benchmark, Entry, Graph
from rankscope._pipeline.readers.text import cut_short
from rankscope._pipeline.store.model_profile import XNNPACK, Latency, ModelNode, ModelProfile
from rankscope._pipeline.store.schema import Note

HOLDS_A_GRAPH = re.compile(r"(STABLEHLO_)?(WHILE|IF|CALL|CALL_ONCE|COMPOSITE|CASE)(/|$)")

_INSIDE, UNTYPED = "Delegate/", "DelegateOpInvoke"
_INDEX = re.compile(r":\d+$")
_OF_THE_RUNTIME = re.compile(r"[^[].*/\d+")
_DELEGATES = {
    XNNPACK: "[xy]nnpack",
    "GPU": "gpu|metal|ml_?drift|^litert_(cl|gl|opencl|opengl|vulkan)",
    "NNAPI": "nnapi",
    "Hexagon": "hexagon",
    "Core ML": "coreml",
    "Edge TPU": "edgetpu",
    "Ethos-U": "ethos-u",
    "NPU": "^dispatch(delegate|_op)",
}
_IS_A_DELEGATE = re.compile(
    r"(?<!flex)delegate|^litert_|^edgetpu-|^ethos-u|^dispatch_op", re.IGNORECASE
)
# As in `Fully Connected (NC, F32) GEMM`. The GPU's are like `convolution_2d 1 -> relu 2`.
_OF_XNNPACK = re.compile(r"[A-Z].* \(N[A-Z]*[,)]|[A-Z][a-z]+( [A-Z]\w*)*$")
_OTHER_DELEGATE = "accelerator"
_NOT_LISTED = "(not listed)"
_CLOCK_SLACK = 1.02


@dataclass
class _Node:
    op: str
    name: str
    calls: float
    time_us: float
    graph: int | None
    """None inside a delegate."""
    delegate: str | None = None
    is_part: bool = False
    """Of a delegate's work, and not the node that stands for all of that."""


def is_node(name: str) -> bool:
    """Tell an operator from an event of the runtime, such as `AllocateTensors/1`."""
    return _OF_THE_RUNTIME.fullmatch(name) is None


def model_profile(benchmark: Benchmark, notes: list[Note]) -> ModelProfile | None:
    graphs = [graph for graph in benchmark.graphs if graph.entries]
    named = list(dict.fromkeys(map(_delegate_named, benchmark.delegates)))
    if not graphs:
        if benchmark.latency is None:
            return None
        message = (
            "no operator was profiled: give benchmark_model --enable_op_profiling=true, "
            "or from LiteRT 2 --use_profiler=true"
        )
        notes.append(Note("no_operators", message, level="info"))
        return ModelProfile(latency=benchmark.latency, is_sum=False, init_us=benchmark.init_us)
    nodes = _nodes(graphs, benchmark.inside_delegates)
    used = _with_delegates(nodes, named)
    nodes = _counted_once(nodes, notes)
    total_us = sum(node.time_us for node in nodes)
    if unlisted_us := sum(node.time_us for node in nodes if node.op == _NOT_LISTED):
        notes.append(cut_short(f"{percent(unlisted_us / total_us)} of the time has no row"))
    elif any(graph.is_cut for graph in graphs):
        notes.append(cut_short("its line `Timings` is missing, so the times are rounded"))
    target = next((name for name in used if name != XNNPACK), next(iter(used), None))
    timings = graphs[0].timings
    if not timings or abs(timings.mean_us - total_us) > 1e-3 * total_us:
        timings = Latency(mean_us=total_us, count=None if graphs[0].is_cut else graphs[0].runs)
    return ModelProfile(
        latency=benchmark.latency or timings,
        is_sum=benchmark.latency is None,
        nodes=list(_judged(nodes, target, benchmark.reasons)),
        delegate=target,
        init_us=benchmark.init_us,
    )


def _delegate_named(text: str) -> str:
    known = (name for name, pattern in _DELEGATES.items() if re.search(pattern, text.lower()))
    return next(known, printable(text))


def _nodes(graphs: list[Graph], inside: Graph | None) -> list[_Node]:
    runs, nodes = graphs[0].runs, []
    for number, graph in [*enumerate(graphs), *([(None, inside)] if inside else [])]:
        unlisted = [Entry(_NOT_LISTED, "", 0, graph.unlisted_us)] if graph.unlisted_us else []
        # Without its `Timings`, a table is known only for one run.
        over = 1 if graph.is_cut else graph.runs if graphs[0].is_cut else runs
        for entry in graph.entries + unlisted:
            is_untyped = entry.op == UNTYPED
            op = _INDEX.sub("", entry.name.removeprefix(_INSIDE)) if is_untyped else entry.op
            place = None if is_untyped else number
            is_part = place is None or entry.name.startswith(_INSIDE)
            figures = entry.calls / over, entry.total_us / over
            nodes.append(
                _Node(printable(op), printable(entry.name), *figures, place, None, is_part)
            )
    return nodes


def _with_delegates(nodes: list[_Node], named: list[str]) -> list[str]:
    """Give each node its delegate, and return all that there are."""
    for node in nodes:
        if not node.is_part and is_node(node.name) and _IS_A_DELEGATE.search(node.op):
            node.delegate = _delegate_named(node.op)
    whole = [node.delegate for node in nodes if node.delegate]
    known = list(dict.fromkeys([*whole, *named]))
    other = next((name for name in known if name != XNNPACK), XNNPACK if known else _OTHER_DELEGATE)
    for node in filter(lambda node: node.is_part, nodes):
        if _OF_XNNPACK.match(node.op) and (node.graph is not None or XNNPACK in whole):
            node.delegate = XNNPACK
        elif node.graph is not None or whole:  # Else it is TensorFlow's own, under Flex.
            node.delegate = other
    return list(dict.fromkeys([*(node.delegate for node in nodes if node.delegate), *named]))


def _counted_once(nodes: list[_Node], notes: list[Note]) -> list[_Node]:
    """Leave a node that holds others only its own time, or else leave those others out."""
    nested_us = sum(node.time_us for node in nodes if node.graph)
    for delegate in dict.fromkeys(node.delegate for node in nodes if node.is_part):
        parts = [node for node in nodes if node.is_part and node.delegate == delegate]
        holders = [
            node
            for node in nodes
            if not node.is_part
            and node.delegate == delegate
            and (delegate or "FlexDelegate" in node.op)
        ]
        if _take_out(sum(node.time_us for node in parts), holders):
            continue
        if any(node.graph is None for node in parts):
            # Hexagon counts cycles, and a GPU times its operators in a pass of their own.
            message = "left out a delegate's inner operators, whose times do not fit in its own"
            notes.append(Note("delegate_times", message, level="info"))
            nodes = [n for n in nodes if n.graph is not None or n.delegate != delegate]
    holders = [node for node in nodes if HOLDS_A_GRAPH.match(node.op)]
    if holders and nested_us and not _take_out(nested_us, holders):
        message = "left out the subgraphs, whose times do not fit in the operators that call them"
        notes.append(Note("subgraph_times", message, level="info"))
        return [node for node in nodes if not node.graph]
    return nodes


def _take_out(inner_us: float, holders: list[_Node]) -> bool:
    """Subtract time in proportion, since the tool does not say which of them held what."""
    held_us = sum(node.time_us for node in holders)
    if not held_us or inner_us > _CLOCK_SLACK * held_us:
        return False
    for node in holders:
        node.time_us *= max(1 - inner_us / held_us, 0)
    return True


def _judged(nodes: list[_Node], target: str | None, reasons: dict[str, str]) -> Iterator[ModelNode]:
    delegated: dict[int | None, list[int]] = {}
    for at, node in enumerate(nodes):
        if target and node.delegate == target:
            delegated.setdefault(node.graph, []).append(at)
    for at, node in enumerate(nodes):
        computes = (
            is_node(node.name) and node.op != _NOT_LISTED and not HOLDS_A_GRAPH.match(node.op)
        )
        on_cpu = node.delegate in (None, XNNPACK)
        fell_back = bool(target) and computes and on_cpu and node.delegate != target
        around = delegated.get(node.graph, [at])
        reason = reasons.get(node.op) if fell_back else None
        yield ModelNode(
            op=node.op,
            name=node.name,
            calls=node.calls,
            time_us=node.time_us,
            delegate=node.delegate,
            fell_back=fell_back,
            splits=fell_back and around[0] < at < around[-1],
            reason=reason and printable(reason),
        )
