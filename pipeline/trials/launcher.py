"""Starts one run at a time on the nodes that a verification holds, and never past its time."""

import math
import os
import time
from datetime import timedelta

from rankscope._pipeline.campaign import driver, labels
from rankscope._pipeline.campaign import plan as plans
from rankscope._pipeline.campaign.attempt import Where
from rankscope._pipeline.campaign.folder import RunRecord, read_runs, write_run
from rankscope._pipeline.slurm import controller
from rankscope._pipeline.trials.agenda import REPORTING_S, Subject, setting_up_s
from rankscope._pipeline.trials.trial import Trial
from rankscope._pipeline.trials.verification import Verification

BASELINE = Trial(name="baseline", lines=[])
_HOPELESS = 5
"""A trial that takes this many times as long as expected, and a minute, has hung."""
_COMPILER_CACHE = "TORCHINDUCTOR_CACHE_DIR"


class CancelledError(Exception):
    pass


class OutOfTimeError(Exception):
    pass


class TrialLauncher:
    def __init__(self, verification: Verification) -> None:
        order = verification.holder.order()
        self._verification, self._folder = verification, verification.folder
        self._plan = plans.load(self._folder)
        self._where: Where = "local" if order.where == "local" else "allocation"
        self._took_s: dict[tuple[str, str], float] = {}
        self._count = 0
        left_s = (
            None if order.where == "local" else controller.time_left_s(os.environ["SLURM_JOB_ID"])
        )
        limit_s = min(order.limit_s or math.inf, math.inf if left_s is None else left_s)
        self._deadline = time.monotonic() + limit_s - REPORTING_S / 2

    def expected_s(self, subject: Subject, trial: Trial) -> float:
        baseline_s = self._took_s.get((subject.run.name, BASELINE.name), subject.run_s)
        return self._took_s.get((subject.run.name, trial.name), baseline_s + setting_up_s(trial))

    def run(self, subject: Subject, trial: Trial, repeat: int) -> RunRecord:
        """Run one trial or the baseline, and return its record when it has ended."""
        began, expected_s = time.monotonic(), self.expected_s(subject, trial)
        left_s, site = self._deadline - began, self._plan.site
        if expected_s > left_s:
            raise OutOfTimeError
        own_s = site.time.total_seconds() if site.time else math.inf
        if trial is not BASELINE:
            own_s = min(own_s, _HOPELESS * expected_s + 60)
        limit = timedelta(seconds=min(own_s, left_s)) if min(own_s, left_s) < math.inf else None
        window = subject.window(self._plan.campaign.window)
        plan = self._plan.model_copy(
            update={
                "site": site.model_copy(update={"time": limit}),
                "campaign": self._plan.campaign.model_copy(update={"window": window}),
            }
        )
        name = self._lay_out(subject.run, trial, repeat)
        # Only now, so that a request to cancel either finds this run or is seen here.
        if self._verification.is_cancelled:
            driver.cancel(self._folder, plan)
        driver.wait(self._folder, plan, self._where, lambda _: None)
        (run,) = (run for run in read_runs(self._folder) if run.name == name)
        if run.state == "cancelled":
            raise CancelledError
        if run.cause == "timeout" and left_s < own_s:
            raise OutOfTimeError
        self._took_s[subject.run.name, trial.name] = time.monotonic() - began
        return run

    def _lay_out(self, like: RunRecord, trial: Trial, repeat: int) -> str:
        self._count += 1
        changes = {}
        if trial is not BASELINE:
            changes = trial.changes | {"variables": self._variables(trial)}
            # A model that the change has broken must not be saved over a real one.
            changes["ends_on_error"] = bool(self._plan.campaign.writable)
        samples, mode = like.samples_per_step, like.mode
        if samples and "batch_size" in trial.parameters:
            samples, mode = int(trial.parameters["batch_size"]) * like.ranks, "weak"
        run = RunRecord(
            name=f"{self._count:03}-{labels.of_trial(trial.name)}",
            config=f"{like.name}: {trial.name}",
            parameters=like.parameters | trial.parameters,
            command=[],
            ranks=like.ranks,
            nodes=like.nodes,
            profiler="none",
            repeat=repeat,
            mode=mode,
            samples_per_step=samples,
            site=like.site,
            gpus=like.gpus,
            changes=changes,
        )
        write_run(self._folder, plans.with_command(self._folder, self._plan, run))
        return run.name

    def _variables(self, trial: Trial) -> dict[str, str | None]:
        """Return a trial's variables, which keep its compiled code with the verification."""
        cache = {_COMPILER_CACHE: str(self._folder / "compiled")}
        return {**(cache if "compile" in trial.changes else {}), **trial.variables}
