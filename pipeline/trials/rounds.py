"""Runs the baseline and the trials in turn, round after round, then the winners together."""

import contextlib
import threading
import time
from collections.abc import Callable

from rankscope._base.wording import duration
from rankscope._pipeline.campaign import diagnosis
from rankscope._pipeline.campaign.attempt import Attempt, Outcome, failure
from rankscope._pipeline.campaign.folder import RunRecord, ranks_folder
from rankscope._pipeline.campaign.origin import EditWatch
from rankscope._pipeline.store.schema import TrialResult
from rankscope._pipeline.trials.agenda import Subject
from rankscope._pipeline.trials.launcher import (
    BASELINE,
    CancelledError,
    OutOfTimeError,
    TrialLauncher,
)
from rankscope._pipeline.trials.ledger import Ledger
from rankscope._pipeline.trials.measurement import Measurement, measure
from rankscope._pipeline.trials.tally import TrialTally
from rankscope._pipeline.trials.trial import Trial, together
from rankscope._pipeline.trials.verification import Verification

_HEARTBEAT_S = 30
_OUT_OF_TIME = "The time or the budget ran out before the last round."
_CUT_OFF = "The trials were stopped before the last round."
_EDITED = (
    "{} has changed since the run was profiled, so trials would measure other code. "
    "Undo the edit, or profile the new code with `rankscope run`."
)


class _NoBaselineError(Exception):
    pass


def conduct(verification: Verification, say: Callable[[str], None]) -> Outcome:
    threading.Thread(target=_keep_touching, args=[verification.holder], daemon=True).start()
    rounds, outcome = _Rounds(verification, say), Outcome(state="completed")
    for subject in verification.agenda().subjects:
        try:
            rounds.verify(subject)
        except CancelledError:
            return diagnosis.CANCELLED
        except OutOfTimeError:
            outcome = outcome if outcome.cause else Outcome(state="completed", reason=_OUT_OF_TIME)
        except _NoBaselineError as error:
            outcome = failure("baseline", str(error))
    return outcome


def _keep_touching(holder: Attempt) -> None:
    """Touch the claim now and then, so that a shell on another host knows this process lives."""
    while True:
        time.sleep(_HEARTBEAT_S)
        with contextlib.suppress(OSError):
            holder.claim_file.touch()


class _Rounds:
    def __init__(self, verification: Verification, say: Callable[[str], None]) -> None:
        self._folder, self._campaign, self._say = verification.folder, verification.campaign, say
        self._repeats = verification.agenda().repeats
        self._launcher, self._code = TrialLauncher(verification), EditWatch()

    def verify(self, subject: Subject) -> None:
        self._code = EditWatch()
        ledger = Ledger(self._campaign, subject.run.name, self._repeats)
        ledger.enter(trial.result() for trial in subject.trials)
        results = self._compare(subject, subject.tried, ledger)
        winners = {r.trial: r.measured_speedup or 0 for r in results if r.verdict == "confirmed"}
        best_first = sorted(
            (trial for trial in subject.tried if trial.name in winners),
            key=lambda trial: -winners[trial.name],
        )
        if combined := together(best_first):
            self._compare(subject, [combined], ledger)

    def _compare(self, subject: Subject, trials: list[Trial], ledger: Ledger) -> list[TrialResult]:
        tallies = [TrialTally(trial) for trial in trials]
        shortfall: str | None = _CUT_OFF
        try:
            for repeat in range(self._repeats):
                # What stays on disk if this process is killed.
                ledger.enter(tally.result(shortfall) for tally in tallies)
                self._round(subject, tallies, repeat)
            shortfall = None
        except OutOfTimeError:
            shortfall = _OUT_OF_TIME
            raise
        except _NoBaselineError as error:
            shortfall = str(error)
            raise
        finally:
            results = [tally.result(shortfall) for tally in tallies]
            ledger.enter(results)
        return results

    def _round(self, subject: Subject, tallies: list[TrialTally], repeat: int) -> None:
        """Run one round. Every other one is backwards, so that a machine's drift favours nobody."""
        going = [tally for tally in tallies if not tally.ending]
        if not going:
            return
        backwards = repeat % 2 == 1
        baseline = None if backwards else self._baseline(subject, repeat)
        measured: list[tuple[TrialTally, Measurement | None]] = []
        for tally in reversed(going) if backwards else going:
            run, found = self._run(subject, tally.trial, repeat)
            if run.state == "completed":
                measured.append((tally, found))
            else:
                tally.ending = ("failed", _why(run, tally.trial))
        if measured:
            baseline = baseline or self._baseline(subject, repeat)
            for tally, found in measured:
                tally.add(baseline, found)

    def _baseline(self, subject: Subject, repeat: int) -> Measurement:
        run, found = self._run(subject, BASELINE, repeat)
        if found is None:
            why = "It timed no steps." if run.state == "completed" else _why(run, BASELINE)
            raise _NoBaselineError(f"The unchanged script did not work. {why}")
        return found

    def _run(
        self, subject: Subject, trial: Trial, repeat: int
    ) -> tuple[RunRecord, Measurement | None]:
        run = self._launcher.run(subject, trial, repeat)
        ranks = ranks_folder(self._folder, run.name)
        if file := self._code.edited(ranks_folder(self._campaign, subject.run.name), ranks):
            raise _NoBaselineError(_EDITED.format(file))
        found = measure(ranks, run) if run.state == "completed" else None
        news = f"{duration(found.steps_us.mean())} a step" if found else run.state
        if run.state != "completed":
            news += f". {_why(run, trial)} Logs: {Attempt.of(self._folder, run).folder}"
        self._say(
            f"{subject.run.name}, round {repeat + 1} of {self._repeats}, {trial.name}: {news}"
        )
        return run, found


def _why(run: RunRecord, trial: Trial) -> str:
    if run.cause == "timeout" and trial is not BASELINE:
        return f"It was ended after {run.wall_s or 0:.0f} s, far later than expected."
    return run.reason or run.state
