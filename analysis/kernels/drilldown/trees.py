"""A tree of costs: one row for each path, after the row of its parent."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rankscope._analysis.core.groups import grouped
from rankscope._analysis.core.nesting import depths, follow
from rankscope._base.wording import counted
from rankscope._pipeline.store.schema import NONE, Array

Tree = pd.DataFrame
"""A table of `parent` (a row or `NONE`), `level`, `name`, `calls` and each of `COSTS`."""

COSTS = {
    "host_self_us": "host_us",
    "device_self_us": "device_us",
    "os_self_us": "os_us",
    "backward_host_self_us": "backward_host_us",
    "backward_device_self_us": "backward_device_us",
}
"""Each cost of a row without its children, and the name of the total that `mean` adds."""

MOST_LEVELS = 100
ROOT, REST = "root", "rest"


def by_depth(parent: Array) -> list[Array]:
    """List the rows at each depth, from the roots down."""
    depth = depths(parent)
    order = np.argsort(depth, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(depth[order])) + 1)


def totals(parent: Array, own: Array) -> Array:
    total = np.array(own, float)
    for rows in reversed(by_depth(parent)[1:]):
        np.add.at(total, parent[rows], total[rows])
    return total


def paths(parent: Array, label: Array) -> tuple[Array, Array]:
    """Return each row's path, numbered after its parent's, and the first row of each path."""
    # Rows with the same labels from the root down share a path.
    path, firsts, count = np.full(len(parent), NONE), [], 0
    labels = int(label.max(initial=0)) + 1
    for rows in by_depth(parent):
        above = np.where(parent[rows] == NONE, NONE, path[parent[rows]])
        _, first, number = np.unique(
            (above + 1) * labels + label[rows], return_index=True, return_inverse=True
        )
        path[rows], count = count + number, count + len(first)
        firsts.append(rows[first])
    return path, np.concatenate(firsts)


def path_numbers(tree: Tree) -> tuple[Array, Array]:
    label = tree.groupby(["level", "name"], sort=False).ngroup().to_numpy()
    return paths(tree["parent"].to_numpy(), label)


def stacked(trees: list[Tree]) -> Tree:
    offsets = np.cumsum([0, *map(len, trees)])
    moved = [
        tree.assign(parent=tree["parent"].where(tree["parent"] == NONE, tree["parent"] + offset))
        for tree, offset in zip(trees, offsets, strict=False)
    ]
    return pd.concat(moved, ignore_index=True)


def mean(of_ranks: Mapping[int, Tree]) -> Tree:
    """Average the ranks' trees, adding totals and the rank with most host time on each path."""
    both = stacked([tree.assign(rank=rank) for rank, tree in of_ranks.items()])
    path, first = path_numbers(both)
    tree = both.loc[first, ["level", "name"]].reset_index(drop=True)
    tree["parent"] = parent = follow(path, both["parent"].to_numpy()[first])
    for column in ("calls", *COSTS):
        tree[column] = np.bincount(path, both[column]) / len(of_ranks)
    for own, total in COSTS.items():
        tree[total] = totals(parent, tree[own].to_numpy())
    host_us = pd.Series(totals(both["parent"].to_numpy(), both["host_self_us"].to_numpy()))
    slowest = host_us.groupby(path).idxmax().to_numpy()
    tree["max_host_us"] = host_us.to_numpy()[slowest]
    tree["max_rank"] = both["rank"].to_numpy()[slowest]
    activity = tree[["calls", "host_self_us", "device_self_us"]].sum(axis=1).to_numpy()
    occurs = totals(parent, activity) > 0
    return tree.assign(parent=follow(np.cumsum(occurs) - 1, parent))[occurs].reset_index(drop=True)


def pruned(tree: Tree, most: int) -> Tree:
    """Keep the costliest paths, with one row under each parent for the rest, so totals hold."""
    parent = tree["parent"].to_numpy()
    weight = np.maximum(_weights(tree), _weights_of_names(tree))
    kept = np.zeros(len(tree), bool)
    # A parent weighs no less than its child and comes before it, so it is kept if the child is.
    kept[np.argsort(-weight, kind="stable")[:most]] = True
    kept |= parent == NONE
    dropped = tree[~kept & kept[parent]].groupby("parent")
    rest = dropped[list(COSTS.values())].sum()
    rest = rest.assign(
        **{own: rest[total] for own, total in COSTS.items()},
        level=REST,
        name=[counted(count, "smaller entry", "smaller entries") for count in dropped.size()],
    )
    small = pd.concat([tree[kept], rest.reset_index()] if len(rest) else [tree[kept]])
    small["parent"] = follow(np.cumsum(kept) - 1, small["parent"].to_numpy())
    return _in_reading_order(small.reset_index(drop=True))


def _weights(tree: Tree) -> Array:
    """Weigh each path by its larger share: of the first root's host time, or of device time."""
    host = tree["host_us"] / (tree["host_us"].iloc[0] or 1)
    device = tree["device_us"] / (tree["device_self_us"].sum() or 1)
    return np.maximum(host.to_numpy(), device.to_numpy())


def _weights_of_names(tree: Tree) -> Array:
    """Give one path to each name the weight of all of them, so that a scattered kernel is kept."""
    parent, weight = tree["parent"].to_numpy(), np.zeros(len(tree))
    for own, whole in (
        (tree["host_self_us"], tree["host_us"].iloc[0]),
        (tree["device_self_us"], tree["device_self_us"].sum()),
    ):
        by_name = own.groupby(tree["name"], sort=False)
        np.maximum.at(weight, by_name.idxmax().to_numpy(), by_name.sum().to_numpy() / (whole or 1))
    for rows in reversed(by_depth(parent)[1:]):
        np.maximum.at(weight, parent[rows], weight[rows])
    return weight


def _in_reading_order(tree: Tree) -> Tree:
    """Sort the rows depth first, the costliest child first. Roots keep their order."""
    parent = tree["parent"].to_numpy()
    key = np.where(tree["level"] == REST, 1, np.where(parent == NONE, 0, -_weights(tree)))
    children = grouped(np.argsort(key, kind="stable")[::-1].tolist(), lambda row: int(parent[row]))
    order, waiting = [], children[NONE]
    while waiting:
        order.append(waiting.pop())
        waiting += children.get(order[-1], [])
    ordered = tree.iloc[order].reset_index(drop=True)
    ordered["parent"] = follow(np.argsort(order), parent[order])
    return ordered.assign(depth=depths(ordered["parent"].to_numpy()))
