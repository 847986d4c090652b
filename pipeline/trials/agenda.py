"""What one `verify` is to do, and how long that should take."""

import msgspec

from rankscope._pipeline.campaign.folder import RunRecord
from rankscope._pipeline.campaign.spec import Window
from rankscope._pipeline.trials.trial import Trial, together

COMPILING_S = 120
REPORTING_S = 30
"""Set aside for the start of the job and for the report."""


class Subject(msgspec.Struct, frozen=True, kw_only=True):
    """A run of the campaign, with the changes to try on it."""

    run: RunRecord
    trials: list[Trial]
    warmup_steps: int | None = None
    timed_steps: int | None = None
    run_s: float = 0.0
    """How long one run should take."""

    @property
    def tried(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.obstacle]

    def window(self, of_campaign: Window) -> Window:
        steps = {"warmup": self.warmup_steps, "timed": self.timed_steps}
        # Horovod's timeline keeps a core busy in all steps.
        return of_campaign.model_copy(update=steps | {"stop": True, "horovod_timeline": False})

    def one_round(self) -> list[float]:
        """Return the seconds of each run, counting those that winners would need together."""
        groups = [self.tried, [both] if (both := together(self.tried)) else []]
        return [
            seconds
            for group in filter(None, groups)
            for seconds in (self.run_s, *(self.run_s + setting_up_s(trial) for trial in group))
        ]


class Agenda(msgspec.Struct, frozen=True, kw_only=True):
    subjects: list[Subject]
    repeats: int
    limit_s: float | None = None
    """For all of it."""

    @property
    def runs(self) -> int:
        """The most runs that the trials can take."""
        return self.repeats * sum(len(subject.one_round()) for subject in self.subjects)

    @property
    def expected_s(self) -> float:
        return self.repeats * sum(sum(subject.one_round()) for subject in self.subjects)

    @property
    def largest(self) -> RunRecord:
        """A run whose nodes and tasks would hold that of any subject."""
        runs = [subject.run for subject in self.subjects if subject.tried]
        largest = max(runs, key=lambda run: run.nodes)
        return largest.but(ranks=largest.nodes * max(run.ranks // run.nodes for run in runs))


def setting_up_s(trial: Trial) -> float:
    return COMPILING_S if "compile" in trial.changes else 0
