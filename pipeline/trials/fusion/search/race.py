"""Drops the tiles that cannot win, checks and times the rest, and measures the winner afresh."""

import operator
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

import torch

from rankscope._base.aten.tiles import Bound, Product, Tile
from rankscope._pipeline.capture.cores import queued_ns
from rankscope._pipeline.trials.fusion.graph import CannotRebuild, first_line
from rankscope._pipeline.trials.fusion.kernel import finisher
from rankscope._pipeline.trials.fusion.search import handover
from rankscope._pipeline.trials.fusion.search.problem import Problem
from rankscope._pipeline.trials.fusion.stopwatch import PairedTimes, compare, interleave

MOST_SHARE, MOST_TIMED = 0.25, 32
_LEAST_TIMED = 4
_LEAST_SHAPES = 3
"""Of a tile's sums. A bound cannot tell how well the compiler does with each, so several run."""
_DOUBT = 1.25
"""The device's rates are measured, and may be too low by this much."""
_HEAT_ROUNDS, _FINALISTS = (1, 3), 5
_MOST_QUEUED = 0.25
"""Of any thread's time. One that shares its core with a busy process waits for half of it."""
WRONG = "its results differ from the eager ones"


class NoKernel(Exception):
    """No tile gave a kernel that works, for the reason in the message."""


@dataclass(frozen=True)
class Standing:
    """The winner against each rival."""

    eager: PairedTimes
    compiled: PairedTimes
    is_disturbed: bool
    """Whether threads had to wait for cores, which the times then measure."""

    @property
    def verdict(self) -> str:
        """A gain must be one over both rivals."""
        if self.is_disturbed:
            return "inconclusive"
        verdicts = (self.eager.verdict, self.compiled.verdict)
        return next(each for each in ("no gain", "inconclusive", "gain") if each in verdicts)

    @property
    def advice(self) -> str:
        if self.verdict == "gain":
            return "use the kernel where no gradient is needed"
        if self.is_disturbed:
            return "search again on idle cores: threads waited for theirs, so the times mean little"
        if self.verdict == "inconclusive":
            return "do not use the kernel yet: its gain is within the noise of the timings"
        rivals = {"eager PyTorch": self.eager, "torch.compile": self.compiled}
        best = min(rivals, key=lambda rival: rivals[rival].speedup.value)
        how = "faster" if (rivals[best].speedup.high or 1) < 1 else "about as fast"
        return f"do not use the kernel: {best} is {how}"


@dataclass
class Race:
    problem: Problem
    generator: ModuleType
    """`cpu_code` or `gpu_code`."""
    product: Product
    folder: Path
    kernels: dict[Tile, Callable[[], Any]] = field(default_factory=dict)
    """Those that gave the right results, which alone are timed."""
    dropped: dict[Tile, str] = field(default_factory=dict)
    """The others, each with its fault."""
    _code: dict[object, str] = field(default_factory=dict)
    _modules: dict[object, Any] = field(default_factory=dict)

    def shortlist(self, bounds: Sequence[Bound]) -> tuple[list[Tile], int]:
        """Return the tiles that are worth timing, and count those that cannot win.

        The tile with the best bound runs first. One whose bound is above that time cannot win.
        """
        ranked = sorted(bounds, key=lambda bound: (bound.least_us, bound.serial_us))
        most = min(MOST_TIMED, max(_LEAST_TIMED, int(MOST_SHARE * len(bounds))))
        fitting = [bound for bound in ranked if bound.busy_us]
        first = next((bound for bound in fitting[:most] if self.enter([bound.tile])), None)
        if first is None:
            raise self._no_kernel()
        (took_us,) = self.times_us([first.tile], _HEAT_ROUNDS)
        to_beat_us = max(took_us, first.least_us) * _DOUBT
        hopeful = [bound.tile for bound in fitting if bound.least_us <= to_beat_us]
        seen: Counter[object] = Counter()
        turns = {}
        for tile in (tile for tile in hopeful if tile not in self.dropped):
            turns[tile] = seen[tile[:2]] * _LEAST_SHAPES // most
            seen[tile[:2]] += 1
        return sorted(turns, key=turns.__getitem__)[:most], len(bounds) - len(hopeful)

    def fastest(self, tiles: Sequence[Tile]) -> Tile:
        """Time all in a short heat, and the best of them at length."""
        if not (entered := self.enter(tiles)):
            raise self._no_kernel()
        heat_us = dict(zip(entered, self.times_us(entered, _HEAT_ROUNDS), strict=True))
        finalists = sorted(entered, key=heat_us.__getitem__)[:_FINALISTS]
        times_us = self.times_us(finalists)
        return finalists[times_us.index(min(times_us))]

    def times_us(self, tiles: Sequence[Tile], *rounds: tuple[int, int]) -> list[float]:
        calls = [self.kernels[tile] for tile in tiles]
        return list(map(median, interleave(calls, finisher(self.problem.device), *rounds)))

    def module_text(self, tile: Tile, about: str = "") -> str:
        family = self.generator.family(tile)
        if family not in self._code:
            self._code[family] = self.generator.source(self.problem, tile)
        sizes = self.generator.sizes(tile, self.product)
        return handover.module_text(self.problem, self._code[family], tile, sizes, about)

    def against_rivals(self, tile: Tile) -> Standing:
        """Check the module as it is handed over, and time it against eager and `torch.compile`.

        The rounds that chose the winner flatter it, so these are new ones.
        """
        problem = self.problem
        module = handover.load(self.module_text(tile), self.folder / "winner.py")
        if reason := module.why_not(*problem.inputs):
            raise NoKernel(f"the kernel refuses the inputs that it was made for: {reason}")
        results = module.kernel(*problem.inputs)
        if not problem.is_solved_by([results] if torch.is_tensor(results) else results):
            raise NoKernel(WRONG)
        torch.compiler.reset()
        compiled = torch.compile(module.eager, fullgraph=True, dynamic=False)
        calls = [partial(each, *problem.inputs) for each in (module.kernel, module.eager, compiled)]
        calls[-1]()
        (own_us, eager_us, compiled_us), is_disturbed = _watched(calls, problem.device)
        return Standing(compare(eager_us, own_us), compare(compiled_us, own_us), is_disturbed)

    def enter(self, tiles: Sequence[Tile]) -> list[Tile]:
        """Build and check the tiles that are new, and return all that work."""
        new = [tile for tile in tiles if tile not in self.kernels and tile not in self.dropped]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as compilers:
            for tile in new:
                if (family := self.generator.family(tile)) not in self._modules:
                    self._modules[family] = self._compiled(tile, compilers)
        for tile in new:
            try:
                self._check(tile)
            except Exception as error:  # Such as too little shared memory. Others may work.
                self.dropped[tile] = first_line(error)
        return [tile for tile in tiles if tile in self.kernels]

    def _compiled(self, tile: Tile, compilers: ThreadPoolExecutor) -> Any:
        path = self.folder / f"family{len(self._modules)}.py"
        return compilers.submit(handover.load, self.module_text(tile), path)

    def _check(self, tile: Tile) -> None:
        module = self._modules[self.generator.family(tile)].result()
        launch = module.prepare(*self.generator.sizes(tile, self.product))
        results = launch(*self.problem.inputs)
        finisher(self.problem.device)()
        is_right = self.problem.is_solved_by(results)
        for result in results:
            # The next tile gets this memory, and must not pass by leaving it as it is.
            result.fill_(torch.nan if result.is_floating_point() else 1)
        if is_right:
            self.kernels[tile] = partial(launch, *self.problem.inputs)
        else:
            self.dropped[tile] = WRONG

    def _no_kernel(self) -> Exception:
        if not self.dropped:
            return CannotRebuild("no tile fits this device")
        return NoKernel(Counter(self.dropped.values()).most_common(1)[0][0])


def _watched(calls: Sequence[Callable[[], Any]], device: str) -> tuple[list[list[float]], bool]:
    """Time the calls, and tell whether this process's threads waited for cores meanwhile."""
    threads = [f"self/task/{task.name}" for task in Path("/proc/self/task").glob("*")]
    before_ns, start_ns = list(map(queued_ns, threads)), time.monotonic_ns()
    times_us = interleave(calls, finisher(device))
    waited_ns = max(map(operator.sub, map(queued_ns, threads), before_ns), default=0)
    return times_us, waited_ns > _MOST_QUEUED * (time.monotonic_ns() - start_ns)
