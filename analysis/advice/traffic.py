"""What the checks on communication share."""

import numpy as np

from rankscope._analysis.advice.case import Case, Saving, bound
from rankscope._analysis.replay.changes import ideal_network


def without_transfers(case: Case) -> Saving:
    if not (saving := case.replayed(ideal_network())) or not case.replay:
        return bound(case.exposed_share)
    # Transfers that a late rank hides cost nothing so far.
    saving = min(saving, case.replayed_as_it_is(ideal_network()), key=lambda one: one.share)
    # Without steps, a wait on the host may be that of start-up, so only the GPU's time counts.
    if not case.has_steps:
        return bound(min(saving.share, case.exposed_share))
    is_bound = case.run.collectives.hold_waiting or case.replay.hides_work
    return saving.as_bound() if is_bound else saving


def core_share_taken(case: Case) -> float:
    """Return the share of a step on CPUs for which gloo's threads take the training's core."""
    # In the trace such transfers look hidden, and the operators beside them only look slow.
    counted = case.usual_pauses.mean(numeric_only=True)
    # With more threads, the process's CPU time would be theirs as well.
    if case.on_gpu or case.context.torch_threads != 1 or not case.has_steps:
        return 0.0
    table, steps = case.run.collectives.in_steps, case.run.steps.parts
    hidden_us = table["transfer_us"].sum() / steps["step"].nunique() - steps["transfer_us"].mean()
    others_us = counted["process_cpu_us"] - counted["cpu_us"]
    share = np.min([counted["queued_us"], others_us, hidden_us]) / counted["step_us"]
    least = case.threshold("exposed_communication", "least_core_share")
    return float(share) if share >= least else 0.0
