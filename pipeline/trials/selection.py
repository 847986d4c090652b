"""Chooses the trials for each run, from a campaign's findings and the user's flags."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rankscope._pipeline.campaign import labels
from rankscope._pipeline.campaign.diagnosis import read_records
from rankscope._pipeline.campaign.documents import suggestion
from rankscope._pipeline.campaign.folder import RunRecord, ranks_folder
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.capture import pace
from rankscope._pipeline.trials.agenda import Subject
from rankscope._pipeline.trials.catalogue import trials_for
from rankscope._pipeline.trials.clues import Suggestion, clues_of
from rankscope._pipeline.trials.measurement import measure
from rankscope._pipeline.trials.trial import Trial
from rankscope.errors import RankscopeError

_OPT_IN = "It changes numerics. Give --numerics to try it."
_UNTIMED = "The run has no timed steps to compare with."
_SHORT_WINDOW = (
    "The campaign's fixed warm-up is too short for the batches that these workers keep ready, "
    "and with `writable` paths no trial goes further into the script. "
    "Profile it again without `writable`, or without a fixed `warmup`."
)

MainRun = Callable[[Iterable[RunRecord]], RunRecord]
"""Chooses, among completed runs, the one that a report would speak of."""


@dataclass(frozen=True)
class Wishes:
    own: Sequence[Trial] = ()
    """From --try and --env. They replace the findings' trials, but for those named in `only`."""
    only: Sequence[str] = ()
    numerics: bool = False
    run: str | None = None


def subjects(
    folder: Path,
    plan: Plan,
    runs: list[RunRecord],
    findings: Sequence[Suggestion],
    wishes: Wishes,
    main_run: MainRun,
) -> list[Subject]:
    """Return the runs that have trials, each with its own."""
    by_name = {run.name: run for run in runs}
    # Findings have the names of the report, which differ in a folder of release 0.1.0.
    by_name |= {names.name: run for run, names in zip(runs, labels.in_reports(runs), strict=True)}
    chosen = _chosen_run(folder, runs, wishes, main_run)
    advised: list[tuple[str, Trial]] = []
    for finding in findings:
        run = by_name[wishes.run or finding.run]
        if run.config != by_name[finding.run].config:
            continue
        for trial in trials_for(finding, clues_of(folder, run)):
            if run is not by_name[finding.run]:
                trial = trial.but(predicted_speedup=None, basis=None)
            if trial.changes_numerics and not wishes.numerics:
                trial = trial.but(obstacle=_OPT_IN)
            advised.append((run.name, trial))
    own = [(chosen.name, trial) for trial in wishes.own if chosen]
    trials: dict[str, dict[str, Trial]] = {}
    for name, trial in (*own, *_named(advised, wishes)):
        trials.setdefault(name, {}).setdefault(trial.name, trial)
    return [_subject(folder, plan, by_name[name], [*t.values()]) for name, t in trials.items()]


def _chosen_run(
    folder: Path, runs: list[RunRecord], wishes: Wishes, main_run: MainRun
) -> RunRecord | None:
    """Return the run that --run names, or else the main run if the user has trials to add."""
    if not (wishes.run or wishes.own):
        return None
    timed = {run.name: run for run in runs if run.state == "completed" and _is_timed(folder, run)}
    if not timed:
        raise RankscopeError(f"{folder}: no run has completed with timed steps to compare with.")
    if wishes.run is None:
        return main_run(timed.values())
    if wishes.run not in timed:
        raise RankscopeError(
            f"--run: `{wishes.run}` is not a completed run with timed steps. "
            f"{suggestion(wishes.run, timed)}"
        )
    return timed[wishes.run]


def _is_timed(folder: Path, run: RunRecord) -> bool:
    return measure(ranks_folder(folder, run.name), run) is not None


def _named(advised: list[tuple[str, Trial]], wishes: Wishes) -> list[tuple[str, Trial]]:
    def names(trial: Trial) -> set[str]:
        return {trial.name, *filter(None, (trial.rule, trial.cause))}

    if not wishes.only:
        return [] if wishes.own else advised
    known = {name for _, trial in advised for name in names(trial)}
    for name in wishes.only:
        if name not in known:
            remedy = suggestion(name, known) if known else "The campaign has no findings."
            raise RankscopeError(f"--only: `{name}` is no trial, rule or cause found. {remedy}")
    return [(run, trial) for run, trial in advised if names(trial) & set(wishes.only)]


def _subject(folder: Path, plan: Plan, run: RunRecord, trials: list[Trial]) -> Subject:
    ranks, window = ranks_folder(folder, run.name), plan.campaign.window
    measured = measure(ranks, run) if run.state == "completed" else None
    if measured is None:
        return Subject(run=run, trials=[t.but(obstacle=t.obstacle or _UNTIMED) for t in trials])
    step_s = float(measured.steps_us.mean()) / 1e6
    budget_steps = math.ceil(pace.PHASE_BUDGET_NS / 1e9 / step_s)
    if window.warmup is not None and window.timed and window.stop and plan.campaign.writable:
        # Such a window may have been set to end before the script saves anything for real.
        warmup: int | None = window.warmup
        timed = window.timed + (0 if run.profiler == "none" else 1 + window.profiled)
        trials = [
            trial.but(obstacle=_SHORT_WINDOW) if 2 * trial.workers > window.warmup else trial
            for trial in trials
        ]
    else:
        warmup = window.warmup if (window.warmup or 0) > pace.MOST_WARMUP else None
        timed = max(window.timed or 0, pace.FEWEST_TIMED_IF_SLOW)
        timed = max(timed, min(pace.MOST_TIMED, budget_steps))
        # Workers deliver in bursts, of which each run should see a whole number.
        burst = max([1, *(trial.workers for trial in trials if not trial.obstacle)])
        timed = burst * math.ceil(timed / burst)
    steps = timed + (min(pace.MOST_WARMUP, budget_steps) if warmup is None else warmup)
    later_s = sum(step.duration_ns for step in read_records(ranks)[0].steps[1:]) / 1e9
    starting_s = max(1.0, (run.wall_s or 0) - later_s)
    return Subject(
        run=run,
        trials=trials,
        warmup_steps=warmup,
        timed_steps=timed,
        run_s=starting_s + steps * step_s,
    )
