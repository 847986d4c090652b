"""The host's own work in a run on CPUs. With a GPU, what counts is how long it leaves that idle."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks.cores import USE_OWN_NODES, shows_crowding
from rankscope._analysis.advice.in_use import uses
from rankscope._analysis.advice.remedies import USE_CPROFILE, USE_TORCH
from rankscope._analysis.replay.changes import scaled
from rankscope._analysis.replay.lateness.causes import place_name
from rankscope._analysis.replay.program import UNRECORDED
from rankscope._analysis.replay.run_replay import Replay
from rankscope._analysis.trace.phases import Phase
from rankscope._base.wording import counted, duration, percent, shortened
from rankscope._pipeline.store.schema import Array

CAUSES = ("host_overhead",)
EXTRA_RULES = ("extra_work", "extra_chains", "extra_copies")
"""The rules of work outside the model, which later checks leave out once it is reported."""

_MANY_TURNS = 3
_IN_ONE_PLACE = 1 / 3
_IN_TURNS = ("uneven_steps", "uneven_work")


def check(case: Case) -> Answers:
    if case.on_gpu or case.has_found("anomaly_detection"):
        return
    if not (replay := case.replay):
        yield Unchecked(CAUSES, case.why_no_replay, USE_TORCH)
        return
    if not case.has_steps:
        yield Unchecked(CAUSES, "Without steps, start-up cannot be told from the loop.", USE_TORCH)
        return
    if case.has_found("descheduled") and case.run.with_states:
        reason = "Waits for a core make any stretch of Python look long."
        yield Unchecked(CAUSES, reason, USE_OWN_NODES)
        return
    yield from _long_stretches(case, replay)
    yield from _small_operators(case, replay)


def recurring_stretches(case: Case, replay: Replay) -> Array:
    """Find the long nodes of host work, at places that keep having one on most ranks."""
    nodes, long_ns = replay.graph.nodes, 1000 * case.threshold("python_in_loop", "long_us")
    is_long = replay.graph.where("activity", "host") & (replay.baseline.own_ns >= long_ns)
    long = nodes[is_long & ~nodes["on_device"]]
    places = long.assign(cell=long.groupby(["rank", "step"]).ngroup()).groupby(
        ["name", "site"], observed=True
    )
    ranks, steps = len(replay.graph.bounds), len(replay.graph.steps)
    recurs = places["cell"].transform("nunique") > ranks * max(steps / 3, 1)
    is_common = places["rank"].transform("nunique") > ranks / 2
    return np.isin(nodes.index, long.index[recurs & is_common]) & ~where.reported(case)


def costliest_place(replay: Replay, chosen: Array) -> tuple[str, float]:
    """Name the place with most of the chosen nodes' time, and give its share."""
    nodes = replay.graph.nodes[chosen]
    places = nodes.groupby(["name", "site"], observed=True, as_index=False)[["own_ns"]].sum()
    name, site, own_ns = places.nlargest(1, "own_ns").iloc[0]
    if name != UNRECORDED:
        site, own_ns = f"inside {name}", places["own_ns"][places["name"] == name].sum()
    return shortened(site, 150), own_ns / places["own_ns"].sum()


def whereabouts(replay: Replay, chosen: Array) -> str:
    place, share = costliest_place(replay, chosen)
    return f"mostly {place}" if share > 0.5 else f"{percent(share)} of that {place}"


def where_stretches(case: Case, chosen: Array) -> str:
    """Name the code of some host work, or else the operators between which it lies."""
    assert case.replay
    blame = where.of_nodes(case, chosen)
    is_spread = blame.share(lambda origin: origin.place == blame.place) <= 0.5
    if case.on_gpu and is_spread and (thread := where.busy_thread(case)):
        return thread
    is_named = blame.share(lambda origin: origin.place or origin.module or origin.annotation) > 0.5
    return (is_named and blame.where) or costliest_place(case.replay, chosen)[0]


def per_step_us(replay: Replay, chosen: Array) -> float:
    """Return the chosen nodes' time in a step of the mean rank, as profiled."""
    return float(replay.graph.nodes["own_ns"][chosen].sum() / 1000 / replay.cells)


def _long_stretches(case: Case, replay: Replay) -> Answers:
    graph, long = replay.graph, recurring_stretches(case, replay)
    if not long.any():
        return
    length_us = per_step_us(replay, long)
    if _may_be_queueing(case, replay, long):
        reason = "The host's pauses lie all over the program, and may be waits for a core."
        yield Unchecked(CAUSES, reason, USE_OWN_NODES)
        return
    computing_us = per_step_us(replay, graph.where("activity", "compute"))
    mostly, place = whereabouts(replay, long), where_stretches(case, long)
    busy_share, blame = _busy_share(case, replay, length_us), where.of_nodes(case, long)
    # The passes and the update are needed in every step.
    can_be_rarer = blame.share(lambda at: at.module or at.node or at.phase == Phase.OPTIMIZER) < 0.5
    if busy_share > 0.5:
        evidence = (
            f"{duration(length_us)} of a {duration(replay.profiled_us)} profiled step pass in "
            f"Python with no operator running, {mostly}."
        )
        symptom = _python_in_loop(case, replay, long, evidence)
        saving = symptom.saving and where.estimated(case, symptom.rule, symptom.saving)
        yield replace(symptom, saving=saving, where=place, reaches=can_be_rarer)
        return
    removal = scaled("", lambda _: long, 0)
    # It waits for the interpreter after operators all over the program, not at one line.
    if (thread := where.busy_thread(case)) and long.sum() >= _MANY_TURNS * replay.cells:
        evidence = f"After its operators, a step waits {duration(length_us)} for the interpreter."
        yield Symptom(
            "busy_thread", where.cost(case, "busy_thread", removal), evidence, where=thread
        )
        return
    share = length_us * (1 - busy_share) / replay.profiled_us
    if share < case.threshold("blocked_in_loop", "blocked_share") or case.has_found(*_IN_TURNS):
        return
    evidence = f"The program is blocked for {percent(share)} of a step, {mostly}."
    is_outside = per_step_us(replay, long & graph.where("name", UNRECORDED)) > length_us / 2
    least = case.threshold("blocked_in_loop", "least_compute_share")
    if is_outside and computing_us >= least * (computing_us + length_us):
        # Unless it is known to be the loop's own doing, it may wait for work that it needs.
        is_own = blame.place and can_be_rarer
        saving = where.cost(case, "blocked_in_loop", removal) if is_own else None
        yield Symptom("blocked_in_loop", saving, evidence, where=place, reaches=can_be_rarer)
    else:
        reason = f"{evidence} It may be waiting for work that the profiler cannot see."
        yield Unchecked(CAUSES, reason, USE_CPROFILE)


def _may_be_queueing(case: Case, replay: Replay, long: Array) -> bool:
    """A thread loses its core anywhere, while slow Python stays in its place."""
    steps = case.usual_pauses
    return bool(
        len(steps)
        and shows_crowding(steps)
        and steps["queued_us"].sum() / steps["step_us"].sum()
        >= per_step_us(replay, long) / replay.profiled_us
        and costliest_place(replay, long)[1] < _IN_ONE_PLACE
    )


def _python_in_loop(case: Case, replay: Replay, long: Array, evidence: str) -> Symptom:
    """Report long Python, with the lateness of its varying length unless that costs more."""
    removal = scaled("", lambda _: long, 0)
    with_lateness = case.replayed_as_it_is(removal)
    if not case.has_found("straggler"):
        return Symptom("python_in_loop", with_lateness, evidence)
    nodes, saving = replay.graph.nodes[long], case.replayed(removal)
    places = set(map(place_name, nodes["name"], nodes["site"]))
    for late in case.found:
        is_here = late.rule == "uneven_steps" and late.facts["late_in"] in places
        if is_here and saving and late.saving and saving.share > late.saving.share:
            evidence += " Its length varies, so ranks take turns at being late."
            return Symptom("python_in_loop", with_lateness, evidence, explains=late)
    return Symptom("python_in_loop", saving, evidence)


def _busy_share(case: Case, replay: Replay, length_us: float) -> float:
    """Estimate the long stretches' busy share, from CPU time that nothing else accounts for."""
    steps = case.pauses
    steps = steps[steps["step"].isin(replay.graph.steps)]
    steps = steps[steps["rank"].isin(replay.graph.bounds["rank"])]
    if not len(steps):
        return 0.0
    working = replay.graph.where("activity", "compute", "garbage_collection", "host", "input")
    working = working & ~replay.graph.nodes["paced"].to_numpy()
    others_us = per_step_us(replay, working) - length_us
    on_core_us = (steps["cpu_us"] + steps["queued_us"]).mean()
    return float(np.clip((on_core_us - others_us) / length_us, 0, 1))


def _small_operators(case: Case, replay: Replay) -> Answers:
    graph, small_ns = replay.graph, 1000 * case.threshold("small_operators", "small_us")
    is_short = replay.baseline.own_ns < small_ns
    small = graph.where("activity", "compute") & is_short
    count = round(small.sum() / len(graph.bounds) / len(graph.steps))
    if count < case.threshold("small_operators", "least_per_step"):
        return
    # With them goes the Python between them.
    chosen = small | (graph.where("activity", "host") & is_short)
    if case.has_found(*EXTRA_RULES):
        chosen &= where.share_of_nodes(case, lambda origin: origin.is_extra) < 0.5
    blame = where.of_nodes(case, chosen)
    if blame.in_model:
        chosen &= where.share_of_nodes(case, lambda origin: origin.in_model) > 0.5
    saving = case.replayed(scaled("", lambda _: chosen, 0))
    names = pd.Series(graph.nodes["name"][small]).value_counts().index[:3]
    evidence = (
        f"A step calls {counted(count, 'operator')} that take under {duration(small_ns / 1000)} "
        f"each, most often {', '.join(shortened(str(name), 40) for name in names)}."
    )
    saving = saving and where.estimated(case, "small_operators", saving.as_bound())
    reaches = blame.in_model and not uses(case.run, "compile")
    yield Symptom("small_operators", saving, evidence, where=blame.where, reaches=reaches)
