"""Walks JSON of any size in bounded memory: objects key by key, and arrays item by item."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from rankscope._base.decoding import decoded
from rankscope._pipeline.readers.stream import Unreadable

MAX_VALUE_CHARACTERS = 16 << 20

_BETWEEN = re.compile(r"[\s,:\0]*")
_GOES_ON = re.compile(r"[],}]")
_DAMAGED = "JSON that is damaged before its end; copy the file again"
_DECODER = json.JSONDecoder(strict=False)


class BrokenOff(Exception):
    """The text ends before the value does."""


class JsonWalk:
    """A place in a text. Whoever gets a key or an entry must then take its value, or `skip` it."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._texts, self._text, self._at = iter(decoded(blocks, "replace")), "", 0

    def members(self) -> Iterator[str]:
        self._enter("{")
        while self._goes_on("}"):
            yield str(self.value())

    def entries(self) -> Iterator[None]:
        """Stop before each value of an array. Any other value counts as an array of itself."""
        if self._ahead() != "[":
            yield None
            return
        self._enter("[")
        while self._goes_on("]"):
            yield None

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self.entries())

    def skip(self) -> None:
        if self._ahead() == "{":
            for _ in self.members():
                self._skip_items()
        else:
            self._skip_items()

    def value(self) -> Any:
        self._ahead()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_open = error.msg.startswith("Unterminated")
                if not is_open and _GOES_ON.search(self._text, error.pos):
                    raise Unreadable(_DAMAGED) from None
                if not self._read_on():
                    raise BrokenOff from None
            except (ValueError, RecursionError):
                raise Unreadable(_DAMAGED) from None
            else:
                if end < len(self._text) or not self._read_on():  # A number may go on.
                    self._at = end
                    return value

    def finish(self) -> None:
        """Read to the end, where gzip keeps its checksum."""
        for _ in self._texts:
            pass

    def _skip_items(self) -> None:
        for _ in self.items():
            pass

    def _enter(self, bracket: str) -> None:
        if self._ahead() != bracket:
            raise Unreadable(_DAMAGED)
        self._at += 1

    def _goes_on(self, bracket: str) -> bool:
        is_over = self._ahead() == bracket
        self._at += is_over
        return not is_over

    def _ahead(self) -> str:
        while (found := _BETWEEN.match(self._text, self._at)) and found.end() == len(self._text):
            self._at = found.end()
            if not self._read_on():
                raise BrokenOff
        assert found
        self._at = found.end()
        return self._text[self._at]

    def _read_on(self) -> bool:
        if len(self._text) - self._at > MAX_VALUE_CHARACTERS:
            raise Unreadable(f"a JSON value past the limit of {MAX_VALUE_CHARACTERS >> 20} MiB")
        if (more := next(self._texts, None)) is None:
            return False
        self._text, self._at = self._text[self._at :] + more, 0
        return True
