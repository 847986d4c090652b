"""When a program is blocked by a send or a receive of gloo's.

Such a span lies on the program's own thread. It begins with the request, and ends when the program
has waited for it, however long ago the data arrived. Only its last stretch is communication.
"""

import re

import numpy as np

from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.schema import NONE, Array, Kind

_MESSAGE = re.compile("^gloo:(send|recv)")
_OF_THE_PROGRAM = (
    *(Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD, Kind.MODULE),
    *(Kind.ANNOTATION, Kind.INPUT, Kind.OPTIMIZER, Kind.COMM_SPAN),
)
_ROUNDING_NS = 2_000


def blocked_since_ns(events: Events, spans: Array) -> Array:
    """Return when the wait for each span began, or `NONE` if it is no message of gloo's.

    `spans` have the `name` and `thread` that `events` gave them.
    """
    since_ns = np.full(len(spans), NONE)
    is_message = events.match(spans["name"], _MESSAGE)
    if not is_message.any():
        return since_ns
    first_ns, last_ns = spans["start_ns"].min(), spans["end_ns"].max()
    host = events.load(_OF_THE_PROGRAM, "thread", since_ns=first_ns, before_ns=last_ns)
    for thread in np.unique(spans["thread"][is_message]):
        own, rows = host[host["thread"] == thread], is_message & (spans["thread"] == thread)
        edges = np.unique(np.append(first_ns, own["end_ns"]))
        before = np.searchsorted(edges, spans["end_ns"][rows] - _ROUNDING_NS) - 1
        since_ns[rows] = np.maximum(edges[before.clip(min=0)], spans["start_ns"][rows])
    return since_ns


def blocking_spans(events: Events) -> Array:
    """Load the collectives that run on the host, with each message cut down to its wait."""
    spans = events.load([Kind.COMM_SPAN], "name", "thread")
    spans["start_ns"] = np.maximum(spans["start_ns"], blocked_since_ns(events, spans))
    return spans
