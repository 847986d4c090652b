"""Builds DataFrames with exactly the columns and types of a schema."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from rankscope._pipeline.store.schema import NONE, Array

Schema = Mapping[str, str]
"""The names and pandas types of columns. `Int64` and `boolean` may be null."""
Piece = Mapping[str, Any] | pd.DataFrame
"""Some rows: for each name, a column or a constant. A piece of constants is one row."""

Rows = Iterator[Piece]
TEXT = "object"


def frame(schema: Schema, pieces: Iterable[Piece]) -> pd.DataFrame:
    """Stack the pieces. A column that a piece lacks is null in its rows."""
    columns: dict[str, list[Any]] = {name: [] for name in schema}
    for piece in pieces:
        given = {name: _listed(piece[name]) for name in schema if name in piece}
        (rows,) = {len(values) for values in given.values()} - {1} or {1}
        for name, column in columns.items():
            values = given.get(name, [None])
            column += values * rows if len(values) == 1 else values
    return pd.DataFrame({name: _typed(columns[name], dtype) for name, dtype in schema.items()})


def _listed(value: Any) -> list[Any]:
    return list(np.asarray(value, object)) if is_list_like(value) else [value]


def _typed(values: list[Any], dtype: str) -> "pd.Series[Any]":
    column = np.array(values, object)
    column[pd.isna(column)] = None
    return pd.Series(column, dtype=dtype)


def or_null(counts: Array) -> Array:
    """Replace the store's `NONE` with None."""
    values = counts.astype(object)
    values[counts == NONE] = None
    return values
