"""Keep work that is still in flight from writing into a profiler that has been stopped.

A collective, send or receive takes a copy of its thread's state, and with it the profiler. When
it ends, `onFunctionExit` (profiler_kineto.cpp) writes its time into a block of events, which
stopping the profiler has freed (`materialize` in collection.cpp). The process then crashes at
some later time. Waiting is no cure, as the work may need a peer to reach a later step.

All those copies reach the profiler through one `ThreadLocalDebugInfo`, and record nothing if it
is empty. So the thread gets a new one for itself, and the shared one is emptied.
"""

from __future__ import annotations

import ctypes
from typing import Any

_CURRENT = "_ZN3c1020ThreadLocalDebugInfo7currentEv"
_GET, _POP, _PUSH = (
    f"_ZN5torch8profiler4impl17ProfilerStateBase{name}"
    for name in ("3getEb", "3popEb", "4pushEOSt10shared_ptrIS2_E")
)


class _SharedPointer(ctypes.Structure):
    # The padding makes C return it through memory, as C++ does a shared_ptr.
    _fields_ = (("target", ctypes.c_void_p), ("rest", ctypes.c_void_p * 3))


def detach(torch: Any) -> None:
    """Cut work in flight off from this thread's profiler, unless torch has another layout."""
    try:
        library = ctypes.CDLL(torch._C.__file__)
        current, get, pop, push = (library[name] for name in (_CURRENT, _GET, _POP, _PUSH))
    except (OSError, AttributeError):
        return
    current.restype = pop.restype = _SharedPointer
    get.restype, push.restype = ctypes.c_void_p, None
    is_global = ctypes.c_bool(False)
    if not (profiler := get(is_global)):
        return
    # The references that we take are never given back, so neither object is freed under us.
    first_member = ctypes.c_void_p.from_address(current().target)
    if first_member.value == profiler:
        push(ctypes.byref(pop(is_global)))
        first_member.value = None
