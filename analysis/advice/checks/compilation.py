"""torch.compile that keeps compiling, or whose graph is broken into many."""

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import Saving, bound
from rankscope._analysis.model.counters import STARTING_STEPS
from rankscope._base.wording import counted, duration
from rankscope._pipeline.store.context import Compiled

CAUSES = ("recompilation",)


def check(case: Case) -> Answers:
    if not case.contexts:
        yield Unchecked(CAUSES, "Compilations are not in a profiler's own trace.", USE_CAPTURE)
    if not (compiled := case.context.compiled):
        return
    late_us = {step: ns / 1000 for step, ns in compiled.steps_ns if step >= STARTING_STEPS}
    # Blocks of one class that are compiled apart also count as repeats, but all in the first step.
    goes_on = len(late_us) > 1 and compiled.repeats >= case.threshold("recompilation", "times")
    if compiled.gave_up or goes_on:
        evidence = f"One function was compiled again {counted(compiled.repeats, 'time')}."
        if late_us:
            evidence += (
                f" After the start, compiling took {duration(sum(late_us.values()))} in "
                f"{counted(len(late_us), 'step')}, the last being step {max(late_us):,}."
            )
        if compiled.gave_up:
            evidence += " torch then reached its limit, and runs new cases uncompiled."
        saving = _saving(case, compiled, late_us)
        yield Symptom("recompilation", saving, evidence, where=compiled.repeated_at)
    elif compiled.breaks >= case.threshold("graph_breaks", "lines"):
        evidence = f"The compiled code is interrupted at {counted(compiled.breaks, 'line')}."
        yield Symptom("graph_breaks", None, evidence, where=compiled.broken_at)


def _saving(case: Case, compiled: Compiled, late_us: dict[int, float]) -> Saving | None:
    """Return the share of the measured steps, if compiling took enough of them to count."""
    if life := case.run.steps.whole_life:
        share = sum(late_us.values()) / life.steps_us.sum()
    else:
        steps = case.usual_pauses.drop_duplicates("step")
        timed_us = steps["step"].map(late_us).sum()
        share = 0 if compiled.gave_up or not timed_us else timed_us / steps["step_us"].sum()
    return bound(share) if share >= case.rules["recompilation"].least_saving else None
