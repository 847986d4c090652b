"""What a report may quote of a failure: where it happened and its kind, but no free text.

A program's output and an exception's message can hold anything, such as the arguments.
"""

import errno
import functools
import os
import re

from rankscope._base.wording import counted
from rankscope._pipeline.campaign import harmless

_MESSAGES = (
    r"(?:CUDA|HIP|XPU) out of memory",
    r"(?:CUDA|HIP|NCCL|cuDNN) error",
    r"can't allocate memory|std::bad_alloc|[Oo]ut of memory|^Killed$",
    r"No module named '[a-z_][a-z_.\d]{0,40}'",
    r"device-side assert triggered|an illegal memory access|invalid device ordinal",
    r"mat1 and mat2 shapes cannot be multiplied(?: \(\d+x\d+ and \d+x\d+\))?",
    r"Expected all tensors to be on the same device|size mismatch",
    r"Expected to have finished reduction|Watchdog caught collective operation timeout",
    r"Connection closed by peer|Timed out waiting|DataLoader worker",
    r"division by zero|index out of range|Segmentation fault|Bus error|command not found",
    r"unrecognized arguments|the following arguments are required|invalid choice",
    r"not supported on ScriptModules",
    r"[Ii]nvalid (?:account|partition|qos|generic resource|feature)",
    r"Requested (?:node configuration is not available|time limit is invalid)",
    r"Job violates accounting/QOS policy|it would wait for ever: [A-Za-z]+",
)
_TYPE = r"(?:[a-z_][a-z\d_]*\.)*_?(?:[A-Z]{1,5}[a-z]{1,20}\d{0,2})+"
_EXCEPTION = re.compile(
    rf"(?:{_TYPE}|(?:\w+\.)*[A-Z]{{0,6}})(?:Error|Exception|Exit|Interrupt)(?![\w.])"
)
_ANY_EXCEPTION = re.compile(rf"{_TYPE}(?=:|$)")
_RANK = re.compile(r"^\[rank\d+\]: ?")
_FRAME = re.compile(r'\s*File "(.*)", line (\d+)(,? in (?:<\w+>|[A-Za-z_]\w*))?')
_TRACEBACK = "Traceback (most recent call last):"
_IN_BRACKETS = re.compile(r" \((.*)\)", re.DOTALL)
_PATH = re.compile(r"""\S*://\S*|(?<![^\s'"`=\[])/\S*[^\s.,:;'"`\]]""")


@functools.cache
def _known_messages() -> re.Pattern[str]:
    of_the_system = sorted(map(os.strerror, errno.errorcode), key=len, reverse=True)
    return re.compile("|".join([*_MESSAGES, *map(re.escape, of_the_system)]))


def _gist(text: str, follows_a_frame: bool = False) -> str:
    """Return the exception's type and any well-known message, as `OSError: Permission denied`."""
    kind = _EXCEPTION.match(text) or (follows_a_frame and _ANY_EXCEPTION.match(text))
    message = _known_messages().search(text)
    return ": ".join(found[0] for found in (kind, message) if found)


def of_reason(reason: str | None) -> str | None:
    """Return rankscope's own sentence without others' words, which are in brackets and paths."""

    def bracket(found: re.Match[str]) -> str:
        is_ours = all(map(harmless.is_value, found[1].split())) and len(found[1]) < 30
        gist = found[1] if is_ours else _gist(found[1], follows_a_frame=True)
        return f" ({gist})" if gist else ""

    if reason is None:
        return None
    return _PATH.sub(lambda path: harmless.file_name(path[0]), _IN_BRACKETS.sub(bracket, reason))


def of_output(text: str | None) -> str | None:
    """Return the frames of a traceback without their source, and the gist of each other line."""
    if text is None:
        return None
    kept, left_out, in_traceback = [], 0, False
    for line in (_RANK.sub("", line) for line in text.splitlines()):
        if line == _TRACEBACK:
            kept.append(line)
        elif frame := _FRAME.fullmatch(line):
            file = frame[1] if frame[1] == "<string>" else harmless.file_name(frame[1])
            kept.append(f'  File "{file}", line {frame[2]}{frame[3] or ""}')
            in_traceback = True
        elif not (in_traceback and line.startswith(" ")):
            gist, in_traceback = _gist(line, in_traceback), False
            kept += [gist] if gist else []
            left_out += gist != line
    if left_out:
        kept.append(f"(The full text of {counted(left_out, 'line')} is only in the run's log.)")
    return "\n".join(kept)
