"""Ranks that others wait for, unless an earlier check has found why."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks.cores import USE_OWN_NODES, shows_crowding
from rankscope._analysis.advice.remedies import TRACE_ALL_RANKS, USE_TORCH
from rankscope._analysis.advice.savings import Saving
from rankscope._analysis.model.counters import PAUSES, usual
from rankscope._analysis.replay.graph import Graph
from rankscope._analysis.replay.lateness.culprit import Culprit
from rankscope._analysis.replay.lateness.ranks import late_ranks
from rankscope._analysis.replay.pipelines.replay import sound_pipelines
from rankscope._base.wording import capitalised, counted, duration, named_ranks

CAUSES = ("straggler", "uneven_work")

_LARGER_TENSORS = "The late one has larger tensors in that step."
_IN_ALL_STAGES = "Its stages are slower together, so the cause is in its data."
_OF_OTHER_CHECKS = {
    "input": "input_pipeline",
    "garbage_collection": "garbage_collection",
    "checkpoint": "checkpoint_io",
}


def check(case: Case) -> Answers:
    if case.run.size < 2:
        yield Unchecked(CAUSES, "There is one rank.")
        return
    if not (replay := case.replay) and not sound_pipelines(case.run):
        yield Unchecked(CAUSES, case.why_no_replay, USE_TORCH)
        return
    if (missing := case.run.size - len(case.run.traced)) > 0:
        reason = f"Of {case.run.size:,} ranks, {missing:,} left no trace."
        yield Unchecked(CAUSES, reason, TRACE_ALL_RANKS)
    if len({context.profiled_pause for context in case.contexts.values()}) > 1:
        reason = "Only some ranks evaluated in the profiled steps."
        yield Unchecked(CAUSES, reason, "Move those steps with `window: {warmup: N}`.")
        return
    has_stages = bool(case.run.layout.pipelines)
    by_chance = shows_crowding(case.pauses) or case.has_found("cpu_placement")
    for late in late_ranks(case.run):
        if late.cause in _OF_OTHER_CHECKS or not late.cost_share or not late.excess_us:
            continue
        is_explained = late.by_lengths or (late.pattern == "always" and late.cause != "descheduled")
        if by_chance and not is_explained:
            if not case.has_found("cpu_placement"):
                reason = "Ranks are late, but on a machine so short of cores that may be chance."
                yield Unchecked(CAUSES, reason, USE_OWN_NODES)
            continue
        share = late.cost_share / max(replay.stretch if replay else 1, 1)
        # Stages are not as busy as one another.
        if late.cause in ("compute", "descheduled") and not (case.on_gpu or has_stages):
            share = min(share, _unprofiled_share(case, late))
        steps = f"{late.late_steps} of {counted(late.steps or 0, 'profiled step')}"
        behind = f"{duration(late.excess_us)} behind in {steps}, and spends {late.evidence}."
        rule, who = "slow_rank", capitalised(named_ranks(late.ranks))
        if late.by_lengths:
            rule, who = "uneven_work", "One replica or another"
            behind += f" {_IN_ALL_STAGES if has_stages else _LARGER_TENSORS}"
        elif late.pattern == "in_turns":
            rule, who = "uneven_steps", "One rank or another"
        elif late.scope == "node":
            rule, who = "slow_node", f"Node {late.hosts[0]}"
        rule = "descheduled" if late.cause == "descheduled" else rule
        facts: dict[str, Any] = {"rank": late.ranks[0], "hosts": ",".join(late.hosts)}
        facts["late_in"] = late.name
        ranks = None if late.by_lengths else late.ranks
        symptom = Symptom(rule, Saving(share, "replay"), f"{who} is {behind}", facts, ranks)
        if rule in ("slow_rank", "uneven_steps") and replay and case.counts(symptom):
            blame = _excess(case, replay.graph, late)
            # What a rank does within the model, it cannot do less often.
            reaches = rule != "slow_rank" or not blame.share(lambda origin: origin.module) > 0.5
            symptom = replace(symptom, where=blame.where or late.name, reaches=reaches)
        if rule == "slow_rank" and has_stages and late.cause == "compute":
            symptom = replace(symptom, reaches=False)
        yield symptom


def _excess(case: Case, graph: Graph, late: Culprit) -> where.Blame:
    """Trace what the latest of those ranks does in each step beyond what the middle rank does."""
    cells = pd.MultiIndex.from_frame(graph.nodes[["step", "rank"]])
    own_ns = graph.nodes["own_ns"].to_numpy() * graph.where("activity", late.cause)
    totals = pd.Series(own_ns, cells).groupby(["step", "rank"]).sum().unstack("rank", fill_value=0)
    totals = totals.filter([*late.ranks, *case.run.layout.peers(late.ranks[0])])
    if not totals.columns.isin(late.ranks).any():
        return where.of_nodes(case, 0 * own_ns)
    middle = np.argsort(totals.to_numpy(), axis=1)[:, (totals.shape[1] - 1) // 2]
    latest = totals.reindex(columns=late.ranks, fill_value=0).idxmax(axis=1)
    own, usual = (
        where.of_nodes(case, own_ns * cells.isin(list(zip(totals.index, ranks, strict=True))))
        for ranks in (latest, totals.columns[middle])
    )
    return own.beyond(usual)


def _unprofiled_share(case: Case, late: Culprit) -> float:
    """Bound what late ranks cost an unprofiled step, since a few profiled ones may be unlucky."""
    # The main thread is busy while it is on a core, or in line for one.
    every = case.pauses.assign(busy_us=case.pauses["cpu_us"] + case.pauses["queued_us"])
    steps = usual(every)
    unprofiled_us = _busier_us(_outside_pauses(steps), late)
    profiled_us = _busier_us(every[every["phase"] == "profiled"], late)
    # Ranks that wait by spinning, as under MPI, are as busy as the one that they wait for.
    is_blind = profiled_us is not None and profiled_us < (late.excess_us or 0) / 4
    if unprofiled_us is None or (is_blind and late.pattern == "always"):
        return 1.0
    return max(unprofiled_us / float(steps["step_us"].mean()), 0)


def _outside_pauses(steps: pd.DataFrame) -> pd.DataFrame:
    """Limit `busy_us` to the step less a rank's longer pauses, which another check reports."""
    # They may be spent on its core or off it, so they cannot be taken from `busy_us` itself.
    paused_us = steps[list(PAUSES)].sum(axis=1)
    longer_us = paused_us - paused_us.groupby(steps["step"]).transform("min")
    return steps.assign(busy_us=steps["busy_us"].clip(upper=steps["step_us"] - longer_us))


def _busier_us(steps: pd.DataFrame, late: Culprit) -> float | None:
    """Return how much busier than the others the late ranks are, in the mean step."""
    busy_us, in_turns = steps.pivot_table("busy_us", "step", "rank"), late.pattern == "in_turns"
    others = busy_us.columns if in_turns else busy_us.columns.difference(late.ranks)
    if not len(others) or not busy_us.columns.isin(late.ranks).any():
        return None
    late_us = (busy_us if in_turns else busy_us.filter(late.ranks)).max(axis=1)
    return float((late_us - busy_us[others].quantile(0.5, axis=1, interpolation="lower")).mean())
