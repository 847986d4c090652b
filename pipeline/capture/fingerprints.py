"""Checksums of the first inputs that a model trains on, which show ranks that have the same."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

_UPDATES = 2
"""Reading from a GPU waits for it, so only the steps that never count are looked at."""
_MOST_CALLS, _MOST_TENSORS, _VALUES = 8, 4, 509


class Fingerprints:
    def __init__(self) -> None:
        self._checksums: list[int] = []
        self._are_whole_numbers = False
        self._updates = 0

    def optimizer_returned(self) -> None:
        self._updates += bool(self._checksums)

    def model_called(self, torch: Any, tensors: Iterable[Any]) -> None:
        is_early = self._updates < _UPDATES and len(self._checksums) < _MOST_CALLS
        if not (is_early and torch.is_grad_enabled()):
            return
        data = list(islice(tensors, _MOST_TENSORS))
        if data and all(type(one) is torch.Tensor and not one.requires_grad for one in data):
            with suppress(Exception):  # Sparse tensors, and those under vmap, cannot be read so.
                values = [_some_values(one) for one in data]
                self._checksums.append(zlib.crc32(repr(values).encode()))
                self._are_whole_numbers = not data[0].is_floating_point()

    def describe(self) -> dict[str, Any]:
        return {"checksums": list(self._checksums), "are_whole_numbers": self._are_whole_numbers}


def _some_values(tensor: Any) -> list[Any]:
    """Return a spread of the values, without a copy of the whole tensor."""
    for dimension, size in enumerate(tensor.shape):
        wanted = max(round(_VALUES ** (1 / tensor.dim())), 2)
        tensor = tensor[(slice(None),) * dimension + (slice(None, None, max(size // wanted, 1)),)]
    values: list[Any] = tensor.tolist()
    return values
