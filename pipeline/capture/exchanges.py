"""What a rank exchanges with others in its first steps, which shows who works on its samples.

Only shapes are read, never values, so a GPU is not synchronised.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_WATCHED_UPDATES = 3
_WATCHED_CALLS = {True: 256, False: 8}
"""Of a model, with and without gradients. They end the watch where no optimizer does."""
_MOST_EXCHANGES = 256


class NotedExchange(NamedTuple):
    """One kind of exchange. `pipeline/store/context.py` describes the fields."""

    op: str
    members: str
    phase: str | None = None
    dimensions: int = 0
    differentiable: bool = False
    like_batch: bool = False
    like_parameter: bool = False


class Exchanges:
    def __init__(self) -> None:
        self.watching = True
        self.input: tuple[int, ...] = ()
        """The shape of the first tensor in the latest call of a model."""
        self.schedule: dict[str, Any] | None = None
        self.group_names: set[tuple[str, str]] = set()
        self.peers: set[tuple[int, int]] = set()
        self._phase = "update"
        self._elements: dict[NotedExchange, int] = {}
        self._calls = dict(_WATCHED_CALLS)
        self._updates = 0
        self._trains = False
        self._parameters: set[tuple[int, ...]] = set()

    def rows(self) -> list[dict[str, Any]]:
        return [{**kind._asdict(), "elements": n} for kind, n in self._elements.copy().items()]

    def describe(self) -> dict[str, Any]:
        """Return the facts for the rank's context."""
        return {
            "exchanges": self.rows(),
            "schedule": self.schedule,
            "group_names": sorted(self.group_names.copy()),
            "peers": sorted(self.peers.copy()),
        }

    def model_found(self, model: Any) -> None:
        for parameter in model.parameters():
            local = getattr(parameter, "_local_tensor", parameter)  # of a DTensor
            with suppress(RuntimeError):  # A lazy module's have no shape yet.
                self._parameters |= {tuple(parameter.shape), tuple(local.shape)}

    def model_called(self, with_gradients: bool) -> bool:
        """Count a call of the model, and return whether it is watched."""
        if self._trains and not with_gradients:
            return False
        self._calls[with_gradients] -= 1
        self.watching = self._updates < _WATCHED_UPDATES and self._calls[with_gradients] >= 0
        if self.watching:
            self._phase = "model"
        return self.watching

    def model_returned(self) -> None:
        if self._phase == "model":
            self._phase = "forward"

    def backward_called(self) -> None:
        self._phase, self._trains = "backward", True

    def backward_returned(self) -> None:
        self._phase = "update"

    def optimizer_returned(self) -> None:
        self._phase = "update"
        self._updates += self._trains
        self.watching = self.watching and self._updates < _WATCHED_UPDATES

    def state(self, op: str, members: str) -> None:
        """Note a fact without a tensor, such as the ranks of a DDP model."""
        self._add(NotedExchange(op, members), 0)

    def add(self, op: str, members: str, shape: tuple[int, ...], differentiable: bool) -> None:
        # A model that is no module shows its forward pass only in this way.
        phase = "forward" if differentiable and self._phase == "update" else self._phase
        likeness = self._is_like_batch(shape), shape in self._parameters
        kind = NotedExchange(op, members, phase, len(shape), differentiable, *likeness)
        self._add(kind, math.prod(shape))

    def _add(self, kind: NotedExchange, elements: int) -> None:
        if len(self._elements) < _MOST_EXCHANGES:
            self._elements[kind] = max(elements, self._elements.get(kind, 0))

    def _is_like_batch(self, shape: tuple[int, ...]) -> bool:
        """Return whether a shape has a row for each sample or each token, or is time-major."""
        if len(shape) < 2 or not self.input:
            return False
        batch = self.input[0]
        is_time_major = len(shape) > 2 and shape[1] == batch
        return shape[0] in (batch, math.prod(self.input[:2])) or is_time_major


def as_text(members: Sequence[int]) -> str:
    """Write ranks as text: evenly spaced ones as `start:stop:step`, as there may be thousands."""
    ranks = sorted(members)
    if len(ranks) > 2:
        even = range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0])
        if ranks == list(even):
            return f"{even.start}:{even.stop}:{even.step}"
    return ",".join(map(str, ranks))
