"""NCCL that sends through sockets on nodes that have a fast network."""

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import bound
from rankscope._base.wording import listed

CAUSES = ("network_fallback",)


def check(case: Case) -> Answers:
    fabrics = {rank: context.fabric for rank, context in case.contexts.items() if context.fabric}
    if not fabrics or len(set(case.run.hosts.values())) < 2:
        remedy = USE_CAPTURE if not case.contexts and case.on_gpu and case.run.size > 1 else None
        yield Unchecked(CAUSES, "NCCL was not seen between nodes with fast cards.", remedy)
        return
    # Within a node, some ranks may leave the network to others.
    attached = {case.run.hosts.get(rank) for rank, own in fabrics.items() if own.is_open}
    ranks = [rank for rank in fabrics if case.run.hosts.get(rank) not in attached]
    if ranks and case.context.environment.get("NCCL_IB_DISABLE", "0") == "0":
        evidence = (
            f"The node of rank {ranks[0]} has {listed(fabrics[ranks[0]].cards)}, but none of its "
            "ranks has opened such a card. So NCCL sends through TCP."
        )
        saving = bound(case.exposed_share) if case.run.has_trace else None
        is_small = saving and saving.share < case.rules["network_fallback"].least_saving
        yield Symptom("network_fallback", None if is_small else saving, evidence, ranks=ranks)
