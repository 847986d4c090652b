"""A start-up that takes much of the job, or that grows with the number of ranks."""

from collections.abc import Iterator
from itertools import pairwise

from rankscope._analysis.advice.case import Answers, CampaignCase, Symptom, Unchecked
from rankscope._analysis.advice.checks.cores import USE_OWN_NODES
from rankscope._analysis.advice.remedies import RECORD_WHOLE_JOB
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.model.life import Life
from rankscope._base.wording import counted, duration, percent

CAUSES = ("startup",)

_PARTS = {
    "imported": "until torch is imported",
    "joined": "from there until the ranks have met",
    "called": "from there until the model is first called",
    "warm": "in the first two steps",
}
_GROWING_PARTS = {
    "imported": "the imports",
    "joined": "the time until the ranks have met",
    "called": "loading the model and the data",
    "warm": "the first two steps",
}


def check(case: CampaignCase) -> Answers:
    if not (life := case.run.steps.life):
        yield Unchecked(CAUSES, "The start-up was not timed.", RECORD_WHOLE_JOB)
        return
    evidence, saving = f"Start-up takes {duration(life.startup_us)}", None
    if case.run.steps.whole_life:
        saving = bound(life.startup_us / sum(life.parts_us.values()))
        steps = counted(life.journal.steps, "step")
        evidence += f", which is {percent(saving.share)} of a job of {steps}"
    parts = (f"{duration(time_us)} {_PARTS[name]}" for name, time_us in _parts_us(life).items())
    evidence += f": {', '.join(parts)}."
    seconds = life.startup_us / 1e6
    gaps = list(_growth(case, life))
    if growth := [gap for gap in gaps if isinstance(gap, str)]:
        yield Symptom("growing_startup", saving, f"{evidence} {growth[0]}")
    elif seconds >= case.threshold("slow_startup", "seconds" if saving else "seconds_if_stopped"):
        yield Symptom("slow_startup", saving, evidence)
    elif seconds >= case.threshold("slow_startup", "seconds"):
        yield Unchecked(CAUSES, f"{evidence} The job's length is not known.", RECORD_WHOLE_JOB)
    else:
        yield from (gap for gap in gaps if isinstance(gap, Unchecked))


def _parts_us(life: Life) -> dict[str, float]:
    marks = sorted((ns / 1000, name) for name, ns in life.journal.marks_ns.items())
    return {name: end - start for (start, _), (end, name) in pairwise(marks) if name in _PARTS}


def _growth(case: CampaignCase, life: Life) -> Iterator[str | Unchecked]:
    """Compare with the slowest start at the smallest size, which may have met cold caches too."""
    own = case.run
    smaller = [
        (run.size, other)
        for run in case.campaign.configs[own.info.config]
        if run.size < own.size and run.info.profiler == own.info.profiler
        if (other := run.steps.life)
    ]
    if not smaller:
        return
    ranks, base = min(smaller, key=lambda pair: (pair[0], -pair[1].startup_us))
    grown_us = life.startup_us - base.startup_us
    is_long = grown_us >= 1e6 * case.threshold("growing_startup", "seconds")
    if (
        not is_long
        or life.startup_us < case.threshold("growing_startup", "times") * base.startup_us
    ):
        return
    journals = filter(None, (context.journal for context in case.contexts.values()))
    if any(journal.startup_queued_ns / 1000 > grown_us / 4 for journal in journals):
        yield Unchecked(CAUSES, "Start-up grew as ranks came to wait for a core.", USE_OWN_NODES)
        return
    before, after = _parts_us(base), _parts_us(life)
    part = max(after, key=lambda name: after[name] - before.get(name, 0))
    yield (
        f"That is on {counted(own.size, 'rank')}, against {duration(base.startup_us)} on "
        f"{ranks:,}. Most of the growth is in {_GROWING_PARTS[part]}."
    )
