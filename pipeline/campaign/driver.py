"""Moves a campaign forward. Every action starts from the folder, so any process can carry on."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rankscope._pipeline.campaign import (
    cost,
    origin,
    pilot,
    privacy,
    processes,
    protected_runs,
    scripts,
    tracker,
)
from rankscope._pipeline.campaign import plan as plans
from rankscope._pipeline.campaign.attempt import Attempt, Order, Where, this_host
from rankscope._pipeline.campaign.folder import (
    RunRecord,
    capture_folder,
    close_to_others,
    is_campaign,
    locked,
    ranks_folder,
    read_runs,
    users_file_in,
    write_run,
)
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.capture import deploy
from rankscope._pipeline.slurm import controller, environment, sbatch
from rankscope.errors import RankscopeError

_LONGEST_PAUSE_S = 30
_GIVE_UP_ON_SLURM_S = 900
_OUR_NAMES = ("runs", "capture", "report", "store.h5", "follow-up", "verify")


def create(folder: Path, plan: Plan) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if name := users_file_in(folder, _OUR_NAMES):
            raise RankscopeError(
                f"{folder}: holds other files, of which {name} is in the way. Choose another --out."
            )
        with locked(folder):
            if (folder / "campaign.json").exists():
                raise RankscopeError(f"{folder}: already holds a campaign. {_ways_on(folder)}")
            plans.save(folder, plan)
            _lay_out(folder, plan)
            _note_shell(folder, plan)
    except OSError as error:
        raise RankscopeError(f"{folder}: {error.strerror}. Choose another --out.") from error


def _ways_on(folder: Path) -> str:
    report, runs = folder / "report" / "index.html", read_runs(folder)
    if report.exists() and all(run.state == "completed" for run in runs):
        return f"Its report is {report}. To measure again, choose another --out."
    return (
        f"Finish it, with the command that it was given, by `rankscope resume {folder}`. "
        "To start anew, choose another --out."
    )


def _lay_out(folder: Path, plan: Plan) -> None:
    if not (capture_folder(folder) / "sitecustomize.py").exists():
        deploy.deploy(capture_folder(folder))
    protected_runs.deploy(folder, plan)
    # Not by name, since release 0.1.0 named runs otherwise.
    present = set(map(_place, read_runs(folder) if is_campaign(folder) else []))
    for run in plans.expand(folder, plan):
        if _place(run) not in present:
            write_run(folder, run)


def _note_shell(folder: Path, plan: Plan) -> None:
    """Note this shell's variables now, since a follow-up job that starts a run has its own."""
    variables = environment.for_sbatch() | plan.variables | plan.site.env
    origin.note_variables(privacy.make_folder(folder / "runs"), variables)


def _place(run: RunRecord) -> tuple[object, ...]:
    return frozenset(run.parameters.items()), run.ranks, run.profiler, run.repeat


def reopen(folder: Path, plan: Plan) -> None:
    """Make pending again every run that ended without a result."""
    with locked(folder):
        plans.save(folder, plan)
        _lay_out(folder, plan)
        _note_shell(folder, plan)
        runs = _refresh(folder, plan)
        if not any(run.is_active for run in runs):
            deploy.deploy(capture_folder(folder))  # An earlier release may have left its own.
        for run in runs:
            if run.has_ended and run.state != "completed":
                fresh = run.but(cause=None, reason=None, last_lines=None, retried=[])
                write_run(folder, fresh.but(state="pending"))


def refresh(folder: Path, plan: Plan) -> list[RunRecord]:
    with locked(folder):
        return _refresh(folder, plan)


def _refresh(folder: Path, plan: Plan) -> list[RunRecord]:
    close_to_others(folder)
    before, found = read_runs(folder), tracker.survey(folder, plan)
    queue = {job.id: job for job in found.queue}
    for old, run in zip(before, found.runs, strict=True):
        job = queue.get(run.job_id or "") if run.is_active else None
        if job and (outcome := tracker.hopeless(run, job, Attempt.of(folder, run))):
            controller.cancel([job.id])
            run = tracker.conclude(run, outcome, Attempt.of(folder, run), plan, may_retry=False)
        if run != old:
            write_run(folder, run)
    return read_runs(folder)


def advance(folder: Path, plan: Plan, where: Where, reserved: int = 0) -> list[RunRecord]:
    """Start all that may start now, leaving `reserved` places in the queue for other jobs."""
    with locked(folder):
        runs = {run.name: run for run in _refresh(folder, plan)}
        room = max(1, (plan.site.max_queued or 10**6) - reserved) if where == "batch" else 1
        # Repeats go last, which spreads each configuration's runs over time.
        for run in sorted(runs.values(), key=lambda run: (run.repeat, run.ranks)):
            others = list(runs.values())
            if run.state != "pending" or sum(other.is_active for other in others) >= room:
                continue
            awaited = pilot.holding_back(run, others) if plan.campaign.pilot else None
            if awaited and not awaited.has_ended:
                continue
            try:
                runs[run.name] = _skipped(plan, run, others, awaited) or _start(
                    folder, plan, run, where
                )
            except sbatch.RefusedError:
                write_run(folder, run.but(reason="Waiting for room in the queue."))
                break
            write_run(folder, runs[run.name])
        return read_runs(folder)


def _skipped(
    plan: Plan, run: RunRecord, runs: list[RunRecord], failed_pilot: RunRecord | None
) -> RunRecord | None:
    if failed_pilot:
        reason = f"Not started, because its pilot {failed_pilot.name} did not complete."
        return run.but(state="skipped", cause="pilot", reason=reason)
    ahead = [run, *(other for other in runs if other.is_active)]
    if excess := cost.excess(plan, cost.at_most(plan, ahead, runs)):
        reason = f"Not started: the campaign {excess}. `rankscope resume --budget` raises it."
        return run.but(state="skipped", cause="budget", reason=reason)
    return None


def _prepare(folder: Path, plan: Plan, run: RunRecord, where: Where) -> None:
    attempt = Attempt.of(folder, run)
    previous = Attempt.of(folder, run.but(attempt=run.attempt - 1)).folder
    for current in (ranks_folder(folder, run.name), plans.output_folder(folder, run.name)):
        # Earlier output would be merged with the new, or be resumed from by the script.
        if current.exists() and previous.exists() and not (previous / current.name).exists():
            current.rename(previous / current.name)
        current.mkdir(exist_ok=True)
    attempt.logs.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):  # Release 0.1.0 noted none.
        shutil.copy(folder / "runs" / origin.OF_THE_SHELL, attempt.ranks)
    for path, text in scripts.render(folder, plan, run, where).items():
        privacy.write(path, text.encode(errors="surrogateescape"))
    privacy.create(attempt.job_log)
    limit, wrapping = plan.site.time, plan.wrapping(run.profiler, run.ranks)
    # A program without capture shows no steps, and may be silent for as long as it runs.
    patience = plan.campaign.hang_after if wrapping.native else plan.campaign.patience
    attempt.write(
        Order(
            where=where,
            host=this_host(),
            ranks=run.ranks,
            nodes=run.nodes,
            limit_s=limit.total_seconds() if limit else None,
            patience_s=patience.total_seconds() if patience else None,
            stops_early=plan.campaign.window.stop and not wrapping.native,
            profiler=run.profiler,
            profiled_ranks=wrapping.ranks,
            native=wrapping.native,
            launcher=plan.program.style,
            command=run.command,
            workdir=str(plan.workdir),
        )
    )


def _start(folder: Path, plan: Plan, run: RunRecord, where: Where) -> RunRecord:
    run = run.but(state="queued", attempt=run.attempt + 1, job_id=None, pid=None, reason=None)
    if where != "local":
        job_id = os.environ["SLURM_JOB_ID"] if where == "allocation" else None
        run = run.but(cluster=controller.cluster_name(), job_id=job_id)
    attempt = Attempt.of(folder, run)
    _prepare(folder, plan, run, where)
    switched_on = [name for name, value in plan.campaign.window if value is True]
    run = run.but(where=where, stops_early=attempt.order().stops_early, switched_on=switched_on)
    # Before the job exists, so that whoever comes after a kill knows to look for one.
    write_run(folder, run)
    if where != "batch":
        env = environment.outside_any_job() if where == "local" else None
        command = scripts.supervisor_command(attempt)
        return run.but(state="running", pid=processes.start(command, attempt.job_log, env))
    try:
        return run.but(job_id=sbatch.submit(scripts.run_request(folder, plan, run)))
    except sbatch.RefusedError as refused:
        if refused.for_now:
            raise
        return tracker.conclude(run, tracker.refusal(str(refused)), attempt, plan)


def news(run: RunRecord) -> str:
    job = f" (job {run.job_id})" if run.job_id else ""
    return f"{run.name}: {run.state}{job}{f'. {run.reason}' if run.reason else ''}"


def wait(folder: Path, plan: Plan, where: Where, say: Callable[[str], None]) -> list[RunRecord]:
    """Advance until every run has ended, telling of each change."""
    told = {run.name: (run.state, run.reason) for run in read_runs(folder) if not run.is_active}
    pause_s, answered_at = 1.0, time.monotonic()
    while True:
        try:
            runs, answered_at = advance(folder, plan, where), time.monotonic()
        except controller.UnreachableError as error:
            if time.monotonic() - answered_at > _GIVE_UP_ON_SLURM_S:
                raise
            say(f"{error} Trying again.")
            runs, pause_s = read_runs(folder), _LONGEST_PAUSE_S
        for run in runs:
            if (run.state, run.reason) != told.get(run.name):
                told[run.name], pause_s = (run.state, run.reason), 1.0
                say(news(run))
        if all(run.has_ended for run in runs):
            return runs
        _pause(folder, runs, pause_s)
        pause_s = min(_LONGEST_PAUSE_S, pause_s * 1.3)


def _pause(folder: Path, runs: list[RunRecord], seconds: float) -> None:
    """Sleep until a run ends or Slurm is to be asked again. Files cost its controller nothing."""
    attempts = [Attempt.of(folder, run) for run in runs if run.is_active]
    awaited = [attempt for attempt in attempts if not attempt.outcome()]
    deadline = time.monotonic() + (seconds if awaited == attempts else min(seconds, 2))
    while time.monotonic() < deadline and not any(attempt.outcome() for attempt in awaited):
        time.sleep(0.2 + 0.05 * len(awaited))


def cancel(folder: Path, plan: Plan, patience_s: float = 60) -> list[RunRecord]:
    """End every run that has not ended, and wait for its job to go."""
    with locked(folder):
        _lay_out(folder, plan)
        if not plan.is_local:
            controller.cancel(controller.live_jobs(scripts.follow_up_name(plan)))
        for run in _refresh(folder, plan):
            if run.is_active:
                Attempt.of(folder, run).cancel_request.touch()
            elif not run.has_ended:
                reason = "The run was cancelled before it started."
                write_run(folder, run.but(state="cancelled", cause="cancelled", reason=reason))
        if not plan.is_local:
            controller.cancel_pending(plan.job_name)
    # scancel sends the ranks SIGTERM, on which many save a checkpoint over a good one. So the
    # supervisors get the first turn.
    _await_the_end(folder, plan, patience_s / 2)
    if not plan.is_local:
        controller.cancel(controller.live_jobs(plan.job_name))
    return _await_the_end(folder, plan, patience_s / 2)


def _await_the_end(folder: Path, plan: Plan, seconds: float) -> list[RunRecord]:
    deadline = time.monotonic() + seconds
    while any(run.is_active for run in refresh(folder, plan)) and time.monotonic() < deadline:
        time.sleep(1)
    return read_runs(folder)
