"""Close the files that the script has open, as the end of its `with` blocks would have."""

from __future__ import annotations

import gc
import io
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_ARCHIVES = ("tarfile.TarFile", "tarfile._Stream", "zipfile.ZipFile")
# Where the standard library's streams keep the stream below them.
_BELOW = ("buffer", "raw", "fileobj", "fp", "_fp", "_zipfile")
_MOST_LAYERS = 16
_WRITERS = {
    "lightning.fabric.loggers.csv_logs._ExperimentWriter": "save",
    "lightning_fabric.loggers.csv_logs._ExperimentWriter": "save",
    "pyarrow.parquet.core.ParquetWriter": "close",
    "tensorboard.summary.writer.event_file_writer.EventFileWriter": "flush",
    "tensorboardX.event_file_writer.EventFileWriter": "close",
}
"""Classes that keep rows in memory, with the method that writes them out."""

_inherited: set[tuple[int, int]] = set()


def note_inherited() -> None:
    """Note the files that a forked child inherits, whose buffers it must never write."""
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            _inherited.add((int(link.name), link.stat().st_ino))


def is_forked() -> bool:
    return bool(_inherited)


def flush_output() -> None:
    streams: list[Any] = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    handlers = getattr(sys.modules.get("logging"), "_handlerList", [])
    for stream in [*(reference() for reference in handlers), *streams]:
        with suppress(Exception):
            stream.flush()
    if ctypes := sys.modules.get("ctypes"):
        ctypes.CDLL(None).fflush(None)


def drain_writers() -> None:
    """Have loggers write out the rows that they hold, while their threads still run."""
    for name, method in _WRITERS.items():
        for writer in instances(name):
            with suppress(Exception):
                getattr(writer, method)()


def close_all() -> None:
    """Close the open files from the outside in, so that a tar file ends before its gzip stream."""
    # The search would make a loader's worker copy all the memory that it shares with its rank.
    if is_forked() and not any(map(_is_own_file, Path("/proc/self/fd").glob("*"))):
        return
    for file in _hdf5_files():
        with suppress(Exception):
            file.close()
    streams = [layers for item in instances("_io._IOBase", *_ARCHIVES) if (layers := _layers(item))]
    for layers in sorted(streams, key=len, reverse=True):
        with suppress(Exception):
            layers[0].close()


def path_of(value: Any) -> str | None:
    """Return the path that `value` writes to, if it is an open stream, archive or HDF5 file."""
    with suppress(Exception):
        if issubclass(type(value), _classes("h5py.File")):
            return str(value.filename) if value and value.mode != "r" else None
        if issubclass(type(value), _classes("_io._IOBase", *_ARCHIVES)):
            link = Path(f"/proc/self/fd/{_layers(value)[-1].fileno()}")
            return str(link.readlink()) if link.is_file() else None
    return None


def instances(*class_names: str) -> list[Any]:
    """Return the live instances of those classes that are imported."""
    if not (classes := _classes(*class_names)):
        return []
    gc.unfreeze()
    # Not isinstance, which would run the code of lazy proxies.
    everything = gc.get_objects()
    kinds = {kind for kind in set(map(type, everything)) if issubclass(kind, classes)}
    return [item for item in everything if type(item) in kinds] if kinds else []


def _classes(*names: str) -> tuple[type, ...]:
    places = (name.rpartition(".") for name in names)
    found = (getattr(sys.modules.get(module), name, None) for module, _, name in places)
    return tuple(filter(None, found))


def _layers(stream: Any) -> list[Any]:
    """Return a stream's layers down to its file, if that is this process's to write and close."""
    layers = [stream]
    with suppress(Exception):
        while not isinstance(layers[-1], io.FileIO) and len(layers) < _MOST_LAYERS:
            below = (getattr(layers[-1], name, None) for name in _BELOW)
            layers.append(next(layer for layer in below if hasattr(layer, "write")))
        if layers[-1].writable() and _is_own(layers[-1].fileno()):
            return layers
    return []


def _is_own(descriptor: int) -> bool:
    return descriptor > 2 and (descriptor, os.fstat(descriptor).st_ino) not in _inherited


def _is_own_file(link: Path) -> bool:
    with suppress(OSError):
        is_written = link.lstat().st_mode & stat.S_IWUSR and link.is_file()
        return bool(is_written) and link.stat().st_nlink > 0 and _is_own(int(link.name))
    return False


def _hdf5_files() -> list[Any]:
    """Find the open HDF5 files by id, since a data set keeps one open after its `File` has gone."""
    files = []
    if h5py := sys.modules.get("h5py"):
        kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
        for item in h5py.h5f.get_obj_ids(types=kinds):
            with suppress(Exception):
                file = h5py.File(h5py.h5i.get_file_id(item))
                is_own = _is_own(file.id.get_vfd_handle()) if file.driver == "sec2" else None
                if file.mode != "r" and (is_own or (is_own is None and not is_forked())):
                    files.append(file)
    return files
