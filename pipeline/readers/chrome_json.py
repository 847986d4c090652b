"""Streams the events out of a Chrome-format JSON file of any size, damaged or not.

A stretch of the file between two events is decoded in one call. That it decodes proves that it was
cut between events. Where it does not, the stretch shrinks until one event is left, which is parsed
and repaired by slower means, and then grows again.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from rankscope._pipeline.readers.chrome_repair import LENIENT, as_clean_json, parse_damaged
from rankscope._pipeline.readers.stream import BLOCK_BYTES, Unreadable

MAX_EVENT_BYTES = 16 << 20
MAX_HEADER_BYTES = 64 << 20
MAX_NESTING = 500
"""Decoders give up at the interpreter's recursion limit, which is above this."""

_BATCH_EVENTS = 1 << 14
_BATCH_BYTES = 16 << 20
_SMALL_STRETCH = 1 << 12

_ARRAY_START = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb"\}\s*,\s*(?=\{)")
_SEPARATORS = re.compile(rb"[\s,]*")
_EPOCH_FRACTION = re.compile(rb'"ts"\s*:\s*"?\d{14,}\.\d*[1-9]')
# Objects inside an event's arguments look much like events, but have no phase.
_EVENT_START = re.compile(r'\{(?=\s*")(?:[^{}]|\{[^{}]{0,4096}\}){0,4096}?"ph"\s*:\s*"\w"')
_ARRAY_END = re.compile(r"(?<=\})\s*(?:\]|,\s*\Z)")
_MOST_ENDS_TRIED = 16

NO_ARGS = msgspec.Raw(b"{}")


class Event(msgspec.Struct, gc=False):
    """The fields of an event that rankscope keeps. The decoder skips all others."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = math.nan
    dur: float = math.nan
    args: msgspec.Raw = NO_ARGS
    """Left undecoded: the event's kind decides which of them are needed, and most need none."""


class ExactEvent(Event, gc=False):
    """An event in fractions of epoch microseconds, which a float resolves only to a quarter."""

    ts: Decimal = Decimal("NaN")  # type: ignore[assignment]


class EventArray:
    """The events of a file, in lists, to be iterated once. Then the counts are complete."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = iter(blocks)
        self._buffer, self._at = b"", 0
        self._outside = ""
        self.is_bare = False
        self.is_closed = False
        self.ends_inside_event = False
        self.repaired = 0
        self.unreadable = 0
        self._find_start()
        self._fill(BLOCK_BYTES)
        exact = _EPOCH_FRACTION.search(self._buffer, self._at, self._at + (1 << 16))
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
            list[ExactEvent] if exact else list[Event], strict=False
        )

    def __iter__(self) -> Iterator[list[Event]]:
        batch: list[Event] = []
        size = 0
        try:
            for events, stretch in self._stretches():
                batch += events
                size += stretch
                if len(batch) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        except RecursionError:
            raise Unreadable(f"nested deeper than the limit of {MAX_NESTING} levels") from None
        yield batch

    def header(self, key: str) -> Any:
        """Return a value from outside the events. It is parsed alone, as others may be broken."""
        for found in re.finditer(rf'"{key}"\s*:\s*', self._outside):
            try:
                return LENIENT.raw_decode(self._outside, found.end())[0]
            except (ValueError, RecursionError):
                continue
        return None

    def header_number(self, parent: str, key: str) -> str | None:
        """Return a number in an object of the header, even if the rest of that object is broken."""
        found = re.search(
            rf'"{parent}"\s*:\s*\{{[^{{}}]*?"{key}"\s*:\s*(\d+)\s*[,}}]', self._outside
        )
        return found and found[1]

    def _fill(self, size: int) -> bool:
        """Read until `size` bytes lie ahead in the buffer. Return False if the file ends sooner."""
        have = len(self._buffer) - self._at
        if have < size:
            pieces: list[bytes | memoryview] = [memoryview(self._buffer)[self._at :]]
            while have < size and (block := next(self._blocks, None)) is not None:
                pieces.append(block)
                have += len(block)
            self._buffer, self._at = b"".join(pieces), 0
        return have >= size

    def _find_start(self) -> None:
        size = BLOCK_BYTES
        while True:
            more = self._fill(size)
            if found := _ARRAY_START.search(self._buffer):
                break
            if not more:
                raise Unreadable('JSON without "traceEvents": not a trace, or cut off before them')
            if size >= MAX_HEADER_BYTES:
                raise Unreadable(f'no "traceEvents" within the limit of {size >> 20} MiB')
            size *= 4
        self.is_bare = b"traceEvents" not in found[0]
        self._outside = self._buffer[: found.start()].decode(errors="replace")
        self._at = found.end()

    def _stretches(self) -> Iterator[tuple[list[Event], int]]:
        size = BLOCK_BYTES
        while True:
            self._fill(size)
            cut = self._last_cut(size)
            events = self._decode(self._buffer, self._at, cut.start() + 1) if cut else None
            if cut and events is not None:
                yield events, cut.end() - self._at
                self._at = cut.end()
                size = min(2 * size, BLOCK_BYTES)
            elif size > _SMALL_STRETCH:
                size //= 4
            elif self._at_event():
                yield self._one_event()
            else:
                return

    def _last_cut(self, size: int) -> re.Match[bytes] | None:
        end = min(self._at + size, len(self._buffer))
        for start in (max(self._at, end - _SMALL_STRETCH), self._at):
            if cuts := list(_BETWEEN_EVENTS.finditer(self._buffer, start, end)):
                return cuts[-1]
        return None

    def _decode(self, text: bytes, start: int = 0, end: int | None = None) -> list[Event] | None:
        try:
            events: list[Event] = self._decoder.decode(
                b"".join((b"[", memoryview(text)[start:end], b"]"))
            )
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        return events

    def _at_event(self) -> bool:
        """Skip the separators. Return False at the end of the array or of the file."""
        skipped = 0
        while self._fill(1):
            found = _SEPARATORS.match(self._buffer, self._at)
            assert found
            skipped += found.end() - self._at
            _check_event_size(skipped)
            self._at = found.end()
            if self._at == len(self._buffer):
                continue
            if self._buffer[self._at] != ord("]"):
                return True
            self._fill(_SMALL_STRETCH)
            if _EVENT_START.search(self._ahead(_SMALL_STRETCH)):
                return True  # The bracket is damage, since events follow it.
            self.is_closed = True
            self._fill(MAX_HEADER_BYTES)
            self._outside += self._ahead(MAX_HEADER_BYTES)
            break
        return False

    def _ahead(self, size: int) -> str:
        return self._buffer[self._at : self._at + size].decode(errors="surrogateescape")

    def _one_event(self) -> tuple[list[Event], int]:
        size = _SMALL_STRETCH
        while True:
            more = self._fill(size + 1)
            text = self._ahead(size)
            if found := _first_event(text, more):
                break
            if size >= BLOCK_BYTES and _is_garbage(text):
                found = None, len(text) - _SMALL_STRETCH
                break
            _check_event_size(size + 1)
            size = min(8 * size, MAX_EVENT_BYTES)
        event, end = found
        raw = text[:end].encode(errors="surrogateescape")
        self._at += len(raw)
        if isinstance(event, dict):
            if intact := self._decode(raw):
                return intact, len(raw)
            if mended := self._decode(as_clean_json(event)):
                self.repaired += 1
                return mended, len(raw)
        if end == len(text) and not more:
            self.ends_inside_event = True
            self._outside += text
        else:
            self.unreadable += 1
        return [], len(raw)


def _first_event(text: str, more: bool) -> tuple[object, int] | None:
    """Return the value that starts `text` and its end, or None if more text is needed.

    The value is None if it is beyond repair.
    """
    with suppress(ValueError):
        if text.startswith("{"):
            return LENIENT.raw_decode(text)
    if following := _EVENT_START.search(text, 1):
        return parse_damaged(text[: following.start()].rstrip(", \t\r\n")), following.start()
    if more:
        return None
    # This is the last event. Only what follows it shows that it was written to its end.
    for end in islice(_ARRAY_END.finditer(text), _MOST_ENDS_TRIED):
        if event := parse_damaged(text[: end.start()]):
            return event, end.start()
    return None, len(text)


def _is_garbage(text: str) -> bool:
    """Tell garbage from the start of one huge event. A killed writer may leave a run of NULs."""
    try:
        LENIENT.raw_decode(text)
    except ValueError as error:
        goes_on = "Unterminated" in str(error) or getattr(error, "pos", 0) > len(text) - 64
        return "\0" in text or not goes_on
    return True


def _check_event_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise Unreadable(f"an event is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB")
