"""Turns the events of one process into the store's columns."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from rankscope._pipeline.readers.strings import StringTable
from rankscope._pipeline.store.handover import Batch
from rankscope._pipeline.store.schema import DEVICE_WORK, EVENT_COLUMNS, NONE, Kind

_ROWS_AT_ONCE = 1 << 15
_LATEST_NS = 4 * 10**18
_BEFORE_SESSION_NS = 3600 * 10**9
_REAL_TIME_NS = 10**7
"""Zero is no real time for device work if all else starts this late."""


class Meaning(NamedTuple):
    """The kind, name, thread, device and detail that many events have in common."""

    kind: Kind
    name: str
    thread: str
    device: int = NONE
    detail: str | None = None


Row = tuple[int, int, int, int, Meaning]
"""Start, end, correlation and bytes, then the rest."""


def as_detail(**facts: object) -> str | None:
    known = {key: value for key, value in facts.items() if value not in (None, NONE)}
    return msgspec.json.encode(known).decode() if known else None


class Batches:
    def __init__(self, first_ns: int) -> None:
        self._strings = StringTable()
        self._zero_is_real = first_ns < _REAL_TIME_NS
        self.kinds: set[int] = set()
        self.bad_times = 0

    def of(self, rows: Iterable[Row]) -> Iterator[Batch]:
        rows = iter(rows)
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            self._strings.forget_if_full()
            yield self._batch(some)

    def _batch(self, rows: list[Row]) -> Batch:
        *numbers, meanings = zip(*rows, strict=True)
        start, end, correlation, size = (np.fromiter(own, np.int64, len(rows)) for own in numbers)
        places: dict[Meaning, int] = {}
        place = [places.setdefault(meaning, len(places)) for meaning in meanings]
        kind, name, thread, device, detail = np.array(list(map(self._codes, places)))[place].T
        sound = (start > -_BEFORE_SESSION_NS) & (start <= end) & (end < _LATEST_NS)
        sound &= (start != 0) | self._zero_is_real | ~np.isin(kind, DEVICE_WORK)
        self.bad_times += len(rows) - int(sound.sum())
        self.kinds.update(np.unique(kind[sound]).tolist())
        columns = {
            **{"start_ns": start, "duration_ns": end - start, "kind": kind, "name": name},
            **{"thread": thread, "device": device, "correlation": correlation},
            **{"bytes": size.clip(min=NONE), "detail": detail},
        }
        return Batch(
            {key: columns[key][sound].astype(dtype) for key, dtype in EVENT_COLUMNS.items()},
            self._strings.take_new(),
        )

    def _codes(self, meaning: Meaning) -> tuple[int, ...]:
        code = self._strings.code
        detail = NONE if meaning.detail is None else code(meaning.detail)
        thread = code(meaning.thread, lasting=True)
        return meaning.kind, code(meaning.name), thread, meaning.device, detail
