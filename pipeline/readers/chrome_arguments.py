"""Decodes the arguments that rankscope keeps of each kind of Chrome event."""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

import msgspec

from rankscope._pipeline.store.schema import NONE, RUNTIME_CALLS, Kind

Fields = Mapping[str, str]
"""For each of our names, the key that profilers write."""

_ABSENT = msgspec.Raw(b"")


class ArgumentDecoder:
    """Decodes `values`, on whose types profilers disagree, and copies `details` as JSON text.

    A value that an event lacks is `missing`.
    """

    def __init__(
        self, values: Fields, details: Fields | None = None, missing: int | None = NONE
    ) -> None:
        self.values, self.details = values, details or {}
        fields: list[Any] = [(name, Any, missing) for name in self.values]
        fields += [(name, msgspec.Raw, _ABSENT) for name in self.details]
        shape = msgspec.defstruct("Arguments", fields, rename={**values, **self.details}, gc=False)
        self._decoder = msgspec.json.Decoder(list[shape])  # type: ignore[valid-type]
        self._keys = [f'"{name.removeprefix("old_")}":'.encode() for name in self.details]

    def decode(self, raws: list[msgspec.Raw]) -> tuple[list[Any], int]:
        """Return a record for each event's arguments, and how many of them had to be repaired."""
        if (records := self._attempt(b",".join(raws))) is not None:
            return records, 0
        records, repaired = [], 0
        for raw in map(bytes, raws):
            if (record := self._attempt(raw)) is None:
                record = self._attempt(raw.decode(errors="replace").encode())
                repaired += raw != b"null"
            records += record or self._decoder.decode(b"[{}]")
        return records, repaired

    def _attempt(self, objects: bytes) -> list[Any] | None:
        try:
            return self._decoder.decode(b"[%b]" % objects)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def packed_details(self, records: list[Any]) -> Iterator[bytes]:
        """Yield each record's details as one key. JSON never holds a NUL, so NULs part them."""
        return map(b"\0".join, map(attrgetter(*self.details), records))

    def detail_json(self, packed: bytes) -> str | None:
        """Return packed details as a compact JSON object, or None if there are none."""
        pairs = [key + raw for key, raw in zip(self._keys, packed.split(b"\0"), strict=True) if raw]
        compact = msgspec.json.format(b"{%b}" % b",".join(pairs), indent=-1)
        return compact.decode(errors="replace") if pairs else None


_LAUNCHED = {"correlation": "correlation"}
_ON_DEVICE = _LAUNCHED | {"device": "device"}
_NUMBERED = {"correlation": "Sequence number"}
_INPUTS = {
    "shapes": "Input Dims",
    "old_shapes": "Input dims",
    "dtypes": "Input type",
    "strides": "Input Strides",
    "values": "Concrete Inputs",
}
_LAUNCH_SHAPE = {
    "grid": "grid",
    "block": "block",
    "registers": "registers per thread",
    "shared_bytes": "shared memory",
}
_STREAMS = {
    "stream": "stream",
    "wait_on_stream": "wait_on_stream",
    "record": "wait_on_cuda_event_record_corr_id",
    "event": "wait_on_cuda_event_id",
}
_COLLECTIVE = {
    "op": "Collective name",
    "dtype": "dtype",
    "elements": "In msg nelems",
    "out_elements": "Out msg nelems",
    "group": "Process Group Name",
    "description": "Process Group Description",
    "members": "Process Group Ranks",
    "group_size": "Group size",
    "seq": "Seq",
    "source": "Src Rank",
    "destination": "Dst Rank",
}

DECODERS = {
    RUNTIME_CALLS: ArgumentDecoder(_LAUNCHED),
    (Kind.WRAPPER, Kind.BACKWARD): ArgumentDecoder(_NUMBERED),
    (Kind.OPERATOR,): ArgumentDecoder(_NUMBERED, _INPUTS),
    (Kind.KERNEL,): ArgumentDecoder(_ON_DEVICE, _LAUNCH_SHAPE),
    (Kind.SYNC_RECORD,): ArgumentDecoder(_ON_DEVICE, _STREAMS),
    (Kind.COPY, Kind.MEMSET): ArgumentDecoder(_ON_DEVICE | {"bytes": "bytes"}),
    (Kind.COMM_KERNEL,): ArgumentDecoder(_ON_DEVICE),
    (Kind.COMM_CALL, Kind.COMM_SPAN, Kind.COMM_KERNEL): ArgumentDecoder(
        {}, _INPUTS | _LAUNCH_SHAPE | _COLLECTIVE
    ),
}
"""By the kinds that they apply to. Their `values` are named after the store's columns."""

METADATA = ArgumentDecoder(
    {"name": "name", "rank": "rank", "epoch_us": "start_time_since_epoch_in_micros"}, missing=None
)
MEMORY = ArgumentDecoder(
    {
        "signed_bytes": "Bytes",
        "address": "Addr",
        "device_type": "Device Type",
        "device_id": "Device Id",
        "allocated": "Total Allocated",
        "reserved": "Total Reserved",
    },
    missing=None,
)
