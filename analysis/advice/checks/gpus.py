"""GPUs that are unused, shared, held back, or far from their ranks' cores."""

from statistics import median

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.counters import captured
from rankscope._base.wording import capitalised, counted, named_ranks, spans

CAUSES = ("unused_gpus", "throttling")

_SLOWER_CLOCK = 0.9


def check(case: Case) -> Answers:
    if not case.contexts:
        remedy = USE_CAPTURE if case.on_gpu else None
        yield Unchecked(CAUSES, "The state of the GPUs was not recorded.", remedy)
        return
    yield from _unused(case)
    yield from _throttled(case)
    yield from _far_cores(case)


def _unused(case: Case) -> Answers:
    # `run` chooses small sizes itself, and only a user's own job can waste what it was given.
    given, used, sharing = 0, 0, []
    for ranks in grouped(case.contexts, case.run.hosts.get).values():
        contexts = [case.contexts[rank] for rank in ranks]
        if not all(context.gpus or context.trains_on_cpu for context in contexts):
            return
        gpus = {r: c.gpus.used for r, c in zip(ranks, contexts, strict=True) if c.gpus}
        count = len({gpu for own in gpus.values() for gpu in own})
        sharing += list(gpus) if count < len(gpus) else []
        allocated = contexts[0].environment.get("SLURM_GPUS_ON_NODE", "")
        is_known = allocated.isdecimal() and len(allocated) < 4 and not case.run.info.where
        given, used = given + max(int(allocated) if is_known else 0, count), used + count
    if len(case.contexts) < case.run.size:
        return
    if sharing:
        evidence = f"{counted(case.run.size, 'rank')} run on {counted(used, 'GPU')}."
        yield Symptom("shared_gpus", bound(1 - used / case.run.size), evidence, ranks=sharing)
    elif used < given:
        which = f"the ranks use {used:,} of them" if used else "the model is on the CPU"
        evidence = f"Slurm gave the job {counted(given, 'GPU')}, and {which}."
        yield Symptom("idle_gpus", bound(1 - used / given), evidence)


def _throttled(case: Case) -> Answers:
    """A power cap is usual under load, so it counts only where other GPUs are faster."""
    readings = {rank: own for rank, own in captured(case.run).gpus.items() if own.busy > 1}
    if not readings:
        remedy = (
            "Record a longer job. AMD's GPUs need the package amdsmi."
            if case.context.gpus
            else None
        )
        yield Unchecked(CAUSES[1:], "The GPUs' clocks were not read often enough.", remedy)
        return
    usual_mhz, held = median(own.clock_mhz for own in readings.values()), {}
    for rank, own in readings.items():
        if 2 * own.braked >= own.busy:
            held[rank] = own.clock_mhz / max(own.top_clock_mhz, own.clock_mhz), "heat or a brake"
        elif 2 * own.capped >= own.busy:
            held[rank] = own.clock_mhz / usual_mhz, "its power cap"
    if slow := {rank: one for rank, one in held.items() if one[0] < _SLOWER_CLOCK}:
        rank = min(slow, key=slow.__getitem__)
        (share, reason), own = slow[rank], readings[rank]
        evidence = (
            f"The GPU of rank {rank} is held back by {reason}. It runs at {own.clock_mhz:,.0f} MHz "
            f"against {own.clock_mhz / share:,.0f}, at the median of {own.busy:,} readings."
        )
        saving = bound((1 - share) * (case.compute_share if case.run.has_device_work else 1))
        yield Symptom("throttling", saving, evidence, ranks=sorted(slow))


def _far_cores(case: Case) -> Answers:
    far = {
        rank: (context.cpu_affinity, context.gpus.near_cores)
        for rank, context in case.contexts.items()
        if context.gpus and context.gpus.near_cores and context.cpu_affinity
        if set(context.cpu_affinity).isdisjoint(context.gpus.near_cores)
    }
    if far:
        rank = min(far)
        own, near = (",".join(spans(cores)) for cores in far[rank])
        evidence = (
            f"{capitalised(named_ranks(far))} may use no core beside the GPU. Rank {rank} has "
            f"cores {own}, and its GPU is attached to {near}."
        )
        yield Symptom("far_cores", None, evidence, ranks=sorted(far))
