"""NVTX without CUDA and without a package: the calls go straight to the tool that listens."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

# The handshake and these numbers are those of nvtx3/nvtxDetail/nvtxTypes.h.
_CALLBACKS_TABLE = 1
_CORE = 1
_SLOTS = {_CORE: 16, 2: 9, 3: 15, 4: 7, 5: 16, 6: 7}
"""Of each module. nsys fills in none unless it is offered the others too."""
_MARK, _PUSH, _POP = 2, 9, 11

_GetExportTable = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)
_GetModule = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_uint)
)
_TakesText = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)


class _Callbacks(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("get_module", _GetModule))


class Nvtx:
    def __init__(self, injection: str) -> None:
        self._slots = {module: (ctypes.c_void_p * count)() for module, count in _SLOTS.items()}
        self._tables = {module: _places(slots) for module, slots in self._slots.items()}
        self._callbacks = _Callbacks(ctypes.sizeof(_Callbacks), _GetModule(self._module))
        self._exports = _GetExportTable(self._export)
        ctypes.CDLL(injection).InitializeInjectionNvtx2(self._exports)
        mark, push, pop = (self._slots[_CORE][slot] for slot in (_MARK, _PUSH, _POP))
        if not (mark and push and pop):
            raise OSError(f"{injection} does not take NVTX ranges")
        self._mark, self._push = _TakesText(mark), _TakesText(push)
        self.pop = ctypes.CFUNCTYPE(ctypes.c_int)(pop)

    def push(self, name: str) -> None:
        self._push(name.encode())

    def mark(self, text: str) -> None:
        self._mark(text.encode())

    def _export(self, table: int) -> int | None:
        return ctypes.addressof(self._callbacks) if table == _CALLBACKS_TABLE else None

    def _module(self, module: int, table: Any, size: Any) -> int:
        if module not in _SLOTS:
            return 0
        if table:
            table[0] = ctypes.addressof(self._tables[module])
        if size:
            size[0] = _SLOTS[module]
        return 1


def _places(slots: Any) -> Any:
    """Return the table where the tool writes its functions. Number 0 is unused; a null ends it."""
    first, width = ctypes.addressof(slots), ctypes.sizeof(ctypes.c_void_p)
    places = [first + width * slot for slot in range(1, len(slots))]
    return (ctypes.c_void_p * (len(slots) + 1))(None, *places, None)


@functools.cache
def connect() -> Nvtx:
    if not (injection := os.environ.get("NVTX_INJECTION64_PATH")):
        raise OSError("nsys is not tracing NVTX in this process")
    return Nvtx(injection)
