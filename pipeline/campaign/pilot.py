"""Pilot first: which runs must wait until a smaller one has shown that they will be of use."""

from rankscope.pipeline.campaign.diagnosis import MACHINE_FAULTS
from rankscope.pipeline.campaign.folder import RunRecord

# These say nothing against a larger run: under strong scaling, its ranks need less memory.
_NOT_THE_COMMANDS_FAULT = (*MACHINE_FAULTS, "out_of_memory")


def holding_back(run: RunRecord, runs: list[RunRecord]) -> RunRecord | None:
    """The run that this one waits for. If that has ended, it has ended badly."""
    candidates = sorted(
        (r for r in runs if r.config == run.config and r.cause not in _NOT_THE_COMMANDS_FAULT),
        key=lambda r: (r.ranks, r.repeat, r.profiler == "none", r.profiler),
    )
    pilot = candidates[0]
    if pilot.name != run.name and pilot.state != "completed":
        return pilot
    # One rank cannot show that the world size is right, so the next size does that.
    second = next((other for other in candidates if other.ranks > 1), None)
    if second and second.ranks < run.ranks:
        return second if not second.has_ended or second.cause == "world_size" else None
    return None
