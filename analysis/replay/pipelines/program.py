"""What the stages of many pipelines do in many steps, as arrays, and when they would finish."""

from dataclasses import dataclass, replace

import numpy as np

from rankscope._pipeline.store.schema import Array


@dataclass(frozen=True)
class Program:
    """Times are on each rank's work clock, by step, by pipeline, and then by stage or by call."""

    work_ns: Array
    posted_ns: Array
    needed_ns: Array
    """Where the stage cannot go on without the call's message. It may be infinite."""
    stage: Array
    """For each call, the stage that makes it."""
    partner: Array
    """For each call, the one at the other end of its message."""
    transfer_ns: Array

    def with_work(self, work_ns: Array) -> "Program":
        """Stretch each stage's passes evenly, so that they take that long."""
        factor = (work_ns.clip(min=1) / self.work_ns.clip(min=1))[..., self.stage]
        return replace(
            self,
            work_ns=work_ns,
            posted_ns=self.posted_ns * factor,
            needed_ns=self.needed_ns * factor,
        )

    def with_instant_transfers(self) -> "Program":
        return replace(self, transfer_ns=0 * self.transfer_ns)

    def averaged(self) -> "Program":
        """Let every pipeline, in every step, do what the mean one does."""
        times = ("work_ns", "posted_ns", "needed_ns")
        means = {name: getattr(self, name).mean(axis=(0, 1), keepdims=True) for name in times}
        return replace(self, **means)

    def finish_ns(self) -> Array:
        """Return when each stage ends its passes, if all begin the step together.

        A message moves once both of its ends have posted it. All stages of all pipelines advance
        side by side, each by one post or one wait at a time.
        """
        calls, stages = len(self.stage), self.work_ns.shape[-1]
        work_ns = self.work_ns.reshape(-1, stages)
        times = np.concatenate([self.posted_ns, self.needed_ns], axis=-1).reshape(-1, 2 * calls)
        stage_of = np.tile(self.stage, 2)
        order = np.lexsort((times, np.broadcast_to(stage_of, times.shape)))
        edges = np.searchsorted(np.sort(stage_of), np.arange(stages + 1))
        at = np.tile(edges[:-1], (len(times), 1))
        waited_ns, posted_ns = np.zeros(work_ns.shape), np.full((len(times), calls), np.nan)
        while len((live := np.nonzero(at < edges[1:]))[0]):
            row, event = live[0], order[live[0], at[live]]
            call, now_ns = event % calls, times[row, event] + waited_ns[live]
            posts = event < calls
            posted_ns[row[posts], call[posts]] = now_ns[posts]
            met_ns = np.maximum(posted_ns[row, call], posted_ns[row, self.partner[call]])
            waits = ~posts & np.isfinite(now_ns)
            late_ns = np.where(waits, met_ns + self.transfer_ns[call] - now_ns, 0)
            goes = ~np.isnan(late_ns)
            if not goes.any():  # Stages wait for each other, so the earliest wait was none.
                goes = now_ns == now_ns.min()
            waited_ns[live] += np.fmax(late_ns, 0)
            at[live] += goes
        return np.asarray(work_ns + waited_ns).reshape(self.work_ns.shape)
