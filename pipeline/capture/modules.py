"""Names the calls of `nn.Module` in the profiled steps, without tracing all of Python.

It wraps `Module._call_impl` while the window is open. Hooks would turn off the fast path of
`TransformerEncoderLayer` and be pickled into checkpoints.
"""

from __future__ import annotations

import functools
import re
import sys
import weakref
from contextlib import suppress
from typing import Any

from .recorders import Recorder

_MOST_NAMES = 100_000
# The profiler writes names into JSON unescaped, and NVTX ranges get arguments after a comma.
_UNSAFE = re.compile(r"[^\w.\-]")


class ModuleRanges(Recorder):
    """Opens a range of torch's profiler for each call of a module."""

    def __init__(self) -> None:
        self._labels: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._recording = False
        self._original: Any = None
        self._wrapper: Any = None

    def prepare(self, device: Any) -> None:
        """Wrap the modules' calls now, so that the step before the window pays for their names."""
        torch = sys.modules.get("torch")
        # Unlike `record_function` this is no operator, so TorchScript does not trace it.
        new_range = _attribute(torch, "_C._profiler._RecordFunctionFast")
        is_compiling = _attribute(torch, "compiler.is_compiling")
        if torch is None or not new_range or not is_compiling or _has_compiled() or self._wrapper:
            return
        call = self._original = torch.nn.Module._call_impl

        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or _has_compiled():
                return call(module, *args, **kwargs)
            label = self._label(module)
            if not self._recording:
                return call(module, *args, **kwargs)
            opened = new_range(label)
            opened.__enter__()
            try:
                return call(module, *args, **kwargs)
            finally:
                # torch raises here if a profiler was started during the call.
                with suppress(RuntimeError):
                    opened.__exit__(None, None, None)

        # Should the script compile inside the window, these frames are not its to compile.
        if skip_code := _attribute(torch, "_dynamo.eval_frame.skip_code"):
            for code in (wrapper.__code__, _has_compiled.__code__):
                skip_code(code)
        torch.nn.Module._call_impl = self._wrapper = functools.wraps(call)(wrapper)

    def begin_step(self, step: int) -> None:
        self._recording = True

    def finish(self, keep: bool) -> None:
        self._recording = False
        if self._wrapper is not None:
            module = sys.modules["torch"].nn.Module
            # What was compiled inside the window is guarded on the wrapper, which is idle now.
            if module._call_impl is self._wrapper and not _has_compiled():
                module._call_impl = self._original
            self._wrapper = None
        self._labels.clear()

    def _label(self, module: Any) -> str:
        known = self._labels.get(id(module))
        if known is not None and known[0]() is module:
            return known[1]
        if len(self._labels) < _MOST_NAMES:
            self._learn(module)
        return _label("", module)

    def _learn(self, root: Any) -> None:
        """Name each part of a module by its path in the first module called that holds it."""
        try:
            for path, module in root.named_modules():
                known = self._labels.get(id(module))
                if known is None or known[0]() is not module:
                    self._labels[id(module)] = weakref.ref(module), _label(path, module)
        except Exception:  # A module that cannot list its parts must still run.
            return


def _label(path: str, module: Any) -> str:
    kind = _UNSAFE.sub("_", type(module).__name__)
    return f"nn.Module: {_UNSAFE.sub('_', path)} ({kind})" if path else f"nn.Module: {kind}"


def _has_compiled() -> bool:
    """Return whether torch.compile has run: its guards would compile the code again if wrapped."""
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return frames is not None and getattr(frames, "FRAME_COUNTER", 1) > 0


def _attribute(owner: Any, path: str) -> Any:
    """Look up a dotted path without `getattr`, on which torch would import its compiler."""
    for name in path.split("."):
        owner = getattr(owner, "__dict__", {}).get(name)
    return owner
