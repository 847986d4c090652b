"""The little language of a site's own rules. It is parsed, and never run as code.

An amount is `COLUMN` or `COLUMN / COLUMN`, and a condition is `AMOUNT OPERATOR VALUE`.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

_AMOUNT = r"\s*(\w+)\s*(?:/\s*(\w+)\s*)?"
_CONDITION = re.compile(_AMOUNT + r"(<=|>=|==|!=|<|>|\scontains\s)\s*(\S.*?)\s*")
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}
_TRUTH = {"true": 1.0, "false": 0.0}


def amount(text: str, rows: pd.DataFrame) -> "pd.Series[float]":
    """Evaluate an amount for each row. A ValueError has a sentence for the rule's author."""
    if not (match := re.fullmatch(_AMOUNT, text)):
        raise ValueError(f"`{text}` is not an amount. Write `column` or `column / column`.")
    values = _numbers(match[1], rows)
    return values / _numbers(match[2], rows).replace(0, math.nan) if match[2] else values


def holds(text: str, rows: pd.DataFrame) -> "pd.Series[bool]":
    """Evaluate a condition for each row. It never holds of what was not measured."""
    if not (match := _CONDITION.fullmatch(text)):
        raise ValueError(
            f"`{text}` is not a condition. Write one such as `input_us / step_us > 0.05`, with "
            f"{', '.join(_COMPARISONS)} or contains."
        )
    name, divisor, comparison, value = match[1], match[2], match[3].strip(), match[4].strip("'\"")
    column = _column(name, rows)
    if column.dtype == object and not divisor:
        if comparison not in ("==", "!=", "contains"):
            raise ValueError(f"`{name}` is text. Compare it with ==, != or contains.")
        compare = _COMPARISONS.get(comparison, operator.contains)
        return column.map(lambda own: isinstance(own, str) and compare(own, value)).astype(bool)
    if comparison == "contains":
        raise ValueError(f"`{name}` is a number. Compare it with {', '.join(_COMPARISONS)}.")
    values = amount(f"{name}/{divisor}" if divisor else name, rows)
    result: pd.Series[bool] = _COMPARISONS[comparison](values, _number(value)) & values.notna()
    return result


def _column(name: str, rows: pd.DataFrame) -> "pd.Series[Any]":
    if name not in rows.columns:
        raise ValueError(f"the table has no column `{name}`. It has: {', '.join(rows.columns)}.")
    return rows[name]


def _numbers(name: str, rows: pd.DataFrame) -> "pd.Series[float]":
    if (column := _column(name, rows)).dtype == object:
        raise ValueError(f"`{name}` is text, where a number is needed.")
    return column.astype("Float64").astype(float)


def _number(text: str) -> float:
    try:
        if text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ValueError(f"`{text}` is not a number. Write one such as 0.05 or 5%.") from None
