"""Times every step of a job by the host's clock, in blocks that grow so that their number does not.

A GPU runs behind its host by a bounded amount, so sums over many steps are right there too.
"""

from __future__ import annotations

import time
from typing import Any

from .cores import queued_ns
from .memory import gpu_bytes, gpu_limit_bytes, memory_limit_bytes, private_bytes
from .pace import ALWAYS_WARMUP
from .pauses import Pauses
from .steps import StepEnd

MOST_BLOCKS, MOST_BLOCKS_OF_OTHER_RANKS = 512, 32
_KINDS = ("plain", "evaluating", "rolling", "stalled", "profiled")
_PAUSES = {"evaluating": "evaluation", "rolling": "rollout"}
_SUMS = (
    *(f"{kind}_{unit}" for kind in _KINDS for unit in ("steps", "ns")),
    *("saves", "checkpoint_ns", "input_ns", "queued_ns"),
    *("samples", "tokens", "counted_steps"),
)
_MORE_CALLS = 3
"""An evaluation calls models without gradients this many times as often as a usual step does."""
_SANITY_CALLS = 2
"""Lightning validates two batches before it trains, which says nothing of a period."""
_STALL_FACTOR, _SHORTEST_STALL_NS = 5, 10**9
_RECENT_STEPS = 10

MARKS = {"started": time.perf_counter_ns()}
"""When the process passed each point of its start-up."""


def reached(point: str) -> None:
    MARKS.setdefault(point, time.perf_counter_ns())


class Journal:
    def __init__(self, pauses: Pauses, rank: int, first: StepEnd) -> None:
        self.steps = 0
        self._pauses = pauses
        self._most = MOST_BLOCKS_OF_OTHER_RANKS if rank else MOST_BLOCKS
        self._blocks: list[dict[str, int]] = []
        self._width, self._room = 1, 0
        self._marks = {**MARKS, "called": first.began.host_ns}
        self._last_ns, self._counters = first.began.host_ns, self._read_counters()
        self._ended_at_ns = self._own_ns = 0
        self.recent_ns = 0.0
        self._usual_calls: int | None = None
        self._last_kind = "plain"
        self._seen: dict[str, dict[str, Any]] = {}
        self.expected: dict[str, float | None] = {}
        """The pauses that are foreseen, with their periods where those are stated."""
        self.device: Any = None
        self._limit_bytes, self._gpu_limit_bytes = memory_limit_bytes(), 0
        self._startup_queued_ns = 0

    def lap(self, step: StepEnd, is_profiled: bool) -> None:
        counters, self._ended_at_ns = self._read_counters(), time.time_ns()
        grown = {name: counters[name] - self._counters[name] for name in counters}
        duration_ns = max(step.ended.host_ns - self._last_ns - grown["checkpoint_ns"], 0)
        self._counters, self._last_ns = counters, step.ended.host_ns
        kind = self._last_kind = self._kind(step, duration_ns, is_profiled)
        if kind in _PAUSES and (self.steps or step.idle_calls > _SANITY_CALLS):
            self._saw(_PAUSES[kind], step.idle_place)
        if grown["checkpoint_ns"]:
            self._saw("checkpoint", None)
        if self.steps < ALWAYS_WARMUP:
            self._marks["warm"] = step.ended.host_ns
            self._startup_queued_ns = counters["queued_ns"]
        else:
            block = self._block()
            block[f"{kind}_steps"] += 1
            block[f"{kind}_ns"] += duration_ns
            block["counted_steps"] += step.samples is not None
            block["samples"] += step.samples or 0
            block["tokens"] += step.tokens or 0
            block["saves"] += bool(grown["checkpoint_ns"])
            for name in grown if kind == "plain" else ["checkpoint_ns"]:
                block[name] += grown[name]
            if not self._room:
                block["private_bytes"] = private_bytes()
                block["gpu_bytes"] = gpu_bytes(self.device)
                if len(self._blocks) % _RECENT_STEPS == 1:
                    self._gpu_limit_bytes = gpu_limit_bytes(self.device)
        self.steps += 1

    def resume(self) -> None:
        """Leave the time since the last step, in which a trace was saved, out of the next one."""
        now_ns = time.perf_counter_ns()
        self._own_ns += now_ns - self._last_ns
        self._last_ns = now_ns

    @property
    def last_pause(self) -> str | None:
        """The `evaluation` or `rollout` that the latest step had."""
        return _PAUSES.get(self._last_kind)

    def awaits_a_pause(self, most_s: float, last_step: int) -> bool:
        """Return whether the period of some pause is unknown, and could show within both limits."""
        seen = {kind: own for kind, own in self._seen.items() if own["count"]}
        # Rollouts and evaluations look alike in the code.
        awaited = (self.expected.keys() - ({"evaluation"} if "rollout" in seen else set())) | {
            *seen
        }
        due = (self._earliest(seen.get(kind), self.expected.get(kind)) for kind in awaited)
        return any(
            self.steps <= step <= last_step and (step - self.steps) * self.recent_ns < most_s * 1e9
            for step in due
        )

    def _earliest(self, seen: dict[str, Any] | None, period: float | None) -> float:
        """Return the first step that could settle a pause's length and period, or -1 if one has."""
        if period:
            is_timed = seen and seen["last"] >= ALWAYS_WARMUP
            return (
                -1 if is_timed or self.steps > period + ALWAYS_WARMUP else max(period, self.steps)
            )
        if seen is None:
            return 2 * self.steps
        return -1 if seen["count"] > 1 else max(2 * seen["first"], self.steps)

    def describe(self, is_whole: bool) -> dict[str, Any]:
        blocks = [dict(block) for block in list(self._blocks)]
        for block in blocks[-1:]:
            block["private_bytes"] = block["private_bytes"] or private_bytes()
        return {
            "is_whole": is_whole,
            "steps": self.steps,
            "marks_ns": {at: ns - MARKS["started"] for at, ns in dict(self._marks).items()},
            "blocks": {name: [block[name] for block in blocks] for name in self._empty_block()},
            "pauses": {
                kind: {**seen, "period": self.expected.get(kind)}
                for kind, seen in dict(self._seen).items()
            },
            "own_ns": self._own_ns,
            "since_ns": max(time.perf_counter_ns() - self._last_ns, 0),
            "last_step_at_ns": self._ended_at_ns,
            "recent_ns": round(self.recent_ns),
            "memory_limit_bytes": self._limit_bytes,
            "gpu_limit_bytes": self._gpu_limit_bytes,
            "startup_queued_ns": self._startup_queued_ns,
        }

    def _read_counters(self) -> dict[str, int]:
        counted = self._pauses.counters
        return {
            "checkpoint_ns": counted["checkpoint_ns"],
            "input_ns": counted["input_ns"] + counted["loader_start_ns"],
            "queued_ns": queued_ns(),
        }

    def _kind(self, step: StepEnd, duration_ns: int, is_profiled: bool) -> str:
        """Sort a step. What happens in two steps in a row is part of the training from then on."""
        if step.idle_calls > _MORE_CALLS * (self._usual_calls or 0):
            if self._last_kind not in _PAUSES:
                return "rolling" if step.is_rollout else "evaluating"
            if (seen := self._seen.get(_PAUSES[self._last_kind])) and seen[
                "last"
            ] == self.steps - 1:
                seen["count"] -= 1
        self._usual_calls = step.idle_calls
        if is_profiled:
            return "profiled"
        recent_ns = self.recent_ns
        is_long = duration_ns > max(_STALL_FACTOR * recent_ns, recent_ns + _SHORTEST_STALL_NS)
        if is_long and recent_ns and self._last_kind != "stalled":
            return "stalled"
        if self.steps:
            starts_anew = is_long or not recent_ns or self.steps <= ALWAYS_WARMUP
            self.recent_ns += (duration_ns - recent_ns) / (1 if starts_anew else _RECENT_STEPS)
        return "plain"

    def _saw(self, kind: str, place: str | None) -> None:
        seen = self._seen.get(kind)
        first, count = (seen["first"], seen["count"]) if seen and seen["count"] else (self.steps, 0)
        self._seen[kind] = {"count": count + 1, "first": first, "last": self.steps, "place": place}

    def _block(self) -> dict[str, int]:
        if not self._room:
            if len(self._blocks) == self._most:
                pairs = zip(self._blocks[::2], self._blocks[1::2])
                self._blocks = [
                    {**b, **{name: a[name] + b[name] for name in _SUMS}} for a, b in pairs
                ]
                self._width *= 2
            self._blocks.append(self._empty_block())
            self._room = self._width
        self._room -= 1
        return self._blocks[-1]

    @staticmethod
    def _empty_block() -> dict[str, int]:
        return dict.fromkeys((*_SUMS, "private_bytes", "gpu_bytes"), 0)
