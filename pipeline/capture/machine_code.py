"""A few instructions as a C function, where Python cannot do and a compiler may be missing."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os


@functools.cache
def load(x86_64: str) -> int | None:
    """Load code given in hex, and return its address. None on other CPUs, or if forbidden."""
    if os.uname().machine != "x86_64":
        return None
    libc, code, size = ctypes.CDLL(None), bytes.fromhex(x86_64), ctypes.c_size_t(mmap.PAGESIZE)
    # Never unmapped, since other threads may run it until the process ends.
    libc.mmap.restype = ctypes.c_ssize_t
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    page = libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, ctypes.c_long(0))
    if page == -1:
        return None
    ctypes.memmove(page, code, len(code))
    refused = libc.mprotect(ctypes.c_void_p(page), size, mmap.PROT_READ | mmap.PROT_EXEC)
    return None if refused else int(page)
