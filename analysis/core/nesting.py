"""How the events of a thread enclose one another."""

import numpy as np

from rankscope._pipeline.store.schema import NONE, Array


def parents(events: Array) -> Array:
    """Find the row of the innermost event of its thread that each event starts in, or `NONE`."""
    return _around(events, events["start_ns"])


def holders(events: Array) -> Array:
    """Find the row of the innermost event that lasts beyond each event's middle, or `NONE`.

    A range may open inside a short call and outlive it, as a step opens inside `profiler.step()`.
    """
    return _around(events, events["start_ns"] + (events["end_ns"] - events["start_ns"]) // 2)


def _around(events: Array, instants: Array) -> Array:
    order = np.lexsort((-events["end_ns"], events["start_ns"], events["thread"]))
    instant, end, thread = instants[order], events["end_ns"][order], events["thread"][order]
    parent = np.arange(len(order)) - 1
    parent[1:][thread[1:] != thread[:-1]] = NONE
    # Each event starts from its predecessor, and moves outward while that has already ended.
    moving = np.flatnonzero(parent != NONE)
    while len(moving):
        moving = moving[end[parent[moving]] <= instant[moving]]
        parent[moving] = parent[parent[moving]]
        moving = moving[parent[moving] != NONE]
    rows = np.empty_like(order)
    rows[order] = np.where(parent == NONE, NONE, order[parent])
    return rows


def self_times_ns(events: Array, parent: Array | None = None) -> Array:
    """Return each event's duration less that of the events directly inside it."""
    parent = parents(events) if parent is None else parent
    children = np.flatnonzero(parent != NONE)
    owners = parent[children]
    inside = np.minimum(events["end_ns"][children], events["end_ns"][owners])
    own: Array = events["end_ns"] - events["start_ns"]
    np.subtract.at(own, owners, inside - events["start_ns"][children])
    return own.clip(min=0)


def follow(column: Array, rows: Array) -> Array:
    """Return `column[rows]`, with `NONE` where the row is `NONE`."""
    values: Array = np.append(column, column.dtype.type(NONE))[rows]
    return values


def enclosing(parent: Array, chosen: Array, outermost: bool = False) -> Array:
    """Find the innermost (or outermost) chosen row at or around each row, or `NONE`."""
    rows = np.arange(len(parent))
    nearest = _ends_of_chains(np.where(chosen, rows, parent))
    if not outermost:
        return nearest
    above = follow(nearest, parent)
    return _ends_of_chains(np.where(chosen & (above != NONE), above, nearest))


def depths(parent: Array) -> Array:
    """Count the events around each event."""
    depth: Array = (parent != NONE).astype(np.int32)
    above = parent.copy()
    while len(moving := np.flatnonzero(above != NONE)):
        depth[moving] += depth[above[moving]]
        above[moving] = above[above[moving]]
    return depth


def _ends_of_chains(link: Array) -> Array:
    """Follow links until they point to themselves or to `NONE`, doubling the stride each time."""
    while not np.array_equal(further := follow(link, link), link):
        link = further
    return link
