"""Fits the trials into what may be spent, and says what they cost."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rankscope._base.wording import counted, rounded
from rankscope._pipeline.campaign import cost
from rankscope._pipeline.campaign.attempt import Where
from rankscope._pipeline.campaign.folder import RunRecord, read_runs
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.slurm import controller
from rankscope._pipeline.trials import verification
from rankscope._pipeline.trials.agenda import REPORTING_S, Agenda
from rankscope.errors import RankscopeError

_SLACK = 2
"""Slurm charges the time used, so a generous limit costs only some waiting in the queue."""


def fitted(
    agenda: Agenda, folder: Path, plan: Plan, where: Where, node_hours: float | None
) -> Agenda:
    """Return the agenda with a time limit, and without its last trials if they would not fit."""
    least = agenda
    while agenda.runs:
        allowed_s, what = min(_allowances(agenda.largest, folder, plan, where, node_hours))
        if where == "batch" and math.isfinite(allowed_s):
            allowed_s = 60 * (allowed_s // 60)  # Slurm's limits are whole minutes
        if agenda.expected_s + REPORTING_S <= allowed_s:
            if where != "local":
                wanted_s = 60 * math.ceil((_SLACK * agenda.expected_s + REPORTING_S) / 60)
                allowed_s = min(allowed_s, wanted_s)
            return replace(agenda, limit_s=allowed_s if math.isfinite(allowed_s) else None)
        least, agenda = agenda, _without_last(agenda, f"It does not fit into {what}.")
    if not least.runs:
        return agenda
    minutes = math.ceil((least.expected_s + REPORTING_S) / 60)
    needed = math.ceil(1000 * least.largest.nodes * minutes / 60) / 1000
    raise RankscopeError(
        f"Not even one trial fits into {what}: it needs {needed:g} node-hours ({minutes} min). "
        "Raise --budget, lower --repeats, or name a smaller run with --run."
    )


def _allowances(
    run: RunRecord, folder: Path, plan: Plan, where: Where, node_hours: float | None
) -> Iterator[tuple[float, str]]:
    """Yield each limit on the seconds for which that run's nodes may be held, with its name."""
    yield math.inf, ""
    if where == "allocation" and (left_s := controller.time_left_s(os.environ["SLURM_JOB_ID"])):
        yield left_s, "the time that this allocation has left"
    if node_hours:
        yield 3600 * node_hours / run.nodes, f"the budget of {node_hours:g} node-hours"
    elif where != "local":
        earlier = [found.row() for found in verification.all_of(folder)]
        budget, used = plan.campaign.budget, cost.at_most(plan, [], read_runs(folder) + earlier)
        for allowed, spent, rate in (
            (budget.node_hours, used.node_hours, run.nodes),
            (budget.gpu_hours, used.gpu_hours, run.gpus),
        ):
            if allowed and rate:
                yield 3600 * (allowed - spent) / rate, "what is left of the campaign's budget"


def _without_last(agenda: Agenda, reason: str) -> Agenda:
    last = [subject for subject in agenda.subjects if subject.tried][-1]
    trials = [t.but(obstacle=reason) if t is last.tried[-1] else t for t in last.trials]
    kept = [replace(s, trials=trials) if s is last else s for s in agenda.subjects]
    return replace(agenda, subjects=kept)


def statement(agenda: Agenda, plan: Plan, where: Where) -> str:
    run, site = agenda.largest, plan.site
    place = {
        "local": "on this machine",
        "allocation": f"on {counted(run.nodes, 'node')} of this allocation",
        "batch": f"in one job of {counted(run.nodes, 'node')} on {site.name}",
    }[where]
    text = (
        f"Up to {agenda.runs} runs {place}, one at a time, in {agenda.repeats} rounds. "
        f"That should take {math.ceil(agenda.expected_s / 60)} min"
    )
    if agenda.limit_s:
        hours = agenda.limit_s / 3600
        most = cost.MachineHours(run.nodes * hours, (run.gpus or 0) * hours)
        text += f" and end after {rounded(hours * 60)} min at the latest, costing at most {most}"
        text += cost.charge(most, plan)
    return f"{text}."
