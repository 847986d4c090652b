"""What the checks on communication share."""

import numpy as np

from rankscope._analysis.advice.case import Case, Saving, bound
from rankscope._analysis.model.counters import usual
from rankscope._analysis.replay.changes import ideal_network
from rankscope._analysis.tables.device_time import device_time


def without_transfers(case: Case) -> Saving:
    # Without steps, a wait on the host may be that of start-up, so only the GPU's time counts.
    if (saving := case.replayed(ideal_network())) and case.model:
        # Transfers that a late rank hides cost nothing so far.
        now = case.replayed_as_it_is(ideal_network())
        saving = min(saving, now, key=lambda one: one.share)
        if not case.has_steps:
            return bound(min(saving.share, exposed_share(case)))
        return (
            saving.as_bound()
            if case.run.collectives.hold_waiting or case.model.hides_work
            else saving
        )
    return bound(exposed_share(case))


def exposed_share(case: Case) -> float:
    """Of a profiled step, or without steps of the device's span."""
    if case.has_steps:
        steps = case.run.steps.parts
        return float(steps["transfer_us"].sum() / max(steps["step_us"].sum(), 1))
    devices = device_time(case.run)
    return float(devices["exposed_comm_us"].sum() / max(devices["span_us"].sum(), 1))


def core_share_taken(case: Case) -> float:
    """Of a step on CPUs, for how long gloo's threads push the training off its core.

    In the trace such transfers look hidden, and the operators beside them only look slow.
    """
    counted = usual(case.pauses).mean(numeric_only=True)
    # With more threads, the process's CPU time would be theirs as well.
    if case.on_gpu or case.setup.torch_threads != 1 or not case.has_steps:
        return 0.0
    table, steps = case.run.collectives.in_steps, case.run.steps.parts
    hidden_us = table["transfer_us"].sum() / steps["step"].nunique() - steps["transfer_us"].mean()
    others_us = counted["process_cpu_us"] - counted["cpu_us"]
    share = np.min([counted["queued_us"], others_us, hidden_us]) / counted["step_us"]
    least = case.threshold("exposed_communication", "least_core_share")
    return float(share) if share >= least else 0.0
