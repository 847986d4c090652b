"""Makes stacks that are fit to pass on, and reads from them what a rank is doing."""

import re
from collections.abc import Iterable

from rankscope._pipeline.store.stalls.states import Frame, Stack

_MOST_FRAMES = 100
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python\d\.\d+t?)/")
_OURS = re.compile(r"(?:^|/)_rankscope_capture/")
_FILE = re.compile(r"[\w./+-]{1,150}\.py|<(?:string|stdin|frozen [\w.]{1,50})>")
_FUNCTION = re.compile(r"\w{1,100}|<\w{1,20}>")
_HIDDEN = "***"


def stack_of(frames: Iterable[tuple[str, int, str]]) -> Stack:
    """Make a stack of files, lines and functions that run from the inside out."""
    stack = []
    for (path, line, function), _ in zip(frames, range(_MOST_FRAMES), strict=False):
        path = path[-4096:]
        if not _OURS.search(path):
            installed = _INSTALLED.match(path)
            file = path[installed.end() :] if installed else path.rpartition("/")[2]
            stack.append(
                Frame(
                    file if _FILE.fullmatch(file) else _HIDDEN,
                    line,
                    function if _FUNCTION.fullmatch(function) else _HIDDEN,
                    bool(installed) or file.startswith(("<frozen", "<string>")),
                )
            )
    return tuple(reversed(stack))


def own_frame(stack: Stack) -> Frame | None:
    """Return the innermost frame of the user's own code, or else of any."""
    return next(reversed([frame for frame in stack if not frame.is_installed] or stack), None)


def up_to_own_frame(stack: Stack) -> Stack:
    own = [at for at, frame in enumerate(stack) if not frame.is_installed]
    return stack[: own[-1] + 1] if own else stack


def is_computing(stack: Stack) -> bool:
    """Tell whether a stack is inside a model or an optimizer."""
    return any(frame.file.startswith(("torch/nn/modules/", "torch/optim/")) for frame in stack)


def collective_in(stack: Stack) -> str | None:
    """Return the function of torch.distributed that a stack ends in."""
    is_a_call = stack and stack[-1].file == "torch/distributed/distributed_c10d.py"
    return stack[-1].function if is_a_call else None
