"""The fields of a Chrome trace event that rankscope keeps. The decoder skips all others."""

import math
from decimal import Decimal

from msgspec import Raw, Struct

NO_ARGS = Raw(b"{}")


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = math.nan
    dur: float = math.nan
    args: Raw = NO_ARGS
    """Left undecoded: the event's kind decides which of them are needed, and most need none."""


class ExactEvent(Event, gc=False):
    """An event in fractions of epoch microseconds, which a float resolves only to a quarter."""

    ts: Decimal = Decimal("NaN")  # type: ignore[assignment]
