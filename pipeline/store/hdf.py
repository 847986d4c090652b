"""Columns, strings and JSON documents in HDF5, with the built-in filters only."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import h5py
import msgspec
import numpy as np
from isal import isal_zlib
from numpy.typing import DTypeLike

from rankscope._pipeline.store.schema import Array, Columns
from rankscope.errors import RankscopeError

Document = TypeVar("Document")

Column: TypeAlias = Array | h5py.Dataset
"""A column in memory or in a file."""

CHUNK_ROWS = 1 << 16
_HELD_ROWS = 4 * CHUNK_ROWS


def open_file(path: Path | str, mode: Literal["r", "w"] = "r") -> h5py.File:
    # Parallel file systems often lack locks, and a file is never changed once it has its name.
    # The 1.10 format has a tenth of the older one's overhead for each dataset.
    return h5py.File(path, mode, locking=False, libver=("v110", "v110") if mode == "w" else None)


@contextmanager
def damage_reported(path: Path | str) -> Iterator[None]:
    """Turn the errors of reading a store into one that the user can act on."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, msgspec.DecodeError) as error:
        raise RankscopeError(
            f"{path}: the store is damaged or cannot be read ({error}). "
            "Delete it and merge its sources again."
        ) from error


class ColumnWriter:
    """Appends to one dataset, holding at most a few chunks in memory."""

    def __init__(self, group: h5py.Group, name: str, dtype: DTypeLike) -> None:
        self._group, self._name, self._dtype = group, name, np.dtype(dtype)
        self._pending: list[Array] = [np.empty(0, dtype)]
        self._pending_rows = self._written = 0
        self._dataset: h5py.h5d.DatasetID | None = None

    def append(self, values: Array) -> None:
        self._pending.append(values)
        self._pending_rows += len(values)
        if self._pending_rows > _HELD_ROWS:
            pending = np.concatenate(self._pending, dtype=self._dtype)
            whole = len(pending) - len(pending) % CHUNK_ROWS
            self._write(pending[:whole], CHUNK_ROWS)
            self._pending, self._pending_rows = [pending[whole:]], len(pending) - whole

    def close(self) -> Column:
        """Finish the dataset and return it. A short one is returned from memory, as an array."""
        pending = np.concatenate(self._pending, dtype=self._dtype)
        if self._written:
            self._write(pending, CHUNK_ROWS)
            return h5py.Dataset(self._dataset)
        self._write(pending, min(len(pending), CHUNK_ROWS))
        return pending

    def _write(self, values: Array, chunk_rows: int) -> None:
        if self._dataset is None:
            self._dataset = _create(self._group, self._name, self._dtype, len(values), chunk_rows)
        else:
            self._dataset.set_extent((self._written + len(values),))
        for first in range(0, len(values), CHUNK_ROWS):
            chunk = values[first : first + CHUNK_ROWS].view(np.uint8).reshape(-1, values.itemsize)
            # Shuffle and deflate done here give what HDF5's own filters read, several times faster.
            shuffled = np.zeros((values.itemsize, chunk_rows), np.uint8)
            shuffled[:, : len(chunk)] = chunk.T
            packed = isal_zlib.compress(shuffled.data, 2)
            self._dataset.write_direct_chunk((self._written + first,), packed)
        self._written += len(values)


def _create(
    group: h5py.Group, name: str, dtype: np.dtype[Any], rows: int, chunk_rows: int
) -> h5py.h5d.DatasetID:
    """Create a dataset without the overhead of `create_dataset`. A store has 13 for each rank."""
    return h5py.h5d.create(group.id, name.encode(), _type(dtype), *_layout(rows, chunk_rows))


@cache
def _type(dtype: np.dtype[Any]) -> h5py.h5t.TypeID:
    return h5py.h5t.py_create(dtype, logical=True)


@lru_cache(maxsize=1)  # The columns of a table are written in a row, and have one length.
def _layout(rows: int, chunk_rows: int) -> tuple[h5py.h5s.SpaceID, h5py.h5p.PropDCID]:
    """Return a dataset's extent and filters. It can grow if its chunks have the full size."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_obj_track_times(False)
    if rows:
        settings.set_chunk((chunk_rows,))
        settings.set_shuffle()
        settings.set_deflate()
    limit = h5py.h5s.UNLIMITED if chunk_rows == CHUNK_ROWS else rows
    return h5py.h5s.create_simple((rows,), (limit,)), settings


def write_column(group: h5py.Group, name: str, values: Array) -> None:
    writer = ColumnWriter(group, name, values.dtype)
    writer.append(values)
    writer.close()


class StringsWriter:
    """Writes strings end to end, since HDF5 does not compress those of variable length."""

    def __init__(self, group: h5py.Group) -> None:
        self._text = ColumnWriter(group, "utf8", np.uint8)
        self._lengths = ColumnWriter(group, "lengths", np.int32)

    def append(self, strings: Iterable[str]) -> None:
        encoded = [string.encode(errors="replace") for string in strings]
        self._text.append(np.frombuffer(b"".join(encoded), np.uint8))
        self._lengths.append(np.fromiter(map(len, encoded), np.int32, len(encoded)))

    def close(self) -> tuple[Column, Column]:
        """Finish the text and the lengths, and return them as `ColumnWriter.close` does."""
        return self._text.close(), self._lengths.close()


def open_column(group: h5py.Group, name: str) -> Column:
    """Return a column: as an array if it is short, and otherwise as a dataset to take slices of."""
    dataset = h5py.h5d.open(group.id, name.encode())
    if (rows := dataset.shape[0]) > _HELD_ROWS:
        return h5py.Dataset(dataset)
    values = np.empty(rows, dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def read_column(group: h5py.Group, name: str) -> Array:
    values: Array = open_column(group, name)[:]
    return values


def decode_strings(text: Column, lengths: Array, codes: Array | None = None) -> list[str]:
    """Return the strings with the given ascending codes, or all. Few others are held in memory."""
    ends = np.cumsum(lengths, dtype=np.int64)
    chosen = slice(None) if codes is None else codes
    loaded, loaded_from = b"", 0
    strings = []
    for start, end in zip((ends - lengths)[chosen].tolist(), ends[chosen].tolist(), strict=True):
        if end > loaded_from + len(loaded):
            loaded, loaded_from = text[start : end + 16 * CHUNK_ROWS].tobytes(), start
        strings.append(loaded[start - loaded_from : end - loaded_from].decode())
    return strings


def write_table(parent: h5py.Group, name: str, columns: Columns) -> None:
    """Write columns. One of text becomes `codes` into strings, with -1 for None."""
    table = parent.create_group(name, track_order=True)
    for label, values in columns.items():
        if values.dtype != object:
            write_column(table, label, values)
            continue
        distinct = [value for value in dict.fromkeys(values) if value is not None]
        code = {None: -1} | {value: index for index, value in enumerate(distinct)}
        column = table.create_group(label)
        write_column(column, "codes", np.fromiter(map(code.get, values), np.int32, len(values)))
        strings = StringsWriter(column)
        strings.append(distinct)
        strings.close()


def read_table(table: h5py.Group) -> Columns:
    return {
        label: _read_text(column) if isinstance(column, h5py.Group) else column[:]
        for label, column in table.items()
    }


def _read_text(column: h5py.Group) -> Array:
    strings = decode_strings(open_column(column, "utf8"), read_column(column, "lengths"))
    return np.array([*strings, None], object)[read_column(column, "codes")]


def write_document(group: h5py.Group, name: str, document: object) -> None:
    write_column(group, name, np.frombuffer(msgspec.json.encode(document), np.uint8))


def read_document(group: h5py.Group, name: str, shape: type[Document]) -> Document:
    return msgspec.json.decode(read_column(group, name).tobytes(), type=shape)
