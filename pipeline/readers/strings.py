"""Gives strings their codes, in bounded memory."""

_MOST_REMEMBERED = 1 << 17
_MOST_CHARACTERS = 32 << 20


class StringTable:
    """Numbers strings. Past a limit it forgets them, so a string may come to have two codes."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._lasting: dict[str, int] = {}
        self._new: list[str] = []
        self._count = self._characters = 0

    def code(self, string: str, *, lasting: bool = False) -> int:
        """Return a string's code. A `lasting` string always has the same, as a thread must."""
        codes = self._lasting if lasting else self._codes
        if (code := codes.get(string)) is None:
            code = codes[string] = self._count
            self._count += 1
            self._characters += len(string)
            self._new.append(string)
        return code

    @property
    def lasting(self) -> int:
        """The number of strings that are never forgotten."""
        return len(self._lasting)

    def take_new(self) -> list[str]:
        new, self._new = self._new, []
        return new

    def forget_if_full(self) -> bool:
        full = len(self._codes) > _MOST_REMEMBERED or self._characters > _MOST_CHARACTERS
        if full:
            self._codes, self._characters = {}, 0
        return full
