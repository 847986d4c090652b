"""What only a longer look shows: evaluation, steps that slow down, and growing memory."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rankscope._analysis.advice import periods
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks.cores import USE_OWN_NODES
from rankscope._analysis.advice.remedies import RECORD_WHOLE_JOB
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.drift import growth_per_step, slowdown_of, stolen_growth_us
from rankscope._analysis.model.life import Life, life_of
from rankscope._analysis.model.run import Run
from rankscope._base.wording import byte_size, counted, duration, named_ranks, percent, rounded

CAUSES = ("evaluation", "slowdown")

_ALIKE = 0.9
_OF_ROLLOUTS = {"gymnasium", "gym", "torchrl", "trl", "verl"}
_MOST_RANKS = 64


def check(case: Case) -> Answers:
    life = case.run.steps.life
    if life and (case.run.steps.whole_life or life.pause("evaluation")):
        yield from _evaluation(case, life)
    else:
        yield Unchecked(CAUSES[:1], "No evaluation was seen to recur.", RECORD_WHOLE_JOB)
    if life := case.run.steps.whole_life:
        lives = _lives(case)
        yield from _slowdown(case, life, lives)
        yield from _stalls(life)
        yield from _memory(case, lives)
    else:
        yield Unchecked(CAUSES[1:], "The job was not timed to its end.", RECORD_WHOLE_JOB)


def window_share(run: Run) -> float:
    """Return the window's step against a long run's mean step, where that is clearly longer."""
    life, window_us = run.steps.life, run.steps.unprofiled_us
    long_us = life and life.long_run_step_us
    return window_us / long_us if window_us and long_us and window_us < _ALIKE * long_us else 1


def _evaluation(case: Case, life: Life) -> Answers:
    if not (pause := life.pause("evaluation")) or not (step_us := life.long_run_step_us):
        return
    if libraries := _OF_ROLLOUTS & case.context.versions.keys():
        reason = f"The script uses {min(libraries)}, so calls without gradients may be rollouts."
        yield Unchecked(["evaluation"], reason)
        return
    share, size = pause.per_step_us / step_us, case.run.size
    evidence = (
        f"An evaluation takes {duration(pause.each_us)}, every {rounded(pause.period)} steps of "
        f"{duration(life.training_step_us)}. That is {percent(share)} of the time."
    )
    place = life.journal.pauses["evaluation"].place
    journals = {rank: context.journal for rank, context in case.contexts.items()}
    busy = [rank for rank, own in journals.items() if own and "evaluation" in own.pauses]
    if len(busy) == 1 < size == len(journals):
        evidence += f" Only {named_ranks(busy)} does it."
        yield Symptom(
            "evaluation_on_one_rank", bound(share * (1 - 1 / size)), evidence, {}, busy, place
        )
    else:
        tolerable = case.threshold("frequent_evaluation", "share")
        interval = pause.each_us * (1 / tolerable - 1) / life.training_step_us
        steps = int(float(f"{interval:.2g}"))
        facts = {"interval": steps, "line": periods.line(case, "evaluation", steps, "evaluate")}
        yield Symptom("frequent_evaluation", bound(share), evidence, facts, where=place)


def _lives(case: Case) -> dict[int, Life]:
    contexts = islice(case.contexts.items(), _MOST_RANKS)
    return {rank: life for rank, context in contexts if (life := life_of(context.journal))}


def _slowdown(case: Case, life: Life, lives: dict[int, Life]) -> Answers:
    if not (found := slowdown_of(life)):
        return
    much_us = (found.after_us - found.before_us) / 4
    queued_us = (own.queued_us for own in filter(None, map(slowdown_of, lives.values())))
    if (
        max([*queued_us, stolen_growth_us(life, found, case.run.ranks[0].context.samples)])
        > much_us
    ):
        reason = "Steps slowed as ranks came to wait for a core, so the machine had other work."
        yield Unchecked(["slowdown"], reason, USE_OWN_NODES)
        return
    before, after = duration(found.before_us), duration(found.after_us)
    evidence = f"From step {found.step:,} on, a step takes {after}, where it took {before}."
    if found.is_gradual:
        evidence = f"Steps slow steadily, from {before} to {after} by step {life.journal.steps:,}."
    if found.input_us > much_us:
        evidence += f" The wait for the loader grew by {duration(found.input_us)}."
    rule = "gradual_slowdown" if found.is_gradual else "sudden_slowdown"
    yield Symptom(rule, bound(found.lost_us / life.steps_us.sum()), evidence, {"step": found.step})


def _stalls(life: Life) -> Answers:
    blocks, total_us = life.blocks, life.parts_us["stall"]
    if total_us:
        worst = blocks.nlargest(1, "stall_us").iloc[0]
        at, step = "in" if worst["steps"] == 1 else "near", f"step {worst['first_step']:,.0f}"
        evidence = (
            f"The job stalled in {counted(int(blocks['stalled_steps'].sum()), 'step')}, for "
            f"{duration(total_us)} in all, and longest {at} {step}."
        )
        yield Symptom("stalls", bound(total_us / life.steps_us.sum()), evidence, where=step)


class _Filling(NamedTuple):
    steps_left: float
    kind: str
    ranks: list[int]
    bytes_per_step: float
    limit_bytes: int


def _fillings(case: Case, lives: dict[int, Life]) -> Iterator[_Filling]:
    """Yield each memory that is filling up. The ranks of a host share its limit."""
    hosts = grouped(lives, case.run.hosts.get).values()
    shared = [("host", "private_bytes", r, lives[r[0]].journal.memory_limit_bytes) for r in hosts]
    own = [("GPU", "gpu_bytes", [r], life.journal.gpu_limit_bytes) for r, life in lives.items()]
    for kind, column, ranks, limit in (*shared, *own):
        rates = {rank: rate for rank in ranks if (rate := growth_per_step(lives[rank], column))}
        if rates and limit:
            rate, held = sum(rates.values()), 0.0
            for rank in ranks:
                if len(known := lives[rank].held_bytes(column)):
                    since = lives[rank].journal.steps - known.index[-1]
                    held += known.iloc[-1] + since * rates.get(rank, 0)
            yield _Filling(max(limit - held, 0) / rate, kind, list(rates), rate, limit)


def _memory(case: Case, lives: dict[int, Life]) -> Answers:
    if not (first := min(_fillings(case, lives), default=None)):
        return
    life = lives[first.ranks[0]]
    left_h = first.steps_left * life.steps_us.mean() / 3.6e9
    if left_h < case.threshold("growing_memory", "hours"):
        limit = byte_size(first.limit_bytes)
        limit = f"the limit of {limit}" if first.kind == "host" else f"the {limit} that steps leave"
        evidence = (
            f"The {first.kind} memory of {named_ranks(first.ranks)} grows by "
            f"{byte_size(first.bytes_per_step)} a step. At that pace it reaches {limit} near step "
            f"{life.journal.steps + int(first.steps_left):,}, after another "
            f"{duration(3600e6 * left_h)}."
        )
        yield Symptom("growing_memory", None, evidence, ranks=first.ranks)
