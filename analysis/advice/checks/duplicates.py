"""Replicas that train on the same samples."""

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.core.groups import grouped
from rankscope._base.wording import capitalised, named_ranks

CAUSES = ("duplicate_data",)


def check(case: Case) -> Answers:
    replica_of = case.run.steps.replica_of if case.contexts else {}
    replicas = len(set(replica_of.values()))
    # One batch that is used again and again, or noise without a loader, is a benchmark's.
    inputs = {
        rank: tuple(context.inputs.checksums)
        for rank, context in case.contexts.items()
        if len(set(context.inputs.checksums)) > 1
        and (context.loader or context.inputs.are_whole_numbers)
    }
    if case.run.size == 1 or replicas == 1:
        yield Unchecked(CAUSES, "There is only one replica.")
    elif not (inputs and replicas):
        remedy = None if case.contexts else USE_CAPTURE
        yield Unchecked(CAUSES, "The replicas' inputs could not be compared.", remedy)
    else:
        first = {replica_of[rank]: rank for rank in sorted(inputs, reverse=True)}
        alike = [own for own in grouped(first.values(), inputs.__getitem__).values() if own[1:]]
        if needless := sum(len(own) - 1 for own in alike):
            evidence = (
                f"{capitalised(named_ranks(min(alike)))} gave the model the same values "
                f"in the first two steps. So {replicas:,} replicas do the work of "
                f"{replicas - needless:,}, and the throughput counts samples more than once."
            )
            ranks = sorted(rank for own in alike for rank in own)
            place = case.context.loader.place if case.context.loader else None
            yield Symptom("duplicate_data", bound(needless / replicas), evidence, {}, ranks, place)
