"""Times collectives and sends among all ranks, through the library that the training used."""

from __future__ import annotations

import socket
import statistics
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from .clock import on_gpu, synchronize

_CLOCK_ROUNDS = 12
_REPEATS = 3
_FLOATS = [4**power for power in range(5, 13)]
"""From 4 kB to 67 MB."""
_LONG_ENOUGH_NS = 100_000_000


class World(NamedTuple):
    rank: int
    size: int
    device: Any
    add_up: Callable[[Any], Any]
    distributed: Any
    """torch.distributed, or None under Horovod, which cannot send to one rank."""

    @property
    def on_device(self) -> bool:
        return on_gpu(self.device)

    def zeros(self, count: int, dtype: str = "float32") -> Any:
        torch = sys.modules["torch"]
        return torch.zeros(count, dtype=getattr(torch, dtype), device=self.device or "cpu")

    def gathered(self, number: int) -> list[int]:
        numbers = self.zeros(self.size, "int64")
        numbers[self.rank] = number
        self.add_up(numbers)
        return list(numbers.tolist())

    def timed_ns(self, action: Callable[[], Any]) -> int:
        """Time an action, from a start that all ranks share."""
        self.gathered(0)
        start = time.perf_counter_ns()
        action()
        synchronize(self.device)
        return time.perf_counter_ns() - start


def world_of(device: Any) -> World | None:
    distributed, horovod = map(sys.modules.get, ("torch.distributed", "horovod.torch"))
    if horovod and horovod.is_initialized() and horovod.size() > 1:
        return World(
            horovod.rank(),
            horovod.size(),
            device if on_gpu(device) else None,
            lambda tensor: horovod.allreduce_(tensor, op=horovod.Sum, name="rankscope.probe"),
            None,
        )
    if distributed and distributed.is_available() and distributed.is_initialized():
        size, backend = distributed.get_world_size(), str(distributed.get_backend())
        place = device if on_gpu(device) and backend != "gloo" else None
        if size > 1:
            return World(distributed.get_rank(), size, place, distributed.all_reduce, distributed)
    return None


def clock(world: World) -> list[tuple[int, int]]:
    """Read the wall clock before and after tiny all-reduces. All ranks are in each at once."""
    tensor, rounds = world.zeros(1), []
    for _ in range(_CLOCK_ROUNDS):
        start = time.time_ns()
        world.add_up(tensor)
        rounds.append((start, time.time_ns()))
    return rounds


def links(world: World) -> dict[str, Any]:
    if world.on_device:
        sys.modules["torch"].cuda.set_device(world.device)  # each thread has its own
    sweep = list(_sweep(world))
    sends = _sends(world, sweep[-1][0] // 4) if world.distributed else []
    return {"all_reduce": sweep, "received": list(sends)}


def _sweep(world: World) -> Iterator[tuple[int, int]]:
    """Yield bytes and time of all-reduces, for sizes up to the first that shows the bandwidth."""
    for floats in _FLOATS:
        reduce = partial(world.add_up, world.zeros(floats))
        _, *times = (world.timed_ns(reduce) for _ in range(1 + _REPEATS))
        slowest = max(world.gathered(round(statistics.median(times))))
        yield 4 * floats, slowest
        if slowest > _LONG_ENOUGH_NS:
            return


def _sends(world: World, floats: int) -> Iterator[tuple[int, int, int]]:
    """Yield sender, bytes and time for each neighbouring node. Ranks pair up by their place."""
    hosts = world.gathered(zlib.crc32(socket.gethostname().encode()))
    nodes: dict[int, list[int]] = {}
    for rank, host in enumerate(hosts):
        nodes.setdefault(host, []).append(rank)
    tensor = world.zeros(floats)
    for pairs in rounds_of_pairs(list(nodes.values())):
        senders = {receiver: sender for sender, receiver in pairs.items()}
        action: Callable[[], Any] = _nothing
        if world.rank in pairs:
            action = partial(world.distributed.send, tensor, pairs[world.rank])
        elif world.rank in senders:
            action = partial(world.distributed.recv, tensor, senders[world.rank])
        # The first send also makes the connection.
        time_ns = min(world.timed_ns(action) for _ in range(2))
        if world.rank in senders:
            yield senders[world.rank], 4 * floats, time_ns


def rounds_of_pairs(nodes: list[list[int]]) -> Iterator[dict[int, int]]:
    """Yield senders and receivers, so that each node sends to both neighbours, one at a time."""
    # The last node's neighbour is the first.
    neighbours = list(zip(nodes, nodes[1:]))
    closing = [(nodes[-1], nodes[0])] if len(nodes) > 2 else []
    for together in (neighbours[::2], neighbours[1::2], closing):
        pairs = {one: other for left, right in together for one, other in zip(left, right)}
        if pairs:
            yield pairs
            yield {other: one for one, other in pairs.items()}


def _nothing() -> None:
    pass
