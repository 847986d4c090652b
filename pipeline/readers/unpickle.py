"""Read a pickle as plain data: numbers, strings, lists, tuples and dictionaries.

`pickle` itself calls whatever a file names. Even with that refused, it allocates what a damaged
index asks for, and hashes keys of any depth. The codes are those of the module `pickletools`.
"""

import struct
from typing import Any

from rankscope._pipeline.readers.stream import Unreadable

_MOST_OPERATIONS = 8_000_000
_NUMBERS = {
    ord(code): struct.Struct(form)
    for code, form in {"K": "<B", "M": "<H", "J": "<i", "G": ">d"}.items()
}
# The width of the length or the index that follows each code.
_TEXTS = {ord("X"): 4, 0x8C: 1}
_GETS = {ord("h"): 1, ord("j"): 4}
_PUTS = {ord("q"): 1, ord("r"): 4}
_SKIPPED = {0x80: 1, 0x95: 8}
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): ()}
_TUPLES = {0x85: 1, 0x86: 2, 0x87: 3}
_OF_CLASSES = b"ciobRPQ\x81\x82\x83\x84\x92\x93"
_MARK, _LIST, _DICT, _TUPLE, _APPEND, _APPENDS, _ITEM, _ITEMS, _STOP = b"(]}taesu."
_LONG, _REMEMBER = 0x8A, 0x94


def unpickled(data: bytes) -> Any:
    try:
        return _load(data)
    except (AttributeError, LookupError, TypeError, ValueError, struct.error):
        raise Unreadable("a pickle that is cut off or damaged") from None


def _load(data: bytes) -> Any:
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[int, Any] = {}
    at = 0
    for _ in range(_MOST_OPERATIONS):
        code, at = data[at], at + 1
        if width := _GETS.get(code):
            stack.append(memo[int.from_bytes(data[at : (at := at + width)], "little")])
        elif number := _NUMBERS.get(code):
            stack += number.unpack_from(data, at)
            at += number.size
        elif code == _MARK:
            below.append(stack)
            stack = []
        elif code in (_LIST, _DICT):
            stack.append([] if code == _LIST else {})
        elif code in (_APPENDS, _ITEMS, _TUPLE):
            items, stack = stack, below.pop()
            if code == _TUPLE:
                stack.append(tuple(items))
            else:
                _fill(stack[-1], items, code == _ITEMS)
        elif width := _PUTS.get(code):
            memo[int.from_bytes(data[at : (at := at + width)], "little")] = stack[-1]
        elif width := _TEXTS.get(code):
            size = int.from_bytes(data[at : (at := at + width)], "little")
            stack.append(data[at : (at := at + size)].decode(errors="replace"))
        elif code in _CONSTANTS:
            stack.append(_CONSTANTS[code])
        elif code == _LONG:
            digits = data[at + 1 : (at := at + 1 + data[at])]
            stack.append(int.from_bytes(digits, "little", signed=True))
        elif count := _TUPLES.get(code):
            stack[-count:] = [tuple(stack[-count:])]
        elif code in (_APPEND, _ITEM):
            items = [stack.pop() for _ in range(1 if code == _APPEND else 2)]
            _fill(stack[-1], items[::-1], code == _ITEM)
        elif code == _REMEMBER:
            memo[len(memo)] = stack[-1]
        elif code in _SKIPPED:
            at += _SKIPPED[code]
        elif code == _STOP:
            return stack[-1]
        elif code in _OF_CLASSES:
            raise Unreadable("a pickle that names a class or a function, which is never loaded")
        else:
            raise ValueError(code)
    raise Unreadable(f"a pickle with more than the limit of {_MOST_OPERATIONS:,} values")


def _fill(target: Any, items: list[Any], are_pairs: bool) -> None:
    if not are_pairs:
        target.extend(items)
    elif all(type(key) is str for key in items[::2]):
        target.update(zip(items[::2], items[1::2], strict=True))
    else:
        raise TypeError("a key that is no string")
