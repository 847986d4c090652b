"""The wire format of protocol buffers: https://protobuf.dev/programming-guides/encoding/"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Malformed(ValueError):
    pass


def fields(data: bytes, *, may_be_cut: bool = False) -> Iterator[tuple[int, int | bytes]]:
    """Yield the numbers and values of a message's integers, strings and messages."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        number, wire = key >> 3, key & 7
        if not number or wire not in (_VARINT, _LENGTH, *_FIXED_BYTES):
            raise Malformed
        value, at = (_FIXED_BYTES[wire], at) if wire in _FIXED_BYTES else _varint(data, at)
        if wire == _VARINT:
            yield number, value
            continue
        if at + value > len(data) and not may_be_cut:
            raise Malformed
        if wire == _LENGTH:
            yield number, data[at : at + value]
        at += value


def message(data: bytes, kinds: dict[int, type]) -> dict[int, list[Any]]:
    """Return the values of each of the fields in `kinds`, which are `int` or `bytes`."""
    found = defaultdict(list)
    for number, value in fields(data):
        if number in kinds:
            if not isinstance(value, kinds[number]):
                raise Malformed
            found[number].append(value)
    return found


def first_at(head: bytes, *path: int) -> int | bytes | None:
    """Follow the first field of each number into the start of a file. None if there is none."""
    value: int | bytes | None = head
    for wanted in path:
        if not isinstance(value, bytes):
            return None
        try:
            value = next((v for n, v in fields(value, may_be_cut=True) if n == wanted), None)
        except Malformed:
            return None
    return value


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, start + place + 1
    raise Malformed
