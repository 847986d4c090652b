"""Threads and ranks that stand in line for a core."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.model.counters import usual
from rankscope._analysis.model.threads import main_threads, waiting
from rankscope._analysis.tables.idle import idle
from rankscope._base.wording import capitalised, counted, duration, percent
from rankscope._pipeline.store.context import CROWDED

CAUSES = ("cpu_placement",)

USE_OWN_NODES = "Measure on nodes of your own, with a core for each rank and loader worker."
SHARED_CORES = "The ranks share cores, so their scaling says little of the job's."
_MOST_TOLD = 2
_PARALLEL = 1.3
"""A process with this many times its main thread's CPU time really uses its other threads."""


def check(case: Case) -> Answers:
    steps = case.usual_pauses
    taken = _taken_cores(case)
    if not len(steps) or not case.context.cpu_affinity:
        if taken:
            yield taken
        elif not len(main_threads(case.run)):
            yield Unchecked(CAUSES, "Cores and threads were not recorded.", USE_CAPTURE)
        return
    means = steps.groupby("rank").mean(numeric_only=True)
    symptoms, short = [], None
    for ranks in _sharing_cores(case):
        own = means[means.index.isin(ranks)].mean()
        if not own["step_us"] > 0:
            continue
        contexts = [case.contexts[rank] for rank in ranks]
        cores = len({core for context in contexts for core in context.cpu_affinity})
        threads = sum(context.torch_threads or 1 for context in contexts)
        given = len({core for context in contexts for core in context.cpu_affinity_at_start})
        # Slurm can give a job more of its node. A container may never see more of its host.
        machine = max(given, (case.run.info.job_id and contexts[0].cpu_count) or 0)
        share = own["queued_us"] / own["step_us"]
        # A GPU works on while its host waits.
        saving = bound(min(share, 1 - case.compute_share) if case.run.has_device_work else share)
        in_line = (
            f"A rank's main thread waits {duration(own['queued_us'])} of a "
            f"{duration(own['step_us'])} step for a core."
        )
        who = f"{counted(len(ranks), 'rank')} on {counted(cores, 'core')}"
        if threads > max(cores, len(ranks)) and own["process_cpu_us"] > _PARALLEL * own["cpu_us"]:
            evidence = f"There are {counted(threads, 'thread')} for {who}. {in_line}"
            facts = {"threads": max(cores // len(ranks), 1)}
            symptoms.append(Symptom("too_many_threads", saving, evidence, facts, ranks))
        elif len(ranks) > cores and machine > cores:
            facts = {"ranks_per_node": len(ranks), "cores": max(machine // len(ranks), 1)}
            evidence = f"There are {who}, of the node's {machine}. {in_line}"
            symptoms.append(Symptom("shared_cores", saving, evidence, facts, ranks))
        elif share >= CROWDED:
            short = share
    if symptoms := [symptom for symptom in symptoms if case.counts(symptom)]:
        worst = max(symptoms, key=lambda symptom: symptom.saving.share if symptom.saving else 0)
        ranks = [r for s in symptoms if s.rule == worst.rule for r in s.ranks or ()]
        yield Symptom(worst.rule, worst.saving, worst.evidence, worst.facts, sorted(ranks))
    elif taken:
        yield taken
    elif short:
        yield Unchecked(
            CAUSES,
            f"Ranks wait {percent(short)} of a step for a core, so the machine is short of cores "
            "or busy with other work.",
            USE_OWN_NODES,
        )


def _taken_cores(case: Case) -> Symptom | None:
    """Find the ranks whose main thread was seen to wait for a core that another process had."""
    mains = main_threads(case.run)
    if not len(mains := mains[mains["waiting_us"] > 0]):
        return None
    shares = mains["waiting_share"] * (1 - mains["own_threads_us"] / mains["waiting_us"])
    usual_shares = _waiting_shares(case.pauses) if case.pauses["queued_us"].any() else shares
    # A few profiled steps may be unlucky, and the profilers need a core too.
    shares = shares.clip(upper=usual_shares.reindex(shares.index))
    if case.run.has_device_work:  # A GPU works on while its host waits.
        gaps = idle(case.run)
        of_gpus = gaps[gaps["cause"] == "no_core"].groupby(["rank", "device"])["span_share"].sum()
        idle_shares = of_gpus.groupby("rank").max().reindex(shares.index, fill_value=0)
        unseen = ~shares.index.isin([rank.number for rank in case.run.sample])
        shares = shares.clip(upper=idle_shares.mask(unseen, 1 - case.compute_share))
    shares = shares[shares >= case.rules["descheduled"].least_saving].sort_values(ascending=False)
    if not len(shares):
        return None
    evidence = [
        capitalised(waiting(case.run, rank, mains.loc[rank])) for rank in shares.index[:_MOST_TOLD]
    ]
    if case.run.has_device_work and (share := idle_shares[shares.index[0]]):
        evidence.insert(1, f"That leaves its GPU idle for {percent(share)} of the trace.")
    # The scheduler's record alone shows neither which process is the job, nor whether a GPU waits.
    saving = bound(shares.max()) if case.run.has_trace or len(case.pauses) else None
    return Symptom("descheduled", saving, " ".join(evidence), ranks=sorted(shares.index))


def _waiting_shares(pauses: pd.DataFrame) -> "pd.Series[float]":
    steps = usual(pauses)
    return (steps["queued_us"] / steps["step_us"]).groupby(steps["rank"]).mean()


def shows_crowding(pauses: pd.DataFrame) -> bool:
    shares = _waiting_shares(pauses)
    return bool(len(shares) and shares.median() >= CROWDED)


def has_no_spare_core(case: Case) -> bool:
    """Tell whether all ranks share one machine, and have no more cores than their number."""
    cores = {core for context in case.contexts.values() for core in context.cpu_affinity}
    return len(set(case.run.hosts.values())) == 1 and 0 < len(cores) <= case.run.size


def _sharing_cores(case: Case) -> Iterator[list[int]]:
    """Group the ranks so that no two groups have a core in common."""
    by_host: dict[object, list[tuple[set[int], list[int]]]] = defaultdict(list)
    for rank, context in case.contexts.items():
        cores, ranks = set(context.cpu_affinity), [rank]
        groups = by_host[case.run.hosts.get(rank, rank)]
        for group in [group for group in groups if group[0] & cores]:
            groups.remove(group)
            cores, ranks = cores | group[0], group[1] + ranks
        groups.append((cores, ranks))
    return (ranks for groups in by_host.values() for cores, ranks in groups if cores)
