"""Garbage collection and checkpoints, which may be rarer than a step."""

import math

import numpy as np

from rankscope._analysis.advice import periods, where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import Saving, bound
from rankscope._analysis.advice.stalls import by_step_and_rank, felt, stall, worst_ranks
from rankscope._base.wording import counted, duration, rounded

CAUSES = ("garbage_collection", "checkpoint_io")

_LONG = 0.1
"""The share of a step that makes a pause long. Young objects are often collected, in far less."""
_TOLERABLE = 0.01


def check(case: Case) -> Answers:
    if not len(case.usual_pauses):
        reason = "Collections and checkpoints are not in a profiler's own trace."
        yield Unchecked(CAUSES, reason, USE_CAPTURE)
        return
    yield from _collections(case)
    yield from _checkpoints(case)


def _collections(case: Case) -> Answers:
    pauses = stall(case, "garbage_collection", "gc_us")
    assert pauses
    worst_us = pauses.times_us.max(axis=1)
    least_us = _LONG * (pauses.step_us - pauses.cost_us)
    long = int((worst_us >= least_us).sum())
    saving, steps = pauses.saving, counted(len(worst_us), "step")
    evidence = f"Collections take {duration(pauses.cost_us)} of a {duration(pauses.step_us)} step."
    if long:
        evidence += f" They stop {long} of {steps}, for up to {duration(worst_us.max())}."
    # Every process has one full collection after its imports, which may fall into the window.
    if long and (by_step_and_rank(case.pauses, "gc_us") >= least_us).sum().max() < 2:
        if saving.share < case.threshold("garbage_collection", "least_saving_if_seen_once"):
            return
        saving, evidence = saving.as_bound(), f"{evidence} It may be rarer than that."
    place = _collects_at(case, pauses.cost_us)
    yield Symptom("garbage_collection", saving, evidence, ranks=pauses.ranks, where=place)


def _collects_at(case: Case, usual_us: float) -> str | None:
    """Name the code that sets off collections, if the profiled steps have enough of them."""
    if not (replay := case.replay):
        return None
    blame = where.of_nodes(case, replay.graph.where("activity", "garbage_collection"))
    is_typical = blame.times_ns.total() / 1000 > usual_us * len(replay.graph.steps) / 2
    at_one_line = blame.place and blame.share(lambda origin: origin.place == blame.place) > 0.5
    return str(blame.place) if is_typical and at_one_line else None


def _checkpoints(case: Case) -> Answers:
    times_us = by_step_and_rank(case.pauses, "checkpoint_us")
    worst_us = times_us.max(axis=1)
    life = case.run.steps.life
    pause = life and life.pause("checkpoint")
    if life and pause and (worst_us > 0).sum() < 2:
        saving = bound(pause.per_step_us / (life.long_run_step_us or 1))
        often = f"every {rounded(pause.period)} steps"
        yield _saving_symptom(
            case, saving, pause.each_us, often, life.training_step_us, [case.run.ranks[0].number]
        )
        return
    if not (worst_us > 0).any():
        if case.run.steps.whole_life:
            return
        reason = f"Nothing was saved in the {counted(len(worst_us), 'step')} seen."
        yield Unchecked(CAUSES[1:], reason, "If the job saves, let `window: {timed: N}` span it.")
        return
    # A small file in every step must not pass for the rhythm of a large one.
    large = worst_us.index[worst_us >= _LONG * worst_us.max()].to_numpy()
    each_us = float(worst_us[large].mean())
    before, after = large[0] - worst_us.index[0], worst_us.index[-1] - large[-1]
    period = max(float(np.diff(large).mean()) if len(large) > 1 else 1.0, before + 1, after + 1)

    steps = case.usual_pauses
    step_us = steps.groupby("rank")["step_us"].mean().max()
    rest_us = max(step_us - worst_us[steps["step"].unique()].mean(), 1)
    saving = felt(case, "checkpoint") * (each_us / (each_us + period * rest_us))
    often = "in every step" if period == 1 else f"every {rounded(period)} steps"
    if len(large) == 1:
        saving, often = saving.as_bound(), f"once in the {len(worst_us):,} steps seen"
    yield _saving_symptom(case, saving, each_us, often, rest_us, worst_ranks(times_us.sum()))


def _saving_symptom(
    case: Case, saving: Saving, each_us: float, often: str, rest_us: float, ranks: list[int]
) -> Symptom:
    how = case.contexts[ranks[0]].checkpoint
    call = f" by {how.function}()" + (f" at {how.place}" if how.place else "") if how else ""
    evidence = (
        f"Saving{call} takes {duration(each_us)}, {often}. A step without it takes "
        f"{duration(rest_us)}."
    )
    interval = _round_up(each_us / rest_us / _TOLERABLE)
    function = how.function if how else "save"
    line = periods.line(case, "checkpoint", interval, function)
    facts = {"interval": interval, "function": function, "line": line}
    return Symptom("checkpoint_in_loop", saving, evidence, facts, ranks, how.place if how else None)


def _round_up(number: float) -> int:
    """Round up to one significant digit."""
    unit = 10 ** math.floor(math.log10(max(number, 1)))
    return int(math.ceil(number / unit) * unit)
