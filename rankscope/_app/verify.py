"""Plans, runs and reports the trials of `verify`."""

import contextlib
import shlex
import time
from pathlib import Path

import msgspec

from rankscope._analysis.advice.findings import all_findings
from rankscope._analysis.model.graph import compute
from rankscope._analysis.report.sections.trials import as_sentences
from rankscope._analysis.tables.trials import trials
from rankscope._app import launch, suggestions
from rankscope._app.console import Console
from rankscope._app.report import publish
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine
from rankscope._base.wording import counted, printable
from rankscope._pipeline.campaign import driver, protected_runs
from rankscope._pipeline.campaign import plan as plans
from rankscope._pipeline.campaign.folder import RunRecord, is_campaign, read_runs
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.slurm import controller, sbatch
from rankscope._pipeline.trials import budget, rounds, selection, verification
from rankscope._pipeline.trials.agenda import Agenda
from rankscope._pipeline.trials.ledger import Ledger
from rankscope._pipeline.trials.speedup import FEWEST_ROUNDS
from rankscope._pipeline.trials.verification import Verification
from rankscope.errors import RankscopeError

_LONGEST_PAUSE_S = 30


def plan_of(folder: Path, flags: launch.Flags) -> Plan:
    """Return the campaign's plan with the flags laid over it, if it can have trials."""
    if not folder.exists():
        raise RankscopeError(f"{folder}: no such folder. Give the --out of `rankscope run`.")
    if not is_campaign(folder) or plans.is_recording(folder):
        raise RankscopeError(
            f"{folder}: not a folder made by `rankscope run`, so there is no command to launch "
            "again. Profile the script with `rankscope run` first."
        )
    plan = plans.load(folder)
    if plan.verifies:
        raise RankscopeError(f"{folder}: holds trials. Give their campaign, {folder.parents[1]}.")
    if not plan.workdir.is_dir():
        raise RankscopeError(f"{folder}: its command ran in {plan.workdir}, which is gone.")
    return launch.corrected(plan, flags)


def start(
    folder: Path,
    plan: Plan,
    agenda: Agenda,
    node_hours: float | None,
    console: Console,
    *,
    dry_run: bool,
    detach: bool,
) -> int:
    """Fit the trials into the budget, and run them. Return the exit status."""
    where = launch.place(plan, detach, agenda.largest.nodes if agenda.runs else 1)
    agenda = budget.fitted(agenda, folder, plan, where, node_hours)
    if not agenda.subjects:
        console.answer(
            "There are no findings, so there is nothing to try. --try and --env add your own."
        )
        return 0
    if dry_run and agenda.runs and where == "batch":
        request = verification.request(verification.next_of(folder), plan, agenda)
        console.answer(f"==> sbatch, in {request.folder} <==\n{sbatch.script(request)}")
    if dry_run or agenda.runs:
        cost = budget.statement(agenda, plan, where) if agenda.runs else "Nothing can be tried."
        tell = console.answer if dry_run else console.say
        tell("\n".join([*_listing(agenda, plan), cost]))
    if dry_run:
        return 0
    if not agenda.runs:
        for subject in agenda.subjects:
            ledger = Ledger(folder, subject.run.name, agenda.repeats)
            ledger.enter(trial.result() for trial in subject.trials)
        _rewrite_report(folder, console)
        console.answer(_results(folder))
        return 0
    if where != "local":
        launch.check_slurm(plan)
    return _attend(verification.start(folder, plan, agenda, where), detach, console)


def agenda_of(folder: Path, plan: Plan, wishes: selection.Wishes, repeats: int) -> Agenda:
    """Choose the trials, once all of the campaign's runs have ended."""
    verification.refuse_a_second(folder)
    runs = driver.refresh(folder, plans.load(folder))
    if not all(run.has_ended for run in runs):
        raise RankscopeError(
            f"{folder}: some runs have not ended. Finish them with `rankscope resume "
            f"{shlex.quote(str(folder))}`, or cancel them."
        )
    engine = LocalEngine()
    needs_findings = wishes.only or not wishes.own
    findings = (
        compute(all_findings, open_campaign([folder], engine), engine) if needs_findings else []
    )
    if not findings and not any(run.state == "completed" for run in runs):
        raise RankscopeError(f"{folder}: no run has completed. `rankscope status` says why.")
    return Agenda(
        subjects=suggestions.subjects(folder, plan, runs, findings, wishes), repeats=repeats
    )


def _listing(agenda: Agenda, plan: Plan) -> list[str]:
    lines = []
    for subject in agenda.subjects:
        lines.append(f"On {subject.run.name} ({counted(subject.run.ranks, 'rank')}):")
        for trial in subject.trials:
            remarks = [trial.cause] if trial.cause else []
            if trial.predicted_speedup:
                bound = "at most " * (trial.basis == "bound")
                remarks.append(f"predicted {bound}{trial.predicted_speedup:.2f}x")
            remarks += ["changes numerics"] if trial.changes_numerics else []
            about = f" ({', '.join(remarks)})" if remarks else ""
            lines.append(f"  {'skip' if trial.obstacle else 'try '}  {trial.name}{about}")
            lines += [f"          {line}" for line in [*trial.lines, trial.obstacle] if line]
    if agenda.runs and agenda.repeats < FEWEST_ROUNDS:
        lines.append(f"note: fewer than {FEWEST_ROUNDS} rounds give a speed-up, but no verdict.")
    if agenda.runs and plan.campaign.writable:
        lines.append(f"note: the trials may change for real: {', '.join(plan.campaign.writable)}")
    return list(map(printable, lines))


def _attend(trying: Verification, detach: bool, console: Console) -> int:
    folder, quoted = trying.campaign, shlex.quote(str(trying.campaign))
    with launch.sigterm_as_ctrl_c():
        try:
            row = _follow(trying, detach, console)
        except KeyboardInterrupt:
            if trying.holder.order().where == "batch":
                remedy = f"The job goes on. To stop it: rankscope cancel {quoted}"
            else:
                trying.cancel()
                remedy = f"The rounds so far are in: rankscope table trials {quoted}"
            console.say(f"\nInterrupted. {remedy}")
            return launch.INTERRUPTED
    if row.is_active:
        launch.announce_report(folder, console)
        return 0
    if row.reason:
        console.warn(row.reason)
    if row.cause in ("lost", "cancelled"):
        _rewrite_report(folder, console)
    console.answer(_results(folder, *protected_runs.statement(trying.folder)))
    has_failed = row.cause or any(run.state == "failed" for run in read_runs(trying.folder))
    return 1 if has_failed else 0


def _follow(trying: Verification, detach: bool, console: Console) -> RunRecord:
    """Pass on the job's progress until it ends, or only until it is queued if `detach` is set.

    Files are read more often than Slurm is asked, since they cost its controller nothing.
    """
    holder, passed_on, told = trying.holder, 0, None
    pause_s, asks_at = 1.0, time.monotonic() + 1  # A job gets its reason just after submission.
    while True:
        time.sleep(0.5)
        row = None
        if holder.outcome() or time.monotonic() > asks_at:
            try:
                row = trying.row()
            except controller.UnreachableError as error:
                console.say(f"{error} Trying again.")
            pause_s = min(_LONGEST_PAUSE_S, pause_s * 1.3)
            asks_at = time.monotonic() + pause_s
        with contextlib.suppress(FileNotFoundError):
            for line in holder.job_log.read_bytes().split(b"\n")[passed_on:-1]:
                console.say(printable(line.decode(errors="replace")))
                passed_on += 1
        if row is None:
            continue
        if row.cause == "refused" and row.reason:
            trying.withdraw(row.reason)
            raise RankscopeError(row.reason)
        if row.job_id and row.is_active and told not in ("running", row.state):
            console.say(driver.news(row))
            told = row.state
        if detach or row.has_ended:
            return row


def hold(folder: Path, console: Console) -> None:
    """Run the rounds and write the report, in the trials' own job or background process."""
    trying, began = Verification(folder), time.monotonic()
    outcome = rounds.conduct(trying, console.say)
    if outcome.state != "cancelled":
        _rewrite_report(trying.campaign, console)
    trying.holder.write(msgspec.structs.replace(outcome, elapsed_s=time.monotonic() - began))


def _rewrite_report(folder: Path, console: Console) -> None:
    publish([folder], folder / "report", warn=console.warn)


def _results(folder: Path, *remarks: str) -> str:
    sentences = as_sentences(trials.of_all_runs(open_campaign([folder], LocalEngine())))
    return sentences + "\n".join([*remarks, str(folder / "report" / "index.html")])
