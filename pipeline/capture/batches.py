"""Counts the samples that reached the model in a step, unless the calls allow two readings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

_MOST_ITEMS = 32
_MOST_CHANNELS = 4


class Entry(NamedTuple):
    """A top-level call of a model with data, as opposed to another module's output."""

    module: int
    size: int | None
    backward: int
    """The number of backward passes before it, which tells micro-batches apart."""
    update: int
    """The number of optimizer calls before it."""
    tokens: int | None = None
    is_a_stage: bool = False
    """Of a schedule of torch's, which may go backward through `autograd.grad`, unseen."""


def tensors_in(value: Any, tensor_type: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, tensor_type):
        if value.dim() and not value.is_nested:
            yield value
    elif depth and isinstance(value, (tuple, list, dict, Mapping)):  # Mapping's test is slow.
        items = value if isinstance(value, (tuple, list)) else value.values()
        for item in islice(items, _MOST_ITEMS):
            yield from tensors_in(item, tensor_type, depth - 1)


def batch_size(tensors: Sequence[Any], time_major: bool, loader_size: int | None) -> int | None:
    """Return the batch size of one call. `loader_size` is that of the latest DataLoader."""
    if not tensors:
        return None
    shapes = [tuple(tensor.shape) for tensor in tensors]
    first = shapes[0]
    if all(len(shape) == 1 for shape in shapes) and tensors[0].is_floating_point():
        return None  # One sample's features look like this too.
    if len(shapes) > 1 and all(len(s) == 3 and s[0] <= _MOST_CHANNELS for s in shapes):
        return None  # So does a list of images.
    if first[0] == loader_size:
        return loader_size
    if len(first) > 1 and first[1] == loader_size:
        return loader_size if time_major else None
    if time_major or any(shape[0] != first[0] for shape in shapes):
        return None
    return None if loader_size is None and _is_rearranged(tensors[0]) else int(first[0])


def _is_rearranged(tensor: Any) -> bool:
    """Return whether a view swaps its first two dimensions, or folds two into its first."""
    base, shape = tensor._base, tuple(tensor.shape)
    if base is None or len(shape) < 2:
        return False
    whole = tuple(base.shape)
    if whole[-len(shape) :] == (shape[1], shape[0], *shape[2:]):
        return bool(tensor.stride(0) < tensor.stride(1))
    if len(whole) <= len(shape) or whole[1 - len(shape) :] != shape[1:]:
        return False
    outer, inner = whole[-len(shape) - 1], whole[-len(shape)]
    return bool(min(outer, inner) > 1 and outer * inner == shape[0])


def loaded_size(tensors: Iterator[Any], loader_size: int) -> int:
    """Count the samples in a loader's batch: fewer than it was set to only if all tensors agree."""
    first = next(tensors, None)
    if first is None or first.shape[0] >= loader_size:
        return loader_size
    is_short = all(tensor.shape[0] == first.shape[0] for tensor in tensors)
    return int(first.shape[0]) if is_short else loader_size


def count_samples(entries: Sequence[Entry], loaded: Sequence[int], backwards: int) -> int | None:
    """Count a step's samples, from its calls, its loaders' batch sizes and its backward passes."""
    if len(entries) == 1:
        return entries[0].size
    sizes = [entry.size for entry in entries if entry.size is not None]
    if not entries or len(sizes) < len(entries):
        return None
    passes = [list(calls) for _, calls in groupby(entries, key=lambda entry: entry.backward)]
    modules = [[entry.module for entry in calls] for calls in passes]
    is_one_update = len({entry.update for entry in entries}) == 1
    if (
        is_one_update
        and all(called == modules[0] and len(set(called)) == len(called) for called in modules)
        and all(len({entry.size for entry in calls}) == 1 for calls in passes)
    ):
        return sum(calls[0].size or 0 for calls in passes)
    # A pipeline's stages run several micro-batches forward first, but each goes backward alone.
    totals: Counter[int] = Counter()
    for entry in entries:
        totals[entry.module] += entry.size or 0
    goes_alone = backwards == len(entries) or all(entry.is_a_stage for entry in entries)
    if is_one_update and goes_alone and len(set(totals.values())) == 1:
        return totals[entries[0].module]
    # A GAN or a Siamese network may see the same samples twice. Only the loader can tell.
    return sum(loaded) if set(sizes) == set(loaded) else None


class Supply:
    """Holds a step's count to what its DataLoaders gave.

    The model sees more rows than that if views or frames are folded into the batch, or if it goes
    over the same batch several times.
    """

    def __init__(self) -> None:
        self._ahead = 0
        """Samples that were loaded before they were needed, up to one step's worth."""

    def limit(self, seen: int | None, loaded: Sequence[int]) -> int | None:
        if not seen:
            return seen
        given = sum(loaded)
        stock = self._ahead + given
        self._ahead = max(0, min(seen, stock - seen))
        if not given or seen <= stock:
            return seen
        # A loader of single items may hold whole batches.
        return given if max(loaded) > 1 and seen % given == 0 else None
