"""Numbers in flags, as people type them."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rankscope._pipeline.campaign import profiler_values
from rankscope._pipeline.campaign.values import Duration
from rankscope.errors import RankscopeError

MOST_SIZES = 200
LARGEST_SIZE = 1 << 20
_MULTIPLES = {"k": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}

Value = TypeVar("Value")


def parsed(flag: str, parse: Callable[[Any], Value], typed: object) -> Value:
    """Apply one of the campaign file's parsers, and name the flag in its message."""
    try:
        return parse(typed)
    except ValueError as error:
        raise RankscopeError(f"{flag}: {error}") from error


def optional(parse: Callable[[str, str], Value], flag: str, typed: str | None) -> Value | None:
    return None if typed is None else parse(flag, typed)


def share(flag: str, typed: str) -> float:
    text = typed.strip().replace(",", ".")
    value = _number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 1:
        raise RankscopeError(f"{flag}: `{typed}` is no share. Write it as 0.05 or 5%.")
    return value


def amount(flag: str, typed: str) -> float:
    text = typed.strip()
    multiple = _MULTIPLES.get(text[-1:])
    value = _number(text[:-1]) * multiple if multiple else _number(text)
    if not 0 < value < 1e30:
        raise RankscopeError(f"{flag}: `{typed}` is no amount. Write it as 2500, 2.5e3 or 2.5k.")
    return value


def hours(flag: str, typed: str) -> float:
    # To Slurm, `24` and `24:00` are minutes, which nobody means by a deadline.
    if not re.fullmatch(r"\s*[\d.]+(:\d+)?\s*", typed):
        with suppress(ValidationError):
            return TypeAdapter[timedelta](Duration).validate_python(typed) / timedelta(hours=1)
    raise RankscopeError(f"{flag}: `{typed}` needs a unit. Write it as 36h, 2d or 36:00:00.")


def sizes(flag: str, typed: str) -> list[int]:
    words = re.findall(r"[^\s,;]+", typed)
    if not 0 < len(words) <= MOST_SIZES or not all(
        re.fullmatch(r"[0-9]{1,9}", word) and 0 < int(word) <= LARGEST_SIZE for word in words
    ):
        raise RankscopeError(
            f"{flag}: give up to {MOST_SIZES} whole numbers from 1 to {LARGEST_SIZE:,}, "
            "such as 8,16."
        )
    return list(dict.fromkeys(map(int, words)))


def span(flag: str, typed: str) -> range:
    """Parse `3`, or `3-5`, which includes 5."""
    if found := re.fullmatch(r"\s*([0-9]{1,15})\s*(?:[-\u2013]\s*([0-9]{1,15})\s*)?", typed):
        first, last = int(found[1]), int(found[2] or found[1])
        if first <= last:
            return range(first, last + 1)
    raise RankscopeError(f"{flag}: `{typed}` is no number or range. Write it as 3 or 3-5.")


def ranks(flag: str, typed: str) -> set[int]:
    """Parse ranks such as `0,4-7`, as a campaign takes them."""
    return set(parsed(flag, profiler_values.ranks, typed))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
