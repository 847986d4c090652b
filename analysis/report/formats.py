"""Writes a table as text, CSV or JSON. CSV and JSON come in pieces, so that memory stays small."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import pandas as pd

from rankscope._base.wording import duration, percent, printable, rounded
from rankscope._pipeline.store.schema import Array

NAME_COLUMNS = ("name", "function")
"""The columns whose cells can be very long, and are cut short for people."""
_WIDEST_NAME = 100
_SAID_IN_WORDS = ["check_error", "note"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\n")
_NEEDS_QUOTES = re.compile('[,"\n]')
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Derived:
    """A table too large to be held whole in its public form, and the function that gives it."""

    rows: pd.DataFrame
    public: Callable[[pd.DataFrame], pd.DataFrame]


def derived(
    rows: pd.DataFrame, public: Callable[[pd.DataFrame], pd.DataFrame]
) -> pd.DataFrame | Derived:
    """Return a small table in its public form, which is then made only once."""
    return public(rows) if len(rows) <= _ROWS_AT_ONCE else Derived(rows, public)


def as_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows as plain Python values, with None for what was not measured."""
    names = list(table.columns)
    return [dict(zip(names, row, strict=True)) for row in _cells(table).tolist()]


def _cells(table: pd.DataFrame) -> Array:
    cells = table.to_numpy(object, copy=True)
    cells[pd.isna(cells)] = None
    return cells


def _pieces(table: pd.DataFrame | Derived) -> Iterator[pd.DataFrame]:
    """Yield at least one piece, so that an empty table has its header."""
    rows, public = (table.rows, table.public) if isinstance(table, Derived) else (table, None)
    for first in range(0, len(rows) or 1, _ROWS_AT_ONCE):
        piece = rows.iloc[first : first + _ROWS_AT_ONCE]
        yield public(piece) if public else piece


def json_of(table: pd.DataFrame | Derived) -> Iterator[str]:
    for at, piece in enumerate(_pieces(table)):
        # Structs are made and encoded three times as fast as dictionaries.
        names = {f"field{number}": name for number, name in enumerate(piece.columns)}
        row = msgspec.defstruct("Row", list(names), rename=names, gc=False)
        rows = list(map(row, *_cells(piece).T.tolist())) if len(piece) else []
        yield ("," if at else "[") + msgspec.json.encode(rows)[1:-1].decode()
    yield "]\n"


def json_report(
    head: Mapping[str, object], tables: Mapping[str, pd.DataFrame | Derived]
) -> Iterator[str]:
    """Yield a `report.json`: the keys of `head`, and then `tables`."""
    yield msgspec.json.encode(head).decode()[:-1] + ',"tables":{'
    for at, (name, table) in enumerate(tables.items()):
        yield f'{"," if at else ""}"{name}":'
        yield from json_of(table)
    yield "}}\n"


def csv_of(table: pd.DataFrame | Derived) -> Iterator[str]:
    """Yield a CSV file. Formatting whole columns is over twice as fast as `to_csv`."""
    for at, piece in enumerate(_pieces(table)):
        if not at:
            yield ",".join(map(_csv_text, piece.columns)) + "\n"
        if len(piece):
            columns = [
                _csv_numbers(values) if dtype.kind in "iuf" else map(cache(_csv_text), values)
                for dtype, values in zip(piece.dtypes, _cells(piece).T.tolist(), strict=True)
            ]
            yield "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


def _csv_numbers(values: list[float | None]) -> list[str]:
    return msgspec.json.encode(values)[1:-1].decode().replace("null", "").split(",")


def _csv_text(value: object) -> str:
    """Quote a cell where needed. A leading apostrophe keeps a spreadsheet from running it."""
    # A bare carriage return would end the row.
    text = "" if value is None else str(value).replace("\r", " ")
    text = f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def as_json(table: pd.DataFrame) -> str:
    return "".join(json_of(table))


def as_csv(table: pd.DataFrame) -> str:
    return "".join(csv_of(table))


def for_people(table: pd.DataFrame) -> pd.DataFrame:
    """Write times with their units and shares in per cent, and leave out what the words say."""
    shown = pd.DataFrame(index=table.index)
    for name, values in table.drop(columns=_SAID_IN_WORDS, errors="ignore").items():
        column = str(name)
        is_share = column.endswith("_share") or column.startswith("efficiency")
        write = duration if column.endswith("_us") else percent if is_share else rounded
        if values.notna().any():
            texts = values.map(write, na_action="ignore") if values.dtype.kind == "f" else values
            shown[column.removesuffix("_us")] = texts.astype(
                "string" if values.dtype.kind == "f" else values.dtype
            )
    return shown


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
    is_cut = column in NAME_COLUMNS and len(text) > _WIDEST_NAME
    return text[: _WIDEST_NAME - 3] + "..." if is_cut else text


FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {
    "text": as_text,
    "csv": as_csv,
    "json": as_json,
}
