"""How the events of a thread enclose one another."""

import numpy as np

from rankscope.pipeline.store.schema import NONE, Array


def parents(events: Array) -> Array:
    """For each event, the row of the innermost one of its thread that it starts in, or `NONE`."""
    order = np.lexsort((-events["end_ns"], events["start_ns"], events["thread"]))
    start, end, thread = (events[column][order] for column in ("start_ns", "end_ns", "thread"))
    parent = np.arange(len(order)) - 1
    parent[1:][thread[1:] != thread[:-1]] = NONE
    # Each event starts from its predecessor, and moves outward while that has already ended.
    moving = np.flatnonzero(parent != NONE)
    while len(moving):
        moving = moving[end[parent[moving]] <= start[moving]]
        parent[moving] = parent[parent[moving]]
        moving = moving[parent[moving] != NONE]
    rows = np.empty_like(order)
    rows[order] = np.where(parent == NONE, NONE, order[parent])
    return rows


def self_times_ns(events: Array) -> Array:
    """Each event's duration less that of the events directly inside it."""
    parent = parents(events)
    children = np.flatnonzero(parent != NONE)
    owners = parent[children]
    inside = np.minimum(events["end_ns"][children], events["end_ns"][owners])
    own: Array = events["end_ns"] - events["start_ns"]
    np.subtract.at(own, owners, inside - events["start_ns"][children])
    return own.clip(min=0)
