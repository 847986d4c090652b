"""The fields of a Chrome trace event that rankscope keeps. The decoder skips all others."""

import math
from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct, field

_ABSENT = Raw(b"")


class Args(Struct, gc=False):
    """Profilers disagree on these values' types. `Raw` ones are copied without being decoded."""

    correlation: Any = None
    device: Any = None
    bytes: Any = None
    name: Any = None
    sequence: Any = field(name="Sequence number", default=-1)
    epoch_us: Any = field(name="start_time_since_epoch_in_micros", default=None)

    shapes: Raw = field(name="Input Dims", default=_ABSENT)
    old_shapes: Raw = field(name="Input dims", default=_ABSENT)
    dtypes: Raw = field(name="Input type", default=_ABSENT)
    strides: Raw = field(name="Input Strides", default=_ABSENT)
    values: Raw = field(name="Concrete Inputs", default=_ABSENT)

    grid: Raw = _ABSENT
    block: Raw = _ABSENT
    registers: Raw = field(name="registers per thread", default=_ABSENT)
    shared_bytes: Raw = field(name="shared memory", default=_ABSENT)

    stream: Raw = _ABSENT
    wait_on_stream: Raw = _ABSENT
    record: Raw = field(name="wait_on_cuda_event_record_corr_id", default=_ABSENT)
    event: Raw = field(name="wait_on_cuda_event_id", default=_ABSENT)

    signed_bytes: Any = field(name="Bytes", default=0)
    address: Any = field(name="Addr", default=-1)
    device_type: Any = field(name="Device Type", default=0)
    device_id: Any = field(name="Device Id", default=-1)
    allocated: Any = field(name="Total Allocated", default=-1)
    reserved: Any = field(name="Total Reserved", default=-1)

    op: Raw = field(name="Collective name", default=_ABSENT)
    dtype: Raw = _ABSENT
    elements: Raw = field(name="In msg nelems", default=_ABSENT)
    out_elements: Raw = field(name="Out msg nelems", default=_ABSENT)
    group: Raw = field(name="Process Group Name", default=_ABSENT)
    members: Raw = field(name="Process Group Ranks", default=_ABSENT)
    group_size: Raw = field(name="Group size", default=_ABSENT)
    seq: Raw = field(name="Seq", default=_ABSENT)
    source: Raw = field(name="Src Rank", default=_ABSENT)
    destination: Raw = field(name="Dst Rank", default=_ABSENT)


NO_ARGS = Args()

OPERATOR_DETAIL = ("shapes", "old_shapes", "dtypes", "strides", "values")
KERNEL_DETAIL = ("grid", "block", "registers", "shared_bytes")
STREAM_DETAIL = ("stream", "wait_on_stream", "record", "event")
COLLECTIVE_DETAIL = (
    *OPERATOR_DETAIL,
    *KERNEL_DETAIL,
    *("op", "dtype", "elements", "out_elements", "group", "members", "group_size", "seq"),
    *("source", "destination"),
)


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = math.nan
    dur: float = math.nan
    args: Args | None = None


class ExactEvent(Event, gc=False):
    """For fractions of epoch microseconds, which a float resolves only to a quarter."""

    ts: Decimal = Decimal("NaN")  # type: ignore[assignment]
