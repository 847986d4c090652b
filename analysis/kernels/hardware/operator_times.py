"""One rank's time by operator and kernel, beside the work that was done in it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import Intervals
from rankscope._analysis.core.nesting import enclosing, follow
from rankscope._analysis.kernels.hardware.attribution import Attribution, Signature, attribute
from rankscope._analysis.kernels.hardware.bounds import winograd_tile
from rankscope._analysis.kernels.hardware.families import (
    MATRIX_FAMILIES,
    family_of,
    kernel_family,
    operator_family,
    uses_tensor_cores,
)
from rankscope._analysis.trace.names import by_name
from rankscope._analysis.trace.operator_tree import OperatorTree
from rankscope._analysis.trace.phases import Phase
from rankscope._pipeline.store.schema import NONE, Array, Kind, is_among


@dataclass(frozen=True)
class Calls:
    """The calls that agree in signature, phase and main kernel."""

    signature: Signature
    phase: str
    kernel: str | None
    tile: int
    """The side of Winograd's tile, which is above 1 where such a kernel took part."""
    count: int
    total_ns: int | None
    """Their time, or None where no kernel was recorded for them."""
    in_steps: int
    """The calls in a counted step. In a job on GPUs, those on the host do not count."""
    recomputed_in_steps: int


@dataclass(frozen=True)
class Timing:
    calls: list[Calls]
    # By `name`, `kind`, `family`, `op`, `phase`, `detail`, `group` (a place in `calls`, or `NONE`),
    # and the flags `computes`, `launched` and `uncounted` (matrix work whose FLOPs are unknown).
    pieces: pd.DataFrame
    """The `calls` and `total_ns` of device work, or on a CPU of operators by self time."""
    devices: int


def timing(tree: OperatorTree, on_gpu: bool, steps: Intervals) -> Timing:
    """Time a rank's operators, and count the calls that start within `steps`."""
    owners = attribute(tree)
    pieces = _device_work(tree, owners) if on_gpu else _host_work(tree, owners)
    rows = np.flatnonzero((owners.signature != NONE) & (tree.host["phase"] != Phase.INPUT))
    working = pieces[pieces["computes"] & (pieces["owner"] != NONE)]
    main = _main_kernels(tree, owners, working) if on_gpu else pd.Series(NONE, index=rows)
    tiles = by_name(tree.names.take, working["name"].to_numpy(), winograd_tile, int)
    by_owner = working.assign(tile=tiles).groupby("owner")
    in_steps = steps.holds(tree.host["start_ns"][rows])
    if on_gpu:
        in_steps &= _may_launch(tree, owners, pieces)[rows]
    each = pd.DataFrame(
        {
            "signature": owners.signature[rows],
            "phase": tree.host["phase"][rows],
            "kernel": main.reindex(rows, fill_value=NONE).to_numpy(),
            "tile": by_owner["tile"].max().reindex(rows, fill_value=1),
            "total_ns": by_owner["total_ns"].sum().reindex(rows, fill_value=0),
            "count": 1,
            "in_steps": in_steps,
            "again": in_steps & _recomputed(tree.host)[rows],
        },
        index=rows,
    )
    groups = each.groupby(["signature", "phase", "kernel", "tile"])
    calls = [
        Calls(
            owners.signatures[signature],
            Phase(phase).label,
            tree.names[kernel] if kernel != NONE else None,
            tile,
            count,
            None if on_gpu and kernel == NONE else total_ns,
            within,
            again,
        )
        for signature, phase, kernel, tile, total_ns, count, within, again in (
            groups.sum().reset_index().to_numpy(np.int64).tolist()
        )
    ]
    group = np.full(len(tree.host) + 1, NONE)
    group[rows] = np.where((each["kernel"] != NONE) | (not on_gpu), groups.ngroup(), NONE)
    pieces["group"] = np.where(pieces["computes"], group[pieces["owner"].to_numpy()], NONE)
    kernels = tree.work[tree.work["kind"] == Kind.KERNEL]
    return Timing(calls, _summed(tree, pieces, on_gpu), max(len(np.unique(kernels["device"])), 1))


def _may_launch(tree: OperatorTree, owners: Attribution, pieces: pd.DataFrame) -> Array:
    """Tell which events may be work on the GPU, and not on the host's or on fake tensors."""
    # No launch proves nothing where all kernels are missing, or a matrix kernel's launch is.
    loose = pieces["name"][pieces["computes"] & ~pieces["launched"]].to_numpy()
    if not len(pieces) or by_name(tree.names.take, loose, _is_matrix_kernel).any():
        return np.ones(len(tree.host), bool)
    launchers = np.append(owners.owner[tree.host["kind"] == Kind.LAUNCH], pieces["owner"])
    return np.isin(np.arange(len(tree.host)), launchers)


def _is_matrix_kernel(name: str) -> bool:
    return kernel_family(name) in MATRIX_FAMILIES


def _recomputed(host: Array) -> Array:
    """Tell which events belong to a forward pass that is run again inside a backward node."""
    # An operator has a sequence number only while autograd records. Under `create_graph` all of a
    # node's have one, and are no recomputation.
    called = (host["outermost"] == np.arange(len(host))) & (host["node"] != NONE)
    numbered = host["correlation"] != NONE
    again = called & numbered & np.isin(host["node"], host["node"][called & ~numbered])
    return np.append(again, False).take(host["outermost"])


def _device_work(tree: OperatorTree, owners: Attribution) -> pd.DataFrame:
    work = tree.work
    owner = follow(owners.owner, work["call"])
    computes, launched = work["kind"] == Kind.KERNEL, work["call"] != NONE
    is_matrix = by_name(tree.names.take, work["name"], _is_matrix_kernel)
    counted = _of_matrix(owners, owner)
    # A custom autograd function or a collective launches kernels from outside any operator.
    wraps = is_among(tree.host["kind"], (Kind.WRAPPER, Kind.COMM_CALL))
    wrapper = follow(enclosing(tree.host["parent"].copy(), wraps), work["call"])
    op = np.select([owner != NONE, work["outermost"] != NONE], [owner, work["outermost"]], wrapper)
    return pd.DataFrame(
        {name: work[name] for name in ("name", "kind", "phase", "detail")}
        | {
            "op": follow(tree.host["name"], op),
            "owner": owner,
            "total_ns": work["end_ns"] - work["start_ns"],
            "computes": computes,
            "launched": launched,
            "uncounted": computes & launched & is_matrix & ~counted,
        }
    )


def _host_work(tree: OperatorTree, owners: Attribution) -> pd.DataFrame:
    host = tree.host
    elsewhere = is_among(host["kind"], (Kind.INPUT, Kind.COMM_CALL, Kind.COMM_SPAN))
    rows = np.flatnonzero(is_among(host["kind"], (Kind.OPERATOR, Kind.COMM_CALL)))
    computes = enclosing(host["parent"].copy(), elsewhere)[rows] == NONE
    owner, name = owners.owner[rows], host["name"][rows]
    is_matrix = by_name(
        tree.names.take, name, lambda name: operator_family(name) in MATRIX_FAMILIES
    )
    counted = _of_matrix(owners, owner) | owners.around_matrix[rows]
    return pd.DataFrame(
        {
            "name": name,
            "kind": host["kind"][rows],
            "phase": host["phase"][rows],
            "detail": NONE,
            "op": follow(host["name"], np.where(owner != NONE, owner, host["outermost"][rows])),
            "owner": owner,
            "total_ns": host["self_ns"][rows],
            "computes": computes,
            "launched": True,
            "uncounted": computes & is_matrix & ~counted,
        }
    )


def _main_kernels(
    tree: OperatorTree, owners: Attribution, working: pd.DataFrame
) -> "pd.Series[int]":
    """Find each owner's longest kernel, preferring those on Tensor Cores."""
    # A product of which only a helper's record survived has none, or it would seem too fast.
    name, text = working["name"].to_numpy(), tree.names.take
    helps = by_name(text, name, lambda name: kernel_family(name) not in (*MATRIX_FAMILIES, None))
    tensor = by_name(text, name, lambda name: bool(uses_tensor_cores(name)))
    eligible = ~(helps & _of_matrix(owners, working["owner"].to_numpy()))
    ranked = working.assign(tensor=tensor)[eligible].sort_values(["tensor", "total_ns"])
    return ranked.groupby("owner")["name"].last()


def _summed(tree: OperatorTree, pieces: pd.DataFrame, on_gpu: bool) -> pd.DataFrame:
    keys = [name for name in pieces.columns if name not in ("owner", "total_ns")]
    table = pieces.groupby(keys)["total_ns"].agg(calls="size", total_ns="sum").reset_index()
    texts = np.append(tree.names, np.array([None]))
    names, ops = (texts[table[column].to_numpy(int)] for column in ("name", "op"))
    families = [
        family_of(name, kind) or (operator_family(op) if op and on_gpu else None)
        for name, kind, op in zip(names, table["kind"], ops, strict=True)
    ]
    columns = {
        "name": names,
        "op": ops,
        "family": families,
        "phase": [Phase(phase).label for phase in table["phase"]],
        "detail": tree.details[table["detail"].to_numpy(int)],
    }
    return table.assign(**{name: pd.Series(own, dtype=object) for name, own in columns.items()})


def _of_matrix(owners: Attribution, rows: Array) -> Array:
    is_matrix = np.array([*(signature.is_matrix for signature in owners.signatures), False])
    return is_matrix.take(follow(owners.signature, rows))
