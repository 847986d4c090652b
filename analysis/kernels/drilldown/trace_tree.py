"""The tree of one rank's trace. Each instant of a thread goes to exactly one path."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import Intervals, cover, during, span_of
from rankscope._analysis.core.nesting import depths, enclosing, follow, holders
from rankscope._analysis.kernels.drilldown.trees import MOST_LEVELS, ROOT, Tree, by_depth, paths
from rankscope._analysis.trace.launch_links import launch_times
from rankscope._analysis.trace.operator_tree import OperatorTree
from rankscope._analysis.trace.phases import Phase
from rankscope._analysis.trace.places import place
from rankscope._pipeline.store.schema import NONE, RUNTIME_CALLS, Array, Kind, is_among

MAIN, OTHER_THREADS, UNLAUNCHED = ROOTS = (
    "Main thread and autograd",
    "Other threads",
    "Device work whose launch was not recorded",
)
_LEVELS = {
    Kind.PYTHON: "python",
    Kind.MODULE: "module",
    **dict.fromkeys((Kind.OPERATOR, Kind.WRAPPER), "operator"),
    **dict.fromkeys((Kind.COMM_CALL, Kind.COMM_SPAN), "communication"),
    Kind.BACKWARD: "backward",
    **dict.fromkeys(RUNTIME_CALLS, "runtime"),
    Kind.OS_CALL: "os",
    **dict.fromkeys((Kind.KERNEL, Kind.COMM_KERNEL), "kernel"),
    **dict.fromkeys((Kind.COPY, Kind.MEMSET), "copy"),
}
PREFIXES = ("autograd::engine::evaluate_function: ", "nn.Module: ")
_MAY_WAIT_FOR_AUTOGRAD = (Kind.PYTHON, Kind.ANNOTATION, Kind.OPTIMIZER, Kind.MODULE, Kind.OS_CALL)
_FIRST_THREAD = re.compile(r"(\d+)/\1")
_STEP_NUMBER = re.compile(r"(?i)^((?:step|iter|iteration)[\W_]*)\d+$")
_KINDS = max(Kind) + 1


@dataclass(frozen=True)
class _Rows:
    """Roots, host events or device work, before those with one path are added up."""

    parent: Array
    kind: Array
    name: Array
    counts: Array
    host_ns: Array
    device_ns: Array
    phase: Array


def tree_of(tree: OperatorTree, steps: Intervals | None) -> Tree:
    """Sum the costs within the steps, or in all, with the device work launched in them."""
    host, work = tree.host, tree.work
    main, autograd = _threads(tree)
    span = span_of(host[main | autograd]) if steps is None else steps
    counted = ~during(host[:0]) if steps is None else steps
    parent = _nesting(host)
    own_ns, uncovered_ns = _own_times(host, parent, main, autograd, span, counted)
    is_node = host["node"] == np.arange(len(host))
    kind = np.where(is_node, Kind.BACKWARD, host["kind"])
    parent = _under_forward(host, parent, is_node)
    shown = _shown(tree, parent, is_node)
    # The roots come first, so each row of `host` is three further on.
    above = follow(enclosing(parent, shown), parent)
    root = np.where(main | autograd, ROOTS.index(MAIN), ROOTS.index(OTHER_THREADS))
    call = work["call"]
    is_counted = counted.holds(launch_times(work, host[np.isin(host["kind"], RUNTIME_CALLS)]))
    nothing = np.zeros(len(ROOTS))
    rows = _Rows(
        parent=np.concatenate(
            [
                np.full(len(ROOTS), NONE),
                np.where(above == NONE, root, above + len(ROOTS)),
                np.where(call == NONE, ROOTS.index(UNLAUNCHED), call + len(ROOTS)),
            ]
        ),
        kind=np.concatenate([np.full(len(ROOTS), Kind.STEP), kind, work["kind"]]),
        name=np.concatenate([len(tree.names) + np.arange(len(ROOTS)), host["name"], work["name"]]),
        counts=np.concatenate([nothing, shown & counted.holds(host["start_ns"]), is_counted]),
        host_ns=np.concatenate([[uncovered_ns, 0, 0], own_ns, np.zeros(len(work))]),
        device_ns=np.concatenate(
            [nothing, np.zeros(len(host)), (work["end_ns"] - work["start_ns"]) * is_counted]
        ),
        phase=np.concatenate([nothing, host["phase"], work["phase"]]),
    )
    is_shown = np.concatenate([np.ones(len(ROOTS), bool), shown, np.ones(len(work), bool)])
    return _added_up(rows, is_shown, np.append(tree.names, ROOTS))


def _threads(tree: OperatorTree) -> tuple[Array, Array]:
    """Tell which events are on the thread that drives the work, and which on autograd's own."""
    host = tree.host
    kind, thread = host["kind"], host["thread"]
    # Linux gives the first thread of a process the process's id.
    firsts = [code for code, name in tree.threads.items() if _FIRST_THREAD.fullmatch(name or "")]
    is_first = np.isin(thread, firsts)
    outside_nodes = host["node"] == NONE
    is_work = outside_nodes & (host["phase"] != Phase.BACKWARD)
    evidence = (
        is_work & np.isin(kind, (Kind.OPERATOR, Kind.MODULE, Kind.OPTIMIZER)),
        kind == Kind.STEP,
        is_first & np.isin(kind, RUNTIME_CALLS),
        is_work & np.isin(kind, RUNTIME_CALLS),
        is_first,
        np.isin(kind, (Kind.ANNOTATION, Kind.PYTHON, Kind.WRAPPER, Kind.COMM_CALL)),
        kind == Kind.OS_CALL,
    )
    mains = []
    for window in np.unique(host["window"]):
        threads = (thread[signs & (host["window"] == window)] for signs in evidence)
        if (found := next(filter(len, threads), None)) is not None:
            candidates, counts = np.unique(found, return_counts=True)
            mains.append(candidates[counts.argmax()])
    main = np.isin(thread, mains)
    return main, ~main & np.isin(thread, thread[~outside_nodes])


def _nesting(host: Array) -> Array:
    """Find each event's parent, with Python frames but without steps, which cut through calls."""
    rows, parent = np.flatnonzero(host["kind"] != Kind.STEP), np.full(len(host), NONE)
    parent[rows] = follow(rows, holders(host[["start_ns", "end_ns", "thread"]][rows]))
    return parent


def _own_times(
    host: Array, parent: Array, main: Array, autograd: Array, span: Intervals, counted: Intervals
) -> tuple[Array, int]:
    """Return each event's time without its children's, and the main thread's time in no event."""
    is_step = host["kind"] == Kind.STEP
    start, end = _trimmed(host, parent, is_step)

    def own(within: Intervals) -> Array:
        whole = within.length_within(start, end)
        inner = np.flatnonzero(parent != NONE)
        left = whole.copy()
        np.subtract.at(left, parent[inner], whole[inner])
        return left

    # The main thread waits in `backward()` while autograd's works, and that time counts once.
    autograd_works = autograd & ~is_step & (host["node"] != NONE)
    autograd_works |= autograd & ~is_among(host["kind"], _MAY_WAIT_FOR_AUTOGRAD) & ~is_step
    lent = during(host[autograd_works])
    own_ns = np.where(
        main & is_among(host["kind"], _MAY_WAIT_FOR_AUTOGRAD), own(counted - lent), own(counted)
    )
    # Between passes autograd's thread sleeps, which holds nothing up.
    own_ns[autograd & ~(autograd_works | (enclosing(parent, autograd_works) != NONE))] = 0
    return own_ns, (span - lent - cover(start[main], end[main])).length


def _trimmed(host: Array, parent: Array, is_step: Array) -> tuple[Array, Array]:
    """End each event by the time that its next sibling starts and its parent ends."""
    start, end = host["start_ns"].copy(), np.where(is_step, host["start_ns"], host["end_ns"])
    rows = np.flatnonzero(~is_step)
    rows = rows[np.argsort(parent[rows], kind="stable")]
    this, following = rows[:-1], rows[1:]
    thread = host["thread"]
    siblings = (parent[this] == parent[following]) & (thread[this] == thread[following])
    end[this[siblings]] = np.minimum(end[this], start[following])[siblings]
    for level in by_depth(parent)[1:]:
        end[level] = np.minimum(end[level], end[parent[level]])
    return np.minimum(start, end), end


def _under_forward(host: Array, parent: Array, is_node: Array) -> Array:
    """Move each node under the operator that the script called, not the one that made it."""
    nodes = np.flatnonzero(is_node & (host["forward"] != NONE))
    maker = host["forward"][nodes]
    called = np.where(host["outermost"][maker] == NONE, maker, host["outermost"][maker])
    earlier = host["start_ns"][called] < host["start_ns"][nodes]
    moved = parent.copy()
    moved[nodes[earlier]] = called[earlier]
    return moved


def _shown(tree: OperatorTree, parent: Array, is_node: Array) -> Array:
    """Tell which events are shown. The time of any other goes to the event around it."""
    host = tree.host
    bare = pd.factorize(np.array([_without_prefix(name) for name in tree.names], object))[0]
    name = bare[host["name"]]
    repeats_its_node = (follow(name, parent) == name) & is_node[parent] & ~is_node
    # A blocking MPI call is recorded both as a call and as the span of its message.
    is_in_a_call = follow(host["kind"], parent) == Kind.COMM_CALL
    starts_with_it = host["start_ns"][parent] == host["start_ns"]
    repeats_its_call = (host["kind"] == Kind.COMM_SPAN) & is_in_a_call & starts_with_it
    shown: Array = (host["kind"] != Kind.STEP) & ~repeats_its_node & ~repeats_its_call
    return shown & ((depths(parent) < MOST_LEVELS) | is_among(host["kind"], RUNTIME_CALLS))


def _added_up(rows: _Rows, shown: Array, names: Array) -> Tree:
    # Ranges that are named after their step would each have a path of their own.
    names = np.array([_STEP_NUMBER.sub(r"\1N", name) for name in names], object)
    label = pd.factorize(names)[0][rows.name].astype(np.int64) * _KINDS + rows.kind
    path, first = paths(rows.parent, label)
    owner = np.where(shown, path, path[rows.parent])
    is_backward = rows.phase == Phase.BACKWARD
    costs_ns = {
        "host_self_us": rows.host_ns,
        "device_self_us": rows.device_ns,
        "os_self_us": rows.host_ns * (rows.kind == Kind.OS_CALL),
        "backward_host_self_us": rows.host_ns * is_backward,
        "backward_device_self_us": rows.device_ns * is_backward,
    }
    parent = follow(path, rows.parent[first])
    levels = [_LEVELS.get(kind, "range") for kind in rows.kind[first].tolist()]
    level = np.where(parent == NONE, ROOT, np.array(levels, object))
    return pd.DataFrame(
        {
            "parent": parent,
            "level": level,
            "name": list(map(_name, level, names[rows.name[first]])),
            "calls": np.bincount(owner, rows.counts, len(first)),
        }
        | {name: np.bincount(owner, ns, len(first)) / 1000 for name, ns in costs_ns.items()}
    )


def _without_prefix(name: str) -> str:
    for prefix in PREFIXES:
        name = name.removeprefix(prefix)
    return name


def _name(level: str, name: str) -> str:
    return str(place(name) or name) if level == "python" else _without_prefix(name)
