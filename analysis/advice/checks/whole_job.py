"""What only a longer look shows: evaluation, steps that slow down, growing memory and start-up."""

from itertools import islice, pairwise

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks.cores import USE_OWN_NODES
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.drift import memory_growth_of, slowdown_of
from rankscope._analysis.model.life import Life, life_of
from rankscope._analysis.model.run import Run
from rankscope._base.wording import byte_size, counted, duration, named_ranks, percent, rounded

CAUSES = ("evaluation", "slowdown", "startup")

_ALIKE = 0.9
_OF_ROLLOUTS = {"gymnasium", "gym", "torchrl", "trl", "verl"}
_MOST_RANKS = 64
_RECORD = "Run the whole job under `rankscope record`."
_STARTUP_PARTS = {
    "imported": "until torch is imported",
    "joined": "from there until the ranks have met",
    "called": "from there until the model is first called",
    "warm": "in the first two steps",
}


def check(case: Case) -> Answers:
    life = case.run.steps.life
    if life and (case.run.steps.whole_life or life.pause("evaluation")):
        yield from _evaluation(case, life)
    else:
        yield Unchecked(CAUSES[:1], "No evaluation was seen to recur.", _RECORD)
    if life := case.run.steps.whole_life:
        lives = _lives(case)
        yield from _slowdown(life, lives)
        yield from _stalls(life)
        yield from _memory(case, lives)
        yield from _startup(case, life)
    else:
        yield Unchecked(CAUSES[1:], "The job was not timed to its end.", _RECORD)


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
        facts = {"interval": int(float(f"{interval:.2g}"))}
        yield Symptom("frequent_evaluation", bound(share), evidence, facts, where=place)


def _lives(case: Case) -> dict[int, Life]:
    contexts = islice(case.contexts.items(), _MOST_RANKS)
    return {rank: life for rank, context in contexts if (life := life_of(context.journal))}


def _slowdown(life: Life, lives: dict[int, Life]) -> Answers:
    if not (found := slowdown_of(life)):
        return
    much_us = (found.after_us - found.before_us) / 4
    if any(own.queued_us > much_us for own in filter(None, map(slowdown_of, lives.values()))):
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


def _memory(case: Case, lives: dict[int, Life]) -> Answers:
    """Report the host that would run out first. Its ranks share its limit."""
    ends = []
    for on_host in grouped(lives, case.run.hosts.get).values():
        own = {rank: lives[rank] for rank in on_host}
        growing = {rank: found for rank, life in own.items() if (found := memory_growth_of(life))}
        if growing:
            first, rate = next(iter(own.values())), sum(g.bytes_per_step for g in growing.values())
            held = sum(life.blocks["private_bytes"].iloc[-1] for life in own.values())
            ends.append(
                ((first.journal.memory_limit_bytes - held) / rate, rate, list(growing), first)
            )
    if ends:
        left, rate, ranks, life = min(ends, key=lambda end: end[0])
        left_s = max(left, 0) * life.steps_us.mean() / 1e6
        if left_s < 3600 * case.threshold("growing_memory", "hours"):
            evidence = (
                f"The host memory of {named_ranks(ranks)} grows by {byte_size(rate)} a step. At "
                f"that pace it reaches the limit of {byte_size(life.journal.memory_limit_bytes)} "
                f"near step {life.journal.steps + int(max(left, 0)):,}, after another "
                f"{rounded(left_s / 3600)} hours."
            )
            yield Symptom("growing_memory", None, evidence, ranks=ranks)


def _startup(case: Case, life: Life) -> Answers:
    if life.startup_us < 1e6 * case.threshold("slow_startup", "seconds"):
        return
    marks = sorted((ns / 1000, name) for name, ns in life.journal.marks_ns.items())
    parts = [
        f"{duration(end_us - start_us)} {_STARTUP_PARTS[name]}"
        for (start_us, _), (end_us, name) in pairwise(marks)
        if name in _STARTUP_PARTS
    ]
    share = life.startup_us / sum(life.parts_us.values())
    evidence = (
        f"Start-up takes {duration(life.startup_us)}, which is {percent(share)} of a job of "
        f"{counted(life.journal.steps, 'step')}: {', '.join(parts)}."
    )
    yield Symptom("slow_startup", bound(share), evidence)
