"""Read the summary that Princeton's Jobstats leaves in a job's AdminComment.

It is `JS1:` and then JSON, compressed with gzip and encoded in base64, or else `Short` or `None`.
"""

import base64
import re
import zlib
from math import nan

import msgspec

_SUMMARY = re.compile(r"JS1:(H4sI[\w+/]+=*)")
_MOST_BYTES = 16 << 20


class _Node(msgspec.Struct):
    total_time: float = nan
    """CPU seconds, from the job's cgroup."""
    gpu_utilization: dict[str, float] = {}
    """Each GPU's duty cycle in per cent, as the mean of its samples over the job."""


class _Summary(msgspec.Struct):
    nodes: dict[str, _Node]


def measured(comment: str) -> tuple[float, float]:
    """Return the mean utilisation of a job's GPUs from 0 to 1, and its CPU seconds, or NaN."""
    if not (found := _SUMMARY.search(comment)):
        return nan, nan
    try:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        text = inflater.decompress(base64.b64decode(found[1]), _MOST_BYTES)
        nodes = msgspec.json.decode(text, type=_Summary).nodes.values()
    except (ValueError, zlib.error, msgspec.MsgspecError):
        return nan, nan
    each = [percent / 100 for node in nodes for percent in node.gpu_utilization.values()]
    is_sound = each and all(0 <= share <= 1 for share in each)
    return sum(each) / len(each) if is_sound else nan, sum(node.total_time for node in nodes) or nan
