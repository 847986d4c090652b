"""Starts or resumes a campaign, and sees it through to its report.

The public functions return the command's exit status.
"""

import os
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rankscope._app import launch
from rankscope._app.console import Console
from rankscope._base.engine import on_login_node
from rankscope._pipeline.campaign import (
    cost,
    disk,
    driver,
    follow_up,
    planner,
    protected_runs,
    scripts,
)
from rankscope._pipeline.campaign import plan as plans
from rankscope._pipeline.campaign.attempt import Attempt, Where
from rankscope._pipeline.campaign.documents import Document
from rankscope._pipeline.campaign.folder import RunRecord, read_runs
from rankscope._pipeline.campaign.plan import Plan, expand
from rankscope._pipeline.protection import build
from rankscope._pipeline.slurm import sbatch
from rankscope._pipeline.trials import verification
from rankscope.errors import RankscopeError


def start(
    document: Document,
    home: Path,
    out: Path | None,
    console: Console,
    *,
    dry_run: bool,
    detach: bool,
) -> int:
    """Plan and run the campaign that a document states. Its paths are relative to `home`."""
    draft = planner.draft(document, home, out, "SLURM_JOB_ID" in os.environ and not detach)
    folder, plan = draft.folder, draft.plan
    runs, where = expand(folder, plan), launch.place(plan, detach)
    if plan.site.advice.rules:
        from rankscope._analysis.advice.validation import validate  # Slow to import.

        validate(plan.site.advice.as_data(), plan.site.name)
    for note in draft.notes:
        console.say(f"note: {note}")
    tell = console.answer if dry_run else console.say
    if dry_run:
        for script in _scripts(folder, plan, runs, where):
            tell(script)
    tell(cost.statement(plan, runs))
    if detach and where == "batch":
        tell(cost.follow_up_statement(plan))
    if excess := cost.excess(plan, cost.at_most(plan, runs)):
        remedy = "Lower `time`, drop some runs, or raise the budget."
        raise document.mistake(("budget",), f"the campaign {excess}. {remedy}")
    if dry_run:
        return 0
    if where != "local":
        launch.check_slurm(plan)
    if protected_runs.is_protected(plan):
        build.library()  # Without a compiler, leave no folder behind.
    driver.create(folder, plan)
    console.say(f"Campaign folder: {folder}")
    return _carry_on(folder, plan, detach, console)


def resume(folder: Path, flags: launch.Flags, detach: bool, console: Console) -> int:
    """Wait for a campaign's jobs, repeat the runs that have no result, and report."""
    plan = launch.corrected(_saved_plan(folder), flags)
    driver.reopen(folder, plan)
    return _carry_on(folder, plan, detach, console)


def follow(folder: Path, console: Console) -> int:
    """Take a detached campaign's next step, in its follow-up job or background process."""
    plan = _saved_plan(folder)
    if plan.is_local:
        runs = driver.wait(folder, plan, "local", console.say)
    else:
        runs = follow_up.advance(folder, plan)
    if all(run.has_ended for run in runs):
        return _report(folder, plan, runs, console)
    console.say(f"Job {follow_up.submit(folder, plan)} carries on.")
    return 0


def _saved_plan(folder: Path) -> Plan:
    plan = plans.load(folder)
    if plan.verifies:
        raise RankscopeError(f"{folder}: holds trials. Repeat them with `rankscope verify`.")
    verification.refuse_a_second(folder)
    return plan


def _scripts(folder: Path, plan: Plan, runs: list[RunRecord], where: Where) -> Iterator[str]:
    for run in (run.but(attempt=1) for run in runs):
        if where == "batch":
            script = sbatch.script(scripts.run_request(folder, plan, run))
            yield f"==> sbatch, in {Attempt.of(folder, run).folder} <==\n{script}"
        for path, text in scripts.render(folder, plan, run, where).items():
            yield f"==> {path} <==\n{text}"


def _carry_on(folder: Path, plan: Plan, detach: bool, console: Console) -> int:
    where = launch.place(plan, detach)
    with _naming_a_full_disk(folder), launch.sigterm_as_ctrl_c():
        try:
            protected_runs.deploy(folder, plan)
            if detach:
                return _detach(folder, plan, console)
            runs = driver.wait(folder, plan, where, console.say)
            may_be_too_big = where == "batch" and on_login_node()
            if may_be_too_big and follow_up.is_too_big_for_a_login_node(folder):
                _report_in_a_job(folder, plan, console)
                return int(any(run.state != "completed" for run in runs))
        except KeyboardInterrupt:
            _interrupt(folder, plan, where, console)
            return launch.INTERRUPTED
    return _report(folder, plan, runs, console)


def _detach(folder: Path, plan: Plan, console: Console) -> int:
    if plan.is_local:
        console.say(f"Process {follow_up.start_here(folder)} carries on in the background.")
    else:
        runs = follow_up.advance(folder, plan)
        for run in runs:
            console.say(driver.news(run))
        if all(run.cause in ("refused", "pilot", "budget") for run in runs):
            return 1
        console.say(f"Job {follow_up.submit(folder, plan)} carries on when these have ended.")
    launch.announce_report(folder, console)
    return 0


def _interrupt(folder: Path, plan: Plan, where: Where, console: Console) -> None:
    """Stop what runs here. Batch jobs have waited their turn, and are left to run."""
    runs = read_runs(folder) if where == "batch" else driver.cancel(folder, plan)
    active, quoted = [run for run in runs if run.is_active], shlex.quote(str(folder))
    console.say(f"\nInterrupted. {'Still going:' if active else 'Nothing is still running.'}")
    for run in active:
        console.say(driver.news(run))
    console.say(f"To carry on: rankscope resume {quoted}")
    if active:
        console.say(f"To stop it:  rankscope cancel {quoted}")


def _report_in_a_job(folder: Path, plan: Plan, console: Console) -> None:
    console.say(f"The traces are large, so job {follow_up.submit(folder, plan)} merges them.")
    follow_up.wait(plan)
    console.answer(follow_up.log(folder).read_text(errors="replace").removesuffix("\n"))


def _report(folder: Path, plan: Plan, runs: list[RunRecord], console: Console) -> int:
    # These are slow to import.
    from rankscope._app.report import publish
    from rankscope._app.suggestions import invitation

    unfinished = [run for run in runs if run.state != "completed"]
    for run in unfinished:
        if run.state == "failed":
            logs = Attempt.of(folder, run).folder
            said = textwrap.indent(f"{run.last_lines}\n", "  | ") if run.last_lines else ""
            console.say(f"\n{run.name} failed ({run.cause}). {run.reason}\n{said}  Logs: {logs}")
    if unfinished:
        again = f"rankscope resume {shlex.quote(str(folder))}"
        console.say(
            f"\n{len(unfinished)} of {len(runs)} runs did not complete. To repeat them: {again}"
        )
        console.say(
            "That keeps the command and its environment. To change those, run with a new --out."
        )
    written = protected_runs.statement(folder)
    try:
        with _naming_a_full_disk(folder):
            report = publish([folder], folder / "report", warn=console.warn)
            remarks = [*invitation(folder, plan, report.findings), *written]
            more = shlex.join(
                ["rankscope", "report", str(folder), "--out", str(report.page.parent)]
            )
            lines = report.in_brief(f"To see more: {more} --details")
            console.answer("\n".join([*lines, *remarks, str(report.page)]))
    except RankscopeError as error:
        if len(unfinished) < len(runs):
            raise
        console.warn(f"there is no report: {error}")
    return 1 if unfinished else 0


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
