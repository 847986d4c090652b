"""A run's pipelines, checked against their measured steps, and ready to answer "what if"."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.balance import middle_ranks
from rankscope._analysis.replay.lateness.noise import FEWEST_STEPS, always_slower
from rankscope._analysis.replay.pipelines.alone import slowness_ns
from rankscope._analysis.replay.pipelines.assembly import Pipelines, pipelines_of
from rankscope._analysis.replay.pipelines.program import Program
from rankscope._analysis.replay.run_replay import MOST_ERROR
from rankscope._base.wording import percent
from rankscope._pipeline.store.schema import Array

_LARGE = 0.1
"""An excess that needs no statistics, as a share of a step."""


@dataclass(frozen=True)
class PipelineReplay:
    """Arrays are by step, pipeline and stage. Steps are as profiled, and only shares are told."""

    pipelines: Pipelines
    unprofiled_us: float | None
    slowness_ns: Array | None
    """Of a lone pipeline's ranks, by step and stage."""

    @property
    def program(self) -> Program:
        return self.pipelines.program

    @property
    def own_ns(self) -> Array:
        return self.pipelines.own_ns

    @cached_property
    def error_share(self) -> float:
        """The first stages' unchanged replay over their measured time, less 1, at the median."""
        first_ns = self.program.posted_ns[..., self.program.stage == 0].min(axis=-1)
        took_ns = self.pipelines.parts["took_ns"][..., 0].clip(min=1)
        return float(np.median((self._finish_ns[..., 0] - first_ns) / took_ns) - 1)

    @cached_property
    def _finish_ns(self) -> Array:
        return self.program.finish_ns()

    @cached_property
    def rest_ns(self) -> Array:
        """Each step beyond its slowest pipeline: reducing gradients, the update and the loop."""
        steps_ns = self.pipelines.parts["step_ns"].mean(axis=(1, 2))
        rest_ns = steps_ns - self._finish_ns.max(axis=(1, 2))
        # The profiler's start falls into one of them, and not into an unprofiled step.
        return np.full(len(rest_ns), np.median(rest_ns)) if self.unprofiled_us else rest_ns

    @cached_property
    def profiled_ns(self) -> float:
        return float((self._finish_ns.max(axis=(1, 2)) + self.rest_ns).mean())

    @property
    def measured_us(self) -> float:
        return self.unprofiled_us or self.profiled_ns / 1000

    def span_ns(self, program: Program) -> float:
        """Return the mean time that the passes take. Replicas wait for the slowest in each step."""
        return float(program.finish_ns().max(axis=(1, 2)).mean())

    def saving(self, before: Program, after: Program) -> float:
        return max(self.span_ns(before) - self.span_ns(after), 0) / self.profiled_ns

    @cached_property
    def usual_ns(self) -> Array:
        """The own work of the punctual rank, by step and stage."""
        if self.slowness_ns is not None:
            return np.asarray(self.own_ns[:, 0] - self.slowness_ns)
        step, _, stage = np.indices(self.own_ns.shape).reshape(3, -1)
        ranks = np.broadcast_to(self.pipelines.ranks, self.own_ns.shape).ravel()
        work = {"step": step, "peers": stage, "rank": ranks, "own_ns": self.own_ns.ravel()}
        cells = middle_ranks(pd.DataFrame(work).assign(on_device=False))
        return np.asarray(cells.groupby(["step", "peers"])["usual_ns"].first().unstack())

    @cached_property
    def is_slow(self) -> Array:
        """By pipeline and stage, whether a rank works longer than its peers in all steps."""
        steps, pipelines, stages = self.own_ns.shape
        if self.slowness_ns is not None:
            return np.asarray(self.slowness_ns.any(axis=0, keepdims=True))
        never = np.zeros(pipelines, bool)
        is_slow = np.column_stack(
            [
                always_slower(self.own_ns[..., at], self.usual_ns[:, at], self.profiled_ns, never)
                for at in range(stages)
            ]
        )
        # Long sequences would slow the other stages of its pipeline too.
        excess_ns = self.own_ns - self.usual_ns[:, None]
        shared_ns = excess_ns.min(axis=2, keepdims=True).clip(min=0)
        is_alone = (excess_ns - 2 * shared_ns >= _LARGE * self.profiled_ns).all(axis=0)
        return np.asarray(is_slow & is_alone if steps < FEWEST_STEPS else is_slow | is_alone)

    def punctual(self, but: Collection[int] = ()) -> Program:
        """Return the program if the slow ranks, apart from those, worked like their peers."""
        if not self.is_slow.any():
            return self.program
        parts, own_ns = self.pipelines.parts, self.own_ns.mean(axis=0)
        usual_ns = self.usual_ns.mean(axis=0)
        is_mended = self.is_slow & ~np.isin(self.pipelines.ranks, list(but))
        factor = np.where(is_mended, np.minimum(usual_ns / own_ns.clip(min=1), 1), 1)
        # Ranks that share a stage's work with a slow one wait for it in their collectives.
        least_ns = parts["joint_ns"].min(axis=1, keepdims=True)
        joint_ns = np.where(self.is_slow.any(axis=0), least_ns, parts["joint_ns"])
        return self.program.with_work(self.own_ns * factor + joint_ns + parts["paused_ns"])

    @cached_property
    def stage_ns(self) -> Array:
        """The work of each stage in a step, on its punctual ranks and without pauses."""
        work_ns = self.punctual().work_ns - self.pipelines.parts["paused_ns"]
        return np.asarray(work_ns.mean(axis=(0, 1)))

    @cached_property
    def level(self) -> Program:
        """The program if no rank were late, whether always or in turns."""
        return self.punctual().averaged()

    def balance_share(self) -> float:
        """Return the saving if, once no rank is late, all stages had the same work."""
        work_ns = self.level.work_ns - self.stage_ns + self.stage_ns.mean()
        return self.saving(self.level, self.level.with_work(work_ns))

    def beyond_own_work_share(self) -> float:
        """Bound what transfers cost: all that is left when each stage has only its own work."""
        alone = self.program.with_work(self.program.work_ns - self.pipelines.parts["joint_ns"])
        return 1 - self.span_ns(alone.with_instant_transfers()) / self.profiled_ns

    def host_share(self) -> float:
        """Bound what the host costs: its time within the passes, and the usual rest of a step."""
        parts = self.pipelines.parts
        busy = self.program.with_work(parts["compute_ns"] + parts["joint_ns"])
        return self.saving(self.program, busy) + float(np.median(self.rest_ns)) / self.profiled_ns

    def most_cost_share(self, ranks: Collection[int]) -> float:
        """Bound what ranks that are always late cost, within the passes and outside them."""
        excess_ns = (self.own_ns - self.usual_ns[:, None]).mean(axis=0)
        within_ns = excess_ns[np.isin(self.pipelines.ranks, list(ranks))].clip(min=0).sum()
        return max(float(within_ns + self.rest_ns.mean()), 0) / self.profiled_ns

    def all_even_share(self) -> float:
        """Return the saving if all ranks shared the work evenly, and each step ended as usual."""
        mean = self.program.averaged()
        even = mean.with_work(np.full(mean.work_ns.shape, mean.work_ns.mean()))
        rest_ns = min(np.median(self.rest_ns), self.rest_ns.mean())
        return max(1 - float(self.span_ns(even) + rest_ns) / self.profiled_ns, 0)


@per_run(pipelines_of)
def pipeline_replay_of(run: Run) -> PipelineReplay | Unavailable:
    if isinstance(pipelines := pipelines_of(run), Unavailable):
        return pipelines
    # A small message is buffered, so that its sender need not wait for the receiver.
    program = pipelines.program
    needed_ns = np.where(pipelines.calls["is_send"], np.inf, program.needed_ns)
    buffered = replace(pipelines, program=replace(program, needed_ns=needed_ns))
    facts = (
        run.steps.unprofiled_us,
        slowness_ns(run, pipelines) if len(pipelines.ranks) < 2 else None,
    )
    replay, other = (PipelineReplay(one, *facts) for one in (pipelines, buffered))
    if abs(other.error_share) < abs(replay.error_share) / 2:
        replay = other
    if abs(replay.error_share) > MOST_ERROR or replay.profiled_ns <= 0:
        return Unavailable(f"its replay misses the step by {percent(abs(replay.error_share))}")
    return replay


def sound_pipelines(run: Run) -> PipelineReplay | None:
    replay = pipeline_replay_of(run)
    return replay if isinstance(replay, PipelineReplay) else None
