"""Tells from the stacks of a process whether it waits for other ranks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

Line = tuple[str, int, str]
"""A file, a line and a function."""

_OURS = "/_rankscope_capture/"
_BACKWARD = re.compile(r"/torch/autograd/(graph|__init__)\.py$")
_OF_AUTOGRAD = re.compile(r"/torch/(autograd|utils/checkpoint|distributed|_dynamo|_functorch)")
_WAITING_FILE = re.compile(
    r"/(torch/distributed/(?!checkpoint/)|torch/(futures|nn/parallel/distributed)|horovod/|mpi4py/"
    r"|deepspeed/comm/)"
)
# Calls of C leave no frame, so only their line shows them. A copy from a GPU waits for its queue.
_WAITING_CALL = re.compile(
    r"\.(item|cpu|tolist|wait|Wait\w*|[Bb]arrier|[Bb]cast|[Aa]ll(reduce|gather|toall)\w*)\("
    r"|_cuda_synchronize|\.synchronize\(|(?i:comm\w*\.(send|recv|gather|scatter|reduce)\w*\()"
)


def of_training(own: Sequence[Line], others: Iterable[Sequence[Line]]) -> list[Line]:
    """Return the training thread's stack, from the inside out, with autograd's thread on top."""
    if own and _BACKWARD.search(own[0][0]):
        for stack in others:
            if stack and _OF_AUTOGRAD.search(stack[-1][0]):
                return [*stack, *own]
    return list(own)


def is_in_capture(stack: Sequence[Line]) -> bool:
    """Tell whether a rank is busy with its window, as when it saves its trace."""
    return any(file.endswith(f"{_OURS}rank.py") for file, _, _ in stack)


def is_waiting(stack: Sequence[Line]) -> bool:
    if is_in_capture(stack):
        return True
    if any(name == "<module>" and "/torch/" in file for file, _, name in stack):
        return False  # It is importing torch.
    file, number, _ = next((line for line in stack if _OURS not in line[0]), ("", 0, ""))
    is_known = _WAITING_FILE.search(file) or _BACKWARD.search(file)
    return bool(is_known or _WAITING_CALL.search(_source(file, number)))


def _source(file: str, number: int) -> str:
    """Return a line of a script or a package. Python's own library waits for no rank."""
    path = Path(file)
    is_pythons = re.search(r"/lib(64)?/python3\.\d+t?/(?!.*-packages/)", file)
    with suppress(OSError, ValueError, StopIteration):
        if path.suffix == ".py" and not is_pythons and path.is_file():
            with path.open(errors="replace") as lines:
                return next(islice(lines, number - 1, None))
    return ""
