"""Read the few types of Python 3's marshal format that a pstats file holds.

`marshal` itself believes the sizes that a file states, and builds code objects. Here nothing is
allocated ahead of the bytes that fill it. The codes are those of CPython's Python/marshal.c.
"""

import struct
from collections.abc import Iterator

from rankscope._pipeline.readers.stream import Unreadable

_REMEMBERED = 0x80
_DEEPEST = 5
_LONGEST_TUPLE = 5
_LONGEST_TEXT = 4096
_MOST_DIGITS = 4
_CONSTANTS = {"N": None, "T": True, "F": False}
_NUMBERS = {"i": struct.Struct("<i"), "g": struct.Struct("<d")}


class Damaged(Exception):
    """The data ends early, or is not what a pstats file holds."""


class Pairs(list[tuple[object, object]]):
    """A dictionary, left unhashed: references can make a small key take for ever to hash."""


class Unmarshaller:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0
        self._remembered: list[object] = []

    def pairs(self) -> Iterator[tuple[object, object]]:
        """Yield the keys and values of the dictionary that the data holds."""
        if self._take(1)[0] & _REMEMBERED:
            self._remembered.append(None)
        return self._pairs(1)

    def _pairs(self, depth: int) -> Iterator[tuple[object, object]]:
        while self._data[self._at : self._at + 1] != b"0":
            key = self._value(depth)
            if not isinstance(key, tuple):
                raise Damaged
            yield key, self._value(depth)
        self._at += 1

    def _take(self, count: int) -> bytes:
        start, self._at = self._at, self._at + count
        if count < 0 or self._at > len(self._data):
            raise Damaged
        return self._data[start : self._at]

    def _size(self, width: int, most: int) -> int:
        if (size := int.from_bytes(self._take(width), "little")) > most:
            raise Damaged
        return size

    def _value(self, depth: int) -> object:
        if depth > _DEEPEST:
            raise Damaged
        code, place = self._take(1)[0], len(self._remembered)
        if code & _REMEMBERED:
            self._remembered.append(None)
        value = self._of_type(chr(code & ~_REMEMBERED), depth + 1)
        if code & _REMEMBERED:
            self._remembered[place] = value
        return value

    def _of_type(self, code: str, depth: int) -> object:
        if number := _NUMBERS.get(code):
            return number.unpack(self._take(number.size))[0]
        if code == "r":
            return self._remembered[self._size(4, len(self._remembered) - 1)]
        if code in "()":
            size = self._size(4 if code == "(" else 1, _LONGEST_TUPLE)
            return tuple([self._value(depth) for _ in range(size)])
        if code in "tuaAzZ":
            size = self._size(1 if code in "zZ" else 4, _LONGEST_TEXT)
            return self._take(size).decode(errors="replace")
        if code == "{":
            return Pairs(self._pairs(depth))
        if code == "l":
            digits = (self._size(2, 0x7FFF) for _ in range(self._size(4, _MOST_DIGITS)))
            return sum(digit << 15 * at for at, digit in enumerate(digits))
        if code in _CONSTANTS:
            return _CONSTANTS[code]
        if code == "c":
            raise Unreadable(
                "a pstats file with compiled code in it, which is never loaded. "
                "`python -m profile` writes those; use `python -m cProfile`"
            )
        raise Damaged
