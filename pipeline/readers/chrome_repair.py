"""Mends a single event that is not valid JSON, or has fields of the wrong type."""

import json
import math
import re
from typing import Any

LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
"""Takes control characters in strings, and NaN and Infinity as null."""

# Profilers write a name between quotes without escaping it. So a text value ends only at a quote
# that the next key, or the end of the object, follows.
_TEXT_VALUE = re.compile(
    r'(?<=[{,])(\s*"[\w %.()/-]{1,64}"\s*:\s*)"(.*?)"'
    r'(?=\s*(?:,\s*"[\w %.()/-]{1,64}"\s*:|\}\s*(?:\}\s*)?(?:,\s*"[\w %.()/-]{1,64}"\s*:|$)))',
    re.DOTALL,
)
# In a name, which may quote a dictionary, only a key of the event itself ends the text.
_NAME = re.compile(
    r'(?<=[{,])(\s*"name"\s*:\s*)"(.*?)"(?=\s*,\s*"(?:ph|cat|pid|tid|ts|dur|args|id)"\s*:)',
    re.DOTALL,
)
_TEXT_ITEM = re.compile(r'(?<=[\[,])(\s*)"((?:(?!"\s*:).)*?)"(?=\s*(?:,\s*"|\]))', re.DOTALL)
_C_CONSTANT = re.compile(r"(?<=[:\[,])(\s*)-?(?:nan|inf)\b(?=\s*[,\]}])", re.IGNORECASE)
_MISSING_VALUE = re.compile(r'(?<=":)(\s*)(?=[,}])')
_TRAILING_COMMA = re.compile(r",(?=\s*[}\]])")
_LONGEST_REPAIR = 1 << 18
"""Beyond this the patterns above could take long, and the event counts as unreadable."""


def parse_damaged(text: str) -> dict[str, Any] | None:
    """Return the event that `text` was meant to be, by the mildest repair that works."""
    if len(text) > _LONGEST_REPAIR:
        return None
    named = _NAME.sub(_escaped, text, count=1)
    escaped = _TEXT_VALUE.sub(_escaped, text)
    listed = _TEXT_ITEM.sub(_escaped, escaped)
    for attempt in (named, escaped, listed, _with_nulls(named), _with_nulls(listed)):
        try:
            event = LENIENT.decode(attempt)
        except ValueError:
            continue
        if isinstance(event, dict):
            return event
    return None


def _escaped(match: re.Match[str]) -> str:
    key, value = match.groups()
    try:
        LENIENT.decode(f'"{value}"')
    except ValueError:
        return key + json.dumps(value, ensure_ascii=False)
    return match[0]


def _with_nulls(text: str) -> str:
    return _TRAILING_COMMA.sub("", _MISSING_VALUE.sub(r"\1null", _C_CONSTANT.sub(r"\1null", text)))


def as_clean_json(event: dict[str, Any]) -> bytes:
    clean: dict[str, Any] = {}
    for key, value in event.items():
        if value is None:
            continue
        if key in ("ph", "cat", "name", "pid", "tid"):
            clean[key] = value if key in ("pid", "tid") and type(value) is int else str(value)
        elif (key in ("ts", "dur") and _is_number(value)) or (
            key == "args" and isinstance(value, dict)
        ):
            clean[key] = value
    # Bytes that were no UTF-8 have come this far as lone surrogates.
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(clean, ensure_ascii=False)).encode()


def _is_number(value: Any) -> bool:
    try:
        return not isinstance(value, bool) and math.isfinite(float(value))
    except (TypeError, ValueError, OverflowError):
        return False
