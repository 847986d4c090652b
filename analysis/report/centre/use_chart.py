"""The burn-down as a chart."""

import math
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from rankscope._analysis.centre.burn_down import BurnDown
from rankscope._analysis.centre.jobs import Period
from rankscope._analysis.report.centre.phrases import UNITS
from rankscope._analysis.report.page import Curve
from rankscope._base.wording import capitalised


def use_chart(use: BurnDown, unit: str) -> Curve | None:
    """Chart what is left of the grant or, without a grant, what has been used of `unit`."""
    grant = use.grant if use.spent is not None else None
    used = use.used[grant.unit if grant else unit].to_numpy()
    first, now = use.moments[[0, -1]]
    if np.isnan(used).any() or not (grant or used.any()):
        return None
    if not grant:
        title = f"{capitalised(UNITS[unit])} used" + ", without the unknown days" * bool(use.gaps)
        return _curve(title, {"used": list(zip(use.moments, used, strict=True))}, use.gaps)
    lines = {
        "left" + ", at most" * bool(use.gaps): list(
            zip(use.moments, grant.amount - used, strict=True)
        )
    }
    if grant.end:
        left = grant.amount - used[-1]
        if now < grant.end and left > 0 and (rate := use.rate):
            stop = min(grant.end, use.runs_out or math.inf)
            ends = (first if use.gaps else min(now, stop), stop)
            line = [(at, max(0, grant.amount - rate * (at - first))) for at in ends]
            lines["at the mean rate of the known days"] = line
        lines["at an even pace"] = [(first, grant.amount), (grant.end, 0)]
    what = "the limit, after this period's use alone" if grant.is_limit else "the grant"
    return _curve(f"{capitalised(UNITS[grant.unit])} left of {what}", lines, use.gaps)


def _curve(
    title: str, lines: dict[str, list[tuple[float, float]]], gaps: Sequence[Period]
) -> Curve:
    times, amounts = zip(*(point for line in lines.values() for point in line), strict=True)
    first, length = min(times), max(times) - min(times)
    ticks = _round_numbers(min(0, *amounts), max(amounts))
    low, height = ticks[0], ticks[-1] - ticks[0]
    form = "%Y-%m-%d" if length > 4 * 86400 else "%m-%d %H:%M" if length > 600 else "%H:%M:%S"
    return Curve(
        title,
        {
            name: [((x - first) / length, (y - low) / height) for x, y in line]
            for name, line in lines.items()
        },
        [
            (at / 4, datetime.fromtimestamp(first + length * at / 4).strftime(form))
            for at in range(5)
        ],
        [((tick - low) / height, _short(tick)) for tick in ticks],
        "burn_down.csv",
        [((gap.since - first) / length, (gap.until - first) / length) for gap in gaps],
    )


def _round_numbers(least: float, most: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10((most - least) / 5))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * 5 >= (most - least) * 0.999)
    return [step * n for n in range(math.floor(least / step), math.ceil(most / step - 1e-9) + 1)]


def _short(number: float) -> str:
    return f"{number / 1e6:g} M" if abs(number) >= 1e6 else f"{number:,g}"
