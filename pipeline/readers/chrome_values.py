"""The values of decoded events as columns, whatever types their profiler gave them."""

import struct
from typing import Any

import numpy as np

from rankscope._pipeline.readers.strings import StringTable
from rankscope._pipeline.store.schema import NONE, Array, Columns, Kind


def floats(values: list[float]) -> Array:
    # `struct` converts a list several times as fast as NumPy does.
    return np.frombuffer(struct.pack(f"{len(values)}d", *values), np.float64)


def integers(values: list[Any]) -> Array:
    try:
        return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)
    except struct.error:
        return np.fromiter(map(integer, values), np.int64, len(values))


def integer(value: Any) -> int:
    try:
        return number if abs(number := int(value)) < 2**63 else NONE
    except (TypeError, ValueError, OverflowError):
        return NONE


def nanoseconds(microseconds: Array) -> Array:
    """Convert times to whole nanoseconds. The fraction goes alone, or it would be rounded."""
    whole = np.floor(microseconds)
    result: Array = whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(
        np.int64
    )
    return result


def memory_columns(args: list[Any], start_ns: Array, strings: StringTable) -> Columns:
    """Return the columns of allocations and releases.

    The allocator's totals follow from the sizes, so a batch keeps only the first and the highest.
    """
    change = integers([a.signed_bytes or 0 for a in args])
    on_host = integers([a.device_type for a in args]) <= 0
    device = np.where(on_host, NONE, integers([a.device_id for a in args]).clip(min=0))
    allocated = integers([a.allocated for a in args])
    reserved = integers([a.reserved for a in args])
    detail = np.full(len(args), NONE)
    for number in np.unique(device[allocated >= 0]):
        own = np.flatnonzero((device == number) & (allocated >= 0))
        for row in own[[start_ns[own].argmin(), allocated[own].argmax(), reserved[own].argmax()]]:
            totals = f'{{"allocated":{allocated[row]},"reserved":{reserved[row]}}}'
            detail[row] = strings.code(totals)
    return {
        "kind": np.where(change < 0, Kind.RELEASE, Kind.ALLOCATION),
        "bytes": np.abs(change),
        "device": device,
        "correlation": integers([a.address for a in args]),
        "detail": detail,
    }
