"""One run as the checks see it, and what they answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from rankscope._analysis.advice.remedies import Remedy
from rankscope._analysis.advice.rulebook import Rulebook, rulebook
from rankscope._analysis.advice.savings import Saving
from rankscope._analysis.kernels.hardware.operator_work import operator_work
from rankscope._analysis.kernels.hardware.peaks import Peaks
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.counters import captured, usual
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.changes import Change, no_straggler
from rankscope._analysis.replay.pipelines.replay import sound_pipelines
from rankscope._analysis.replay.run_replay import Replay, sound_replay, why_not_sound
from rankscope._analysis.tables.device_time import device_time
from rankscope._pipeline.store.context import Context


@dataclass(frozen=True)
class Symptom:
    """What a check saw. It becomes a finding if its rule is on and its saving is not too small."""

    rule: str
    saving: Saving | None
    evidence: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    ranks: Sequence[int] | None = None
    """The ranks that it concerns, or None for the job as a whole."""
    where: str | None = None
    """The place in the user's code, or the setting, that causes most of it."""
    reaches: bool = True
    """Whether the rule's change would take effect there. If not, it is not offered."""
    explains: "Symptom | None" = None
    """A symptom that was found earlier, and goes away with this one."""


@dataclass(frozen=True)
class Unchecked:
    causes: Sequence[str]
    reason: str
    remedy: Remedy | str | None = None
    """What to do, or None if there is nothing to check, as with collectives on one rank."""


Answer = Symptom | Unchecked
Answers = Iterator[Answer]


@dataclass(frozen=True)
class Case:
    run: Run
    found: list[Symptom] = field(default_factory=list)
    """What earlier checks have found, so that a later one does not report the same again."""

    @cached_property
    def rules(self) -> Rulebook:
        return rulebook(self.run.info.advice)

    def threshold(self, rule: str, name: str) -> float:
        return self.rules[rule].thresholds[name]

    def counts(self, symptom: Symptom) -> bool:
        rule = self.rules[symptom.rule]
        if not (saving := symptom.saving):
            return rule.enabled
        share = saving.expected.likely if saving.expected else saving.share
        return rule.enabled and share >= rule.least_saving

    def has_found(self, *names: str) -> bool:
        """Tell whether an earlier check found any of these rules or causes."""
        return any({s.rule, self.rules[s.rule].cause} & set(names) for s in self.found)

    @property
    def contexts(self) -> dict[int, Context]:
        return captured(self.run).contexts

    @property
    def context(self) -> Context:
        """The context of the lowest rank."""
        return next(iter(self.contexts.values()), Context())

    @property
    def pauses(self) -> pd.DataFrame:
        return captured(self.run).pauses

    @cached_property
    def usual_pauses(self) -> pd.DataFrame:
        return usual(self.pauses)

    @cached_property
    def peaks(self) -> Peaks | None:
        """The device's peaks, if the run has operators or kernels."""
        return work.peaks if (work := operator_work(self.run)) else None

    @property
    def on_gpu(self) -> bool:
        is_named = self.context.device_name is not None
        return self.run.has_device_work or is_named or bool(self.peaks and self.peaks.on_gpu)

    @property
    def has_steps(self) -> bool:
        return self.run.steps.are_profiled

    @property
    def unit(self) -> str:
        """What the shares of this run are shares of."""
        return "a step" if self.has_steps or len(self.pauses) else "the trace"

    @cached_property
    def replay(self) -> Replay | None:
        return sound_replay(self.run)

    @property
    def why_no_replay(self) -> str:
        return f"The run cannot be replayed: {why_not_sound(self.run)}."

    def replayed(self, *changes: Change) -> Saving | None:
        """Predict the saving once no rank is late, so that no extra work is counted twice."""
        # Time that the profiled steps lack is not put down to any change.
        return self._saving([no_straggler()], changes) if self.replay else None

    def replayed_as_it_is(self, *changes: Change) -> Saving:
        """Predict the saving with the ranks as late as they were. There must be a replay."""
        return self._saving([], changes)

    def _saving(self, given: Sequence[Change], changes: Sequence[Change]) -> Saving:
        assert self.replay
        saved_us = self.replay.step_us(*given) - self.replay.step_us(*given, *changes)
        saved_us /= max(self.replay.stretch, 1)
        most = self.most_in_transfers if all(one.alters_transfers for one in changes) else 1
        return Saving(min(max(saved_us, 0) / self.replay.step_us(), most), "replay")

    @cached_property
    def most_in_transfers(self) -> float:
        """Bound the cost of transfers that hold waiting, which the replay of pipelines knows."""
        pipelines = sound_pipelines(self.run) if self.run.collectives.hold_waiting else None
        return max(pipelines.beyond_own_work_share(), 0) if pipelines else 1.0

    def share(self, of_step: str, of_span: str) -> float:
        """Return a column's share of a profiled step, or without steps of the device's span."""
        rows = self.run.steps.parts if self.has_steps else device_time(self.run)
        part, whole = (of_step, "step_us") if self.has_steps else (of_span, "span_us")
        return float(rows[part].sum() / (rows[whole].sum() or 1))

    @cached_property
    def compute_share(self) -> float:
        return self.share("compute_us", "compute_us")

    @cached_property
    def exposed_share(self) -> float:
        return self.share("transfer_us", "exposed_comm_us")


@dataclass(frozen=True, kw_only=True)
class CampaignCase(Case):
    """A run beside the others of its campaign."""

    campaign: Campaign
