"""torch's `emit_nvtx`, also without a GPU and in a build without CUDA.

Such a build has the observer that names operators, and lacks only the object through which it
calls NVTX. We register one. Its methods are machine code, because Python callbacks would take the
GIL on threads that hold gloo's locks.
"""

from __future__ import annotations

import ctypes
import functools
import re
import struct
from pathlib import Path
from typing import Any

from . import gloo_workers, machine_code
from .nvtx import Nvtx

_REGISTER = "_ZN5torch8profiler4impl19registerCUDAMethodsEPNS1_13ProfilerStubsE"
_REGISTERED = "_ZN5torch8profiler4impl9cudaStubsEv"
_RETURN_TRUE = "b801000000 c3"  # mov eax, 1; ret
_CALL_WITHOUT_THIS = "4889f7 48b8{} ffe0"  # mov rdi, rsi; mov rax, ADDRESS; jmp rax
_DESTRUCTORS = 2

_restore: list[Any] = []


def enable(torch: Any, nvtx: Nvtx, record_shapes: bool) -> bool:
    """Returns False where it cannot be done."""
    if not torch.version.cuda and not _lend_stubs(torch, nvtx):
        return False
    # Not `emit_nvtx` itself, which insists on synchronising a GPU.
    profiler = torch.autograd.profiler
    flags = (record_shapes, False, False, False, False)
    state = profiler.ProfilerState.NVTX
    getattr(profiler, "_run_on_profiler_start", lambda: None)()
    profiler._enable_profiler(
        profiler.ProfilerConfig(state, *flags, profiler._ExperimentalConfig()), set()
    )
    return True


def disable(torch: Any) -> None:
    profiler = torch.autograd.profiler
    try:
        gloo_workers.let_finish()
        profiler._disable_profiler()
        getattr(profiler, "_run_on_profiler_stop", lambda: None)()
    finally:
        while _restore:
            _restore.pop()()


def _lend_stubs(torch: Any, nvtx: Nvtx) -> bool:
    home = Path(torch.__file__).parent
    try:
        library = ctypes.CDLL(torch._C.__file__)
        register, registered = library[_REGISTER], library[_REGISTERED]
        header = (home / "include/torch/csrc/profiler/stubs/base.h").read_text()
    except (OSError, AttributeError):
        return False
    registered.restype = ctypes.c_void_p
    register.argtypes, register.restype = [ctypes.c_void_p], None
    own = registered()
    stubs = _stubs(own, tuple(re.findall(r"virtual [\w:]+ (\w+)\(", header)), nvtx)
    if stubs is None:
        return False
    register(ctypes.addressof(stubs[0]))
    _restore.append(lambda: register(own))
    return True


@functools.cache
def _stubs(own: int, methods: tuple[str, ...], nvtx: Nvtx) -> tuple[Any, Any] | None:
    """torch's own object with four methods replaced, in the order of the header that it ships."""

    def forward(address: int) -> int | None:
        return machine_code.load(_CALL_WITHOUT_THIS.format(struct.pack("<Q", address).hex()))

    ours = {
        "mark": forward(nvtx.mark_address),
        "rangePush": forward(nvtx.push_address),
        "rangePop": nvtx.pop_address,
        "enabled": machine_code.load(_RETURN_TRUE),
    }
    if not all(ours.values()) or not set(ours) <= set(methods):
        return None
    kind = ctypes.c_void_p * (len(methods) + _DESTRUCTORS)
    table = kind(*kind.from_address(ctypes.c_size_t.from_address(own).value))
    for name, address in ours.items():
        table[methods.index(name)] = address
    return ctypes.c_void_p(ctypes.addressof(table)), table
