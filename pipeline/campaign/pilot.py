"""Holds larger runs back until a smaller pilot has shown that they will be of use."""

from rankscope._pipeline.campaign import profiles
from rankscope._pipeline.campaign.diagnosis import MACHINE_FAULTS
from rankscope._pipeline.campaign.folder import RunRecord
from rankscope._pipeline.capture.profilers import PROFILERS

# These say nothing against a larger run: under strong scaling, its ranks need less memory.
_NOT_THE_COMMANDS_FAULT = (*MACHINE_FAULTS, "out_of_memory")


def _has_tool(run: RunRecord) -> bool:
    return PROFILERS[run.profiler].any_tool is not None


def holding_back(run: RunRecord, runs: list[RunRecord]) -> RunRecord | None:
    """Return the run that this one waits for. If that has ended, it has ended badly."""
    alike = [r for r in runs if r.config == run.config and r.cause not in _NOT_THE_COMMANDS_FAULT]
    # A profiler that is missing, or writes nothing, says nothing against the others.
    faulty = {r.profiler for r in alike if r.cause in profiles.CAUSES} - {run.profiler}
    candidates = sorted(
        (r for r in alike if r.profiler not in faulty),
        key=lambda r: (r.ranks, r.repeat, _has_tool(r), r.profiler == "none", r.profiler),
    )
    # A tool may be missing where the command works, so it has a pilot of its own as well.
    own = [r for r in candidates if r.profiler == run.profiler and _has_tool(r)]
    for pilot in [*candidates[:1], *own[:1]]:
        if pilot.name != run.name and pilot.state != "completed":
            return pilot
    # One rank cannot show that the world size is right, so the next size does that.
    second = next((other for other in candidates if other.ranks > 1), None)
    if second and second.ranks < run.ranks:
        return second if not second.has_ended or second.cause == "world_size" else None
    return None
