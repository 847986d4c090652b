"""The finding on a run that stood still. It needs no trace, and repeats need not agree on it."""

from rankscope._analysis.advice.case import Symptom
from rankscope._base.wording import capitalised, named_ranks
from rankscope._pipeline.store.stalls import wording
from rankscope._pipeline.store.stalls.frames import own_frame
from rankscope._pipeline.store.stalls.states import Stall

_RULES = {"device": "hung_device", "mismatch": "mismatched_collective", "stuck": "hung_job"}


def symptom(stall: Stall) -> Symptom:
    culprits = stall.culprits
    ranks = sorted(rank for party in culprits for rank in party.ranks)
    frame = next(filter(None, (own_frame(party.stack) for party in culprits)), None)
    return Symptom(
        _RULES.get(culprits[0].role, "hung_rank") if culprits else "hung_job",
        None,
        wording.evidence(stall),
        {"culprits": capitalised(named_ranks(ranks))},
        ranks=ranks,
        where=wording.place(frame) if frame else None,
    )
