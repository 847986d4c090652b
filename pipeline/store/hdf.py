"""Columns, strings and JSON documents in HDF5, with the built-in filters only."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import h5py
import msgspec
import numpy as np
from isal import isal_zlib
from numpy.typing import DTypeLike

from rankscope._pipeline.store.schema import Array, Columns

Document = TypeVar("Document")

CHUNK_ROWS = 1 << 16


def open_file(path: Path | str, mode: Literal["r", "w"] = "r") -> h5py.File:
    # Parallel file systems often lack locks, and a file is never changed once it has its name.
    # The 1.10 format has a tenth of the older one's overhead for each dataset.
    return h5py.File(path, mode, locking=False, libver=("v110", "v110") if mode == "w" else None)


class ColumnWriter:
    """Appends to one dataset, holding at most a chunk in memory."""

    def __init__(self, group: h5py.Group, name: str, dtype: DTypeLike) -> None:
        self._group, self._name = group, name
        self._pending: Array = np.empty(0, dtype)
        self._dataset: h5py.Dataset | None = None
        self._written = 0

    def append(self, values: Array) -> None:
        pending = np.concatenate([self._pending, values], dtype=self._pending.dtype)
        while len(pending) > CHUNK_ROWS:
            self._write(pending[:CHUNK_ROWS], more=True)
            pending = pending[CHUNK_ROWS:]
        self._pending = pending

    def close(self) -> None:
        if len(self._pending):
            self._write(self._pending, more=False)
        else:
            self._group.create_dataset(self._name, data=self._pending)

    def _write(self, values: Array, *, more: bool) -> None:
        rows = len(values)
        if self._dataset is None:
            self._dataset = self._group.create_dataset(
                self._name,
                shape=(rows,),
                maxshape=(None,) if more else None,
                dtype=values.dtype,
                chunks=(rows,),
                shuffle=True,
                compression="gzip",
            )
        else:
            self._dataset.resize((self._written + rows,))
            values = np.pad(values, (0, CHUNK_ROWS - rows))
        # Shuffle and deflate done here give what HDF5's own filters read, several times faster.
        shuffled = values.view(np.uint8).reshape(len(values), -1).T.tobytes()
        self._dataset.id.write_direct_chunk((self._written,), isal_zlib.compress(shuffled, 2))
        self._written += rows


def write_column(group: h5py.Group, name: str, values: Array) -> None:
    writer = ColumnWriter(group, name, values.dtype)
    writer.append(values)
    writer.close()


class StringsWriter:
    """Strings end to end in one column, since HDF5 does not compress those of variable length."""

    def __init__(self, group: h5py.Group) -> None:
        self._text = ColumnWriter(group, "utf8", np.uint8)
        self._lengths = ColumnWriter(group, "lengths", np.int32)

    def append(self, strings: Iterable[str]) -> None:
        encoded = [string.encode(errors="replace") for string in strings]
        self._text.append(np.frombuffer(b"".join(encoded), np.uint8))
        self._lengths.append(np.fromiter(map(len, encoded), np.int32, len(encoded)))

    def close(self) -> None:
        self._text.close()
        self._lengths.close()


def read_strings(group: h5py.Group, codes: Sequence[int] | Array | None = None) -> list[str]:
    """The strings with the given ascending codes, or all. Holds few others in memory."""
    lengths = group["lengths"][:]
    ends = np.cumsum(lengths, dtype=np.int64)
    chosen: Any = slice(None) if codes is None else np.asarray(codes, np.int64)
    text, loaded, loaded_from = group["utf8"], b"", 0
    strings = []
    for start, end in zip((ends - lengths)[chosen].tolist(), ends[chosen].tolist(), strict=True):
        if end > loaded_from + len(loaded):
            loaded, loaded_from = text[start : end + 16 * CHUNK_ROWS].tobytes(), start
        strings.append(loaded[start - loaded_from : end - loaded_from].decode())
    return strings


def write_table(parent: h5py.Group, name: str, columns: Columns) -> None:
    """A column of objects holds text or None. It becomes `codes` into strings, -1 for None."""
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
        label: np.array([*read_strings(column), None], object)[column["codes"][:]]
        if isinstance(column, h5py.Group)
        else column[:]
        for label, column in table.items()
    }


def write_document(group: h5py.Group, name: str, document: object) -> None:
    write_column(group, name, np.frombuffer(msgspec.json.encode(document), np.uint8))


def read_document(group: h5py.Group, name: str, shape: type[Document]) -> Document:
    return msgspec.json.decode(group[name][:].tobytes(), type=shape)
