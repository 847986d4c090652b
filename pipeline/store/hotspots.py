"""Keeps a part's untimed costs as columns, and loads those of a rank."""

from collections.abc import Sequence
from math import isclose
from typing import get_args, get_type_hints

import h5py
import numpy as np
from msgspec.structs import replace

from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.handover import CostProfile, Hotspots
from rankscope._pipeline.store.schema import NONE, Array, Columns

IDENTITY = ("function", "module", "file", "line")
ARC_COLUMNS = {"caller": np.int32, "callee": np.int32, "calls": np.int64, "cost": np.float64}
STACK_COLUMNS = {"parent": np.int32, "function": np.int32, "self_cost": np.float64}

VIEWS = get_args(get_type_hints(CostProfile)["view"])
SAME_TOTAL = 0.02
"""The share by which two views of one measurement may differ."""


def write_hotspots(part: h5py.Group, hotspots: Hotspots) -> None:
    group = part.create_group("hotspots")
    hdf.write_document(group, "profile", hotspots.profile)
    for name in ("functions", "arcs", "stacks"):
        hdf.write_table(group, name, getattr(hotspots, name))


def read_hotspots(parts: Sequence[h5py.Group], with_calls: bool) -> Hotspots | None:
    """Add up a rank's threads and dumps. Several views of one measurement count once."""
    groups = [part["hotspots"] for part in parts if "hotspots" in part]
    if not groups:
        return None
    profiles = [hdf.read_document(group, "profile", CostProfile) for group in groups]
    first = min(profiles, key=lambda profile: VIEWS.index(profile.view))
    views: dict[str, list[Hotspots]] = {view: [] for view in VIEWS}
    for group, profile in zip(groups, profiles, strict=True):
        if profile.unit == first.unit and profile.view in (first.view, "tree"):
            views[profile.view].append(_read(group, profile, with_calls))
    counted = _sum(views[first.view])
    if first.view == "tree" or not views["tree"]:
        return counted
    tree = _sum(views["tree"])
    # A tree of the whole node says nothing of one rank.
    is_alike = isclose(tree.profile.total or 0, counted.profile.total or 0, rel_tol=SAME_TOTAL)
    return _with_tree(counted, tree) if is_alike else counted


def in_cycles(count: int, callers: Array, callees: Array) -> Array:
    """Return, for each of `count` functions, whether it can reach itself through another."""
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    graph = coo_array((np.ones(len(callers)), (callers, callees)), shape=(count, count))
    _, component = csgraph.connected_components(graph, connection="strong")
    is_shared: Array = np.bincount(component)[component] > 1
    return is_shared


def _read(group: h5py.Group, profile: CostProfile, with_calls: bool) -> Hotspots:
    arcs, stacks = (
        hdf.read_table(group[name])
        if with_calls
        else {label: np.empty(0, dtype) for label, dtype in columns.items()}
        for name, columns in (("arcs", ARC_COLUMNS), ("stacks", STACK_COLUMNS))
    )
    return Hotspots(profile, hdf.read_table(group["functions"]), arcs, stacks)


def _stacked(tables: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _distinct(table: Columns, names: Sequence[str]) -> tuple[Array, Array]:
    """Return the first row of each distinct key, and for every row the number of its key."""
    numbers: dict[tuple[object, ...], int] = {}
    keys = zip(*(table[name].tolist() for name in names), strict=True)
    number_of = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
    return np.unique(number_of, return_index=True)[1], number_of


def _added(table: Columns, keys: Sequence[str]) -> tuple[Columns, Array]:
    """Sum the rows of each key. A sum is unknown if any of its terms is."""
    firsts, number_of = _distinct(table, keys)
    added = {name: values[firsts] for name, values in table.items()}
    for name in table.keys() - keys:
        added[name][:] = 0
        np.add.at(added[name], number_of, table[name])
    added["calls"][number_of[table["calls"] == NONE]] = NONE
    return added, number_of


def _sum(pieces: Sequence[Hotspots]) -> Hotspots:
    if len(pieces) == 1:
        return pieces[0]
    functions, row_of = _added(_stacked([piece.functions for piece in pieces]), IDENTITY)
    arcs, stacks, nodes = [], [], 0
    for piece in pieces:
        rows, row_of = np.split(row_of, [len(piece.functions["function"])])
        arcs.append(piece.arcs | {end: rows[piece.arcs[end]] for end in ("caller", "callee")})
        parent = np.where(piece.stacks["parent"] == NONE, NONE, piece.stacks["parent"] + nodes)
        stacks.append(piece.stacks | {"parent": parent, "function": rows[piece.stacks["function"]]})
        nodes += len(parent)
    totals = [piece.profile.total for piece in pieces]
    total = None if None in totals else sum(filter(None, totals), 0.0)
    return Hotspots(
        replace(pieces[0].profile, total=total),
        functions,
        _added(_stacked(arcs), ("caller", "callee"))[0],
        _stacked(stacks),
    )


def _with_tree(flat: Hotspots, tree: Hotspots) -> Hotspots:
    """Add a tree's inclusive costs, and its callers that have no cost of their own."""
    count = len(flat.functions["function"])
    both = _stacked([flat.functions, tree.functions])
    # A tree may lack the module or the file, and then goes by the name alone.
    keys = [name for name in IDENTITY[:3] if any(tree.functions[name]) and any(both[name][:count])]
    firsts, number_of = _distinct(both, keys)
    kept = np.union1d(np.arange(count), firsts)
    rows = np.searchsorted(kept, firsts[number_of[count:]]).astype(np.int32)
    functions = {name: values[kept] for name, values in both.items()}
    # Overloads share a name, so which of them a node of the tree stands for is not known.
    in_flat, in_tree = (
        np.bincount(numbers, minlength=len(firsts))[number_of[count:]]
        for numbers in (number_of[:count], number_of[count:])
    )
    sure = (in_flat <= 1) & (in_tree == 1)
    functions["inclusive_cost"][rows[sure]] = tree.functions["inclusive_cost"][sure]
    functions["self_cost"][count:] = 0
    stacks = tree.stacks | {"function": rows[tree.stacks["function"]]}
    return Hotspots(flat.profile, functions, flat.arcs, stacks)
