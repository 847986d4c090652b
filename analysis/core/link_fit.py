"""Latency and bandwidth from timed messages: time = latency + bytes / bandwidth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._pipeline.store.schema import Array

_SEPARABLE = 4.0
"""Latency shows only between sizes this many times apart."""
_TINY_BYTES = 1024
"""A message of up to this size is one packet, and all latency."""
_VISIBLE = 0.2
"""A term is reported if it makes up this much of the time of some size."""


@dataclass(frozen=True)
class LinkFit:
    latency_us: float | None
    """The latency, unless the sizes were too alike or too large to show it."""
    bandwidth_gb_s: float | None
    """The bandwidth, unless all sizes were too small. Without a latency, the rate reached."""
    error_share: float | None
    """The median miss of the fit, over the sizes."""


def fit_link(messages: Array, link_bytes: Array, times_us: Array) -> LinkFit:
    """Fit a link to samples, each of some messages under way together and their time."""
    samples = pd.DataFrame({"messages": messages, "bytes": link_bytes, "time": times_us})
    typical = samples.groupby(["messages", "bytes"], as_index=False)[["time"]].median()
    each = typical["bytes"] / typical["messages"]
    rows = typical.loc[each.sort_values().index].to_numpy(float)
    if each.max() <= _TINY_BYTES:
        return LinkFit(float(rows[:, 2].sum() / rows[:, 0].sum()), None, None)
    if each.max() < _SEPARABLE * each.min():
        return LinkFit(None, float(rows[:, 1].sum() / rows[:, 2].sum() / 1000), None)
    # The line goes through the smallest and the largest third of the sizes (Bartlett, 1949).
    # Libraries change their protocol in between, which would tilt a least-squares line.
    third = max(1, len(rows) // 3)
    ends = np.array([rows[:third].sum(axis=0), rows[-third:].sum(axis=0)])
    latency_us, us_per_byte = _line_through(ends)
    shares = (ends[:, :2] * (latency_us, us_per_byte) / ends[:, 2:]).max(axis=0)
    miss = np.median(np.abs(rows[:, :2] @ (latency_us, us_per_byte) / rows[:, 2] - 1))
    return LinkFit(
        float(latency_us) if shares[0] >= _VISIBLE else None,
        float(1 / us_per_byte / 1000) if shares[1] >= _VISIBLE else None,
        float(miss) if len(rows) > 2 else None,
    )


def _line_through(ends: Array) -> tuple[float, float]:
    """Solve for microseconds a message and a byte, from the small and the large messages."""
    messages, link_bytes, times_us = ends.T
    latency_us, us_per_byte = np.linalg.solve(ends[:, :2], times_us)
    if latency_us < 0:  # Small messages fit a cache, or the burst that a rate limit allows.
        return 0, times_us[-1] / link_bytes[-1]
    if us_per_byte < 0:
        return times_us.sum() / messages.sum(), 0
    return latency_us, us_per_byte
