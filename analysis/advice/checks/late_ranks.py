"""Ranks that others wait for, unless an earlier check has found why."""

from collections.abc import Iterator
from typing import Any

from rankscope.analysis.advice.case import USE_TORCH, Answer, Case, Saving, Symptom, Unchecked
from rankscope.analysis.advice.checks.cores import is_crowded
from rankscope.analysis.lateness.ranks import late_ranks
from rankscope.analysis.tables.pauses import usual
from rankscope.wording import capitalised, counted, duration, named_ranks

CAUSES = ("straggler",)

_OF_OTHER_CHECKS = {
    "input": "input_pipeline",
    "garbage_collection": "garbage_collection",
    "checkpoint": "checkpoint_io",
}


def check(case: Case) -> Iterator[Answer]:
    if case.size < 2:
        yield Unchecked(CAUSES, "There is one rank.")
        return
    if not (model := case.model):
        yield Unchecked(CAUSES, case.why_no_model, USE_TORCH)
        return
    if case.traced < case.size:
        reason = f"Of {case.size:,} ranks, {case.size - case.traced:,} left no trace."
        yield Unchecked(CAUSES, reason, "Trace them all, by raising `max_traced_ranks`.")
    by_chance = is_crowded(case) or case.has_found("cpu_placement")
    for late in late_ranks(case.run, model):
        if late.cause in _OF_OTHER_CHECKS or not late.cost_us or not late.excess_us:
            continue
        if by_chance and (late.pattern != "always" or late.cause == "descheduled"):
            continue
        share = late.cost_us / max(model.stretch, 1) / model.step_us()
        if late.cause == "compute" and not case.on_gpu:
            share = min(share, _computes_longer(case, late.ranks, late.pattern == "in_turns"))
        steps = f"{late.late_steps} of {counted(len(model.graph.steps), 'profiled step')}"
        behind = f"{duration(late.excess_us)} behind in {steps}, and spends {late.evidence}."
        rule, who = "slow_rank", capitalised(named_ranks(late.ranks))
        if late.pattern == "in_turns":
            rule, who = "uneven_steps", "One rank or another"
        elif late.scope == "node":
            rule, who = "slow_node", f"Node {late.hosts[0]}"
        rule = "descheduled" if late.cause == "descheduled" else rule
        facts: dict[str, Any] = {"rank": late.ranks[0], "hosts": ",".join(late.hosts)}
        yield Symptom(rule, Saving(share, "replay"), f"{who} is {behind}", facts, late.ranks)


def _computes_longer(case: Case, ranks: list[int], in_turns: bool) -> float:
    """The share of an unprofiled step by which they do. A few profiled steps may be unlucky."""
    steps = usual(case.pauses)
    steps = steps.assign(busy_us=steps["cpu_us"] + steps["queued_us"])
    busy_us = steps.pivot_table("busy_us", "step", "rank")
    others = busy_us.columns if in_turns else busy_us.columns.difference(ranks)
    if not len(others) or not busy_us.columns.isin(ranks).any():
        return 1.0
    late_us = (busy_us if in_turns else busy_us.filter(ranks)).max(axis=1)
    usual_us = busy_us[others].quantile(0.5, axis=1, interpolation="lower")
    return max(float((late_us - usual_us).mean() / steps["step_us"].mean()), 0)
