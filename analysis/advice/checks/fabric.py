"""NCCL that sends through sockets on nodes that have a fast network."""

import re

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import bound
from rankscope._base.wording import listed

CAUSES = ("network_fallback",)

_OVER_TCP = re.compile(r"Socket|.*/(tcp|sockets)")
_LET_IT_LOG = (
    "Leave NCCL_DEBUG unset, or set it to INFO with an NCCL_DEBUG_FILE that has %h and %p."
)


def check(case: Case) -> Answers:
    fabrics = {rank: context.fabric for rank, context in case.contexts.items() if context.fabric}
    if not fabrics or len(set(case.run.hosts.values())) < 2:
        remedy = USE_CAPTURE if not case.contexts and case.on_gpu and case.run.size > 1 else None
        yield Unchecked(CAUSES, "NCCL was not seen between nodes with fast cards.", remedy)
        return
    if any(own.network for own in fabrics.values()):
        ranks = [rank for rank, own in fabrics.items() if _OVER_TCP.fullmatch(own.network or "")]
        sign = f"NCCL says that it uses the network {fabrics[ranks[0]].network}" if ranks else ""
    else:
        # Nothing uses a card without opening it. But MPI opens it too, so that proves nothing.
        attached = {case.run.hosts.get(rank) for rank, own in fabrics.items() if own.is_open}
        ranks = [rank for rank in fabrics if case.run.hosts.get(rank) not in attached]
        sign = "none of its ranks has opened such a card"
        if not ranks:
            yield Unchecked(
                CAUSES, "NCCL's log, which names its network, was not seen.", _LET_IT_LOG
            )
    if ranks and case.context.environment.get("NCCL_IB_DISABLE", "0") == "0":
        evidence = (
            f"The node of rank {ranks[0]} has {listed(fabrics[ranks[0]].cards)}, but {sign}. "
            "So NCCL sends through TCP."
        )
        saving = bound(case.exposed_share) if case.run.has_trace else None
        is_small = saving and saving.share < case.rules["network_fallback"].least_saving
        is_told = case.context.environment.get("NCCL_NET", "").lower() == "socket"
        facts = {"variables": ["NCCL_NET"] * is_told}
        where = "NCCL_NET" if is_told else None
        yield Symptom(
            "network_fallback", None if is_small else saving, evidence, facts, ranks, where
        )
