"""A table as text, CSV or JSON."""

from collections.abc import Callable
from typing import Any

import msgspec
import pandas as pd

from rankscope._base.wording import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_WIDEST_NAME = 100


def as_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain Python values, with None for what was not measured."""
    cells = table.astype(object).to_numpy(copy=True)
    cells[pd.isna(cells)] = None
    names = list(table.columns)
    return [dict(zip(names, row, strict=True)) for row in cells.tolist()]


def as_json(table: pd.DataFrame) -> str:
    return msgspec.json.encode(as_rows(table)).decode() + "\n"


def as_csv(table: pd.DataFrame) -> str:
    texts = {name: table[name].map(_inert) for name in table.columns if table[name].dtype == object}
    return table.assign(**texts).to_csv(index=False, lineterminator="\n")


def _inert(cell: object) -> object:
    """A spreadsheet takes a cell that starts with an apostrophe for text, not for a formula."""
    if not isinstance(cell, str):
        return cell
    # The CSV writer does not quote a bare carriage return, which would then end the row.
    text = cell.replace("\r", " ")
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def as_text(table: pd.DataFrame) -> str:
    rows = as_rows(table)
    columns = []
    for name in table.columns:
        cells = [name, *(_cell(name, row[name]) for row in rows)]
        pad = str.ljust if table[name].dtype == object else str.rjust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def _cell(column: str, value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float) and column.endswith("_cost") and abs(value) < 1e6:
        return f"{value:.6g}"
    if isinstance(value, float):
        return f"{value:.1f}" if column.endswith(("_us", "_per_s", "_step")) else f"{value:.3f}"
    text = printable(str(value))
    is_cut = column in ("name", "function") and len(text) > _WIDEST_NAME
    return text[: _WIDEST_NAME - 3] + "..." if is_cut else text


FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {
    "text": as_text,
    "csv": as_csv,
    "json": as_json,
}
