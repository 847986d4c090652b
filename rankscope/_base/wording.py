"""Numbers and lists of ranks as they read in a sentence."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def spans(numbers: Iterable[int]) -> list[str]:
    """[0, 1, 2, 5, 6] -> ['0-2', '5', '6']"""
    found: list[str] = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        found += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    return found


def named_ranks(ranks: Iterable[int], most: int = 12) -> str:
    """'rank 2', or 'ranks 0-2, 5', cut short after `most` pieces."""
    distinct = set(ranks)
    pieces = spans(distinct)
    rest = f" and more ({len(distinct):,} in all)" if len(pieces) > most else ""
    return f"{'rank' if len(distinct) == 1 else 'ranks'} {', '.join(pieces[:most])}{rest}"


def duration(microseconds: float) -> str:
    for unit, size, least in (("h", 3600e6, 2), ("min", 60e6, 2), ("s", 1e6, 1), ("ms", 1e3, 1)):
        if abs(microseconds) >= least * size:
            return f"{rounded(microseconds / size)} {unit}"
    return f"{rounded(microseconds)} µs"


def rounded(number: float) -> str:
    """Write three significant digits or the whole part, never an exponent."""
    if 0 < abs(number) < 0.001:
        return "<0.001"
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def printable(text: str) -> str:
    """Replace the characters that would steer a terminal by spaces."""
    return "".join(char if char.isprintable() else " " for char in text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def capitalised(text: str) -> str:
    """Raise the first letter. Unlike `str.capitalize`, leave the others as they are."""
    return text[:1].upper() + text[1:]


def spaced(word: str) -> str:
    return word.replace("_", " ")


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 else f"{share:.0%}"


def interval(text: Callable[[float], str], low: Any, high: Any) -> str:
    """Write '36 to 60%', or nothing if the ends are unknown or read the same."""
    if low is None or not low < high or (first := text(low)) == (last := text(high)):
        return ""
    unit, other = (end.lstrip("<-0123456789.,") for end in (first, last))
    return f"{first.removesuffix(unit) if unit == other else first} to {last}"


def with_interval(text: Callable[[float], str], value: float, low: Any, high: Any) -> str:
    return text(value) + (f" ({ends})" if (ends := interval(text, low, high)) else "")


def byte_size(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{rounded(count / size)} {unit}"
    return f"{count:.0f} B"
