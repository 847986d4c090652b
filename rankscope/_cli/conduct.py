"""Seeing a campaign through to its report, for the commands that launch jobs."""

import os
import shlex
import signal
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from rankscope._base.engine import on_login_node
from rankscope._cli.report import publish
from rankscope._cli.terminal import say, warn
from rankscope._pipeline.campaign import (
    cost,
    disk,
    driver,
    follow_up,
    overrides,
    planner,
    protected_runs,
    scripts,
)
from rankscope._pipeline.campaign.attempt import Attempt, Where
from rankscope._pipeline.campaign.documents import Document, Key
from rankscope._pipeline.campaign.folder import RunRecord, read_runs
from rankscope._pipeline.campaign.plan import Plan, expand
from rankscope._pipeline.protection import build
from rankscope._pipeline.slurm import controller, environment, sbatch
from rankscope.errors import RankscopeError

INTERRUPTED = 130


def start(document: Document, home: Path, out: Path | None, dry_run: bool, detach: bool) -> None:
    draft = planner.draft(document, home, out, "SLURM_JOB_ID" in os.environ and not detach)
    folder, plan = draft.folder, draft.plan
    runs, where = expand(folder, plan), place(plan, detach)
    if plan.site.advice.rules:
        from rankscope._analysis.advice.validation import validate

        validate(plan.site.advice.as_data(), plan.site.name)
    for note in draft.notes:
        say(f"note: {note}")
    if dry_run:
        _print_scripts(folder, plan, runs, where)
    print(cost.statement(plan, runs), file=sys.stdout if dry_run else sys.stderr)
    if detach and where == "batch":
        print(cost.follow_up_statement(plan), file=sys.stdout if dry_run else sys.stderr)
    if excess := cost.excess(plan, cost.at_most(plan, runs)):
        remedy = "Lower `time`, drop some runs, or raise the budget."
        raise document.mistake(("budget",), f"the campaign {excess}. {remedy}")
    if dry_run:
        return
    if where != "local":
        check_slurm(plan)
    if protected_runs.is_protected(plan):
        build.library()  # Without a compiler, leave no folder behind.
    driver.create(folder, plan)
    say(f"Campaign folder: {folder}")
    carry_on(folder, plan, detach)


def corrected(
    plan: Plan,
    account: str | None,
    partition: str | None,
    time: str | None,
    sbatch: list[str] | None,
    budget: str | None,
) -> Plan:
    """A saved plan, with the flags that `resume` and `verify` may lay over it."""
    flags: dict[Key, object] = {
        ("account",): account,
        ("partition",): partition,
        ("time",): time,
        ("sbatch",): sbatch,
        ("budget", "node_hours"): budget,
    }
    return planner.corrected(plan, overrides.with_flags(Document("", {}), flags))


def place(plan: Plan, detach: bool, nodes: int | None = None) -> Where:
    if plan.is_local:
        return "local"
    allocation, needed = environment.allocation(), nodes or plan.sizes[-1][1]
    if detach or allocation is None:
        return "batch"
    if needed > allocation.nodes:
        raise RankscopeError(
            f"The largest run needs {needed} nodes, and this allocation has {allocation.nodes}. "
            "Drop that size, or give --detach to submit the runs as jobs of their own."
        )
    return "allocation"


def check_slurm(plan: Plan) -> None:
    try:
        controller.jobs(plan.job_name)
    except controller.UnreachableError as error:
        remedy = "Try again on a login node, or give --site local to run on this machine."
        raise RankscopeError(f"{error} {remedy}") from error


def _print_scripts(folder: Path, plan: Plan, runs: list[RunRecord], where: Where) -> None:
    for run in (run.but(attempt=1) for run in runs):
        if where == "batch":
            script = sbatch.script(scripts.run_request(folder, plan, run))
            print(f"==> sbatch, in {Attempt.of(folder, run).folder} <==\n{script}")
        for path, text in scripts.render(folder, plan, run, where).items():
            print(f"==> {path} <==\n{text}")


def carry_on(folder: Path, plan: Plan, detach: bool) -> None:
    where = place(plan, detach)
    with _naming_a_full_disk(folder), _interruptible(folder, plan, where):
        protected_runs.deploy(folder, plan)
        if detach:
            _detach(folder, plan)
            return
        runs = driver.wait(folder, plan, where, say)
        if where == "batch" and on_login_node() and follow_up.is_too_big_for_a_login_node(folder):
            say(f"The traces are large, so job {follow_up.submit(folder, plan)} merges them.")
            follow_up.wait(plan)
            print(follow_up.log(folder).read_text(errors="replace"), end="")
            raise typer.Exit(any(run.state != "completed" for run in runs))
    _report(folder, plan, runs)


def _detach(folder: Path, plan: Plan) -> None:
    if plan.is_local:
        say(f"Process {follow_up.start_here(folder)} carries on in the background.")
    else:
        runs = follow_up.advance(folder, plan)
        for run in runs:
            say(driver.news(run))
        if all(run.cause in ("refused", "pilot", "budget") for run in runs):
            raise typer.Exit(1)
        say(f"Job {follow_up.submit(folder, plan)} carries on when these have ended.")
    say(f"Follow it with: rankscope status {shlex.quote(str(folder))}\nThe report will be:")
    print(folder / "report" / "index.html")


def follow(folder: Path, plan: Plan) -> None:
    """What the follow-up job, or the background process, does."""
    if plan.is_local:
        runs = driver.wait(folder, plan, "local", say)
    else:
        runs = follow_up.advance(folder, plan)
    if all(run.has_ended for run in runs):
        _report(folder, plan, runs)
    else:
        say(f"Job {follow_up.submit(folder, plan)} carries on.")


def _report(folder: Path, plan: Plan, runs: list[RunRecord]) -> None:
    from rankscope._pipeline.trials.selection import invitation  # Slow to import.

    unfinished = [run for run in runs if run.state != "completed"]
    for run in unfinished:
        if run.state == "failed":
            logs = Attempt.of(folder, run).folder
            said = textwrap.indent(f"{run.last_lines}\n", "  | ") if run.last_lines else ""
            say(f"\n{run.name} failed ({run.cause}). {run.reason}\n{said}  Logs: {logs}")
    if unfinished:
        again = f"rankscope resume {shlex.quote(str(folder))}"
        say(f"\n{len(unfinished)} of {len(runs)} runs did not complete. To repeat them: {again}")
        say("That keeps the command and its environment. To change those, run with a new --out.")
    written = protected_runs.statement(folder)
    try:
        with _naming_a_full_disk(folder):
            publish(
                [folder],
                folder / "report",
                after_findings=lambda found: [*invitation(folder, plan, found), *written],
            )
    except RankscopeError as error:
        if len(unfinished) < len(runs):
            raise
        warn(f"there is no report: {error}")
    if unfinished:
        raise typer.Exit(1)


@contextmanager
def _naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not disk.is_for_lack_of_room(error):
            raise
        raise RankscopeError(
            f"{folder}: the disk or your quota is full ({error.strerror}). Make room, and carry on "
            f"with: rankscope resume {shlex.quote(str(folder))}"
        ) from error


@contextmanager
def _interruptible(folder: Path, plan: Plan, where: Where) -> Iterator[None]:
    """Batch jobs have waited their turn and are left to run. What runs here is stopped."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        runs = read_runs(folder) if where == "batch" else driver.cancel(folder, plan)
        active, quoted = [run for run in runs if run.is_active], shlex.quote(str(folder))
        say(f"\nInterrupted. {'Still going:' if active else 'Nothing is still running.'}")
        for run in active:
            say(driver.news(run))
        say(f"To carry on: rankscope resume {quoted}")
        if active:
            say(f"To stop it:  rankscope cancel {quoted}")
        raise typer.Exit(INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, before)
