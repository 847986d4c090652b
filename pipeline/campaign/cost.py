"""The most that runs can cost, and whether a budget allows it."""

from collections.abc import Iterable
from dataclasses import dataclass

from rankscope._base.wording import counted
from rankscope._pipeline.campaign.folder import RunRecord
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.slurm import sbatch


@dataclass(frozen=True)
class MachineHours:
    node_hours: float
    gpu_hours: float

    def __str__(self) -> str:
        return f"{_figure(self.node_hours)} node-hours and {_figure(self.gpu_hours)} GPU-hours"


def _figure(hours: float) -> str:
    return f"{hours:.3f}".rstrip("0").rstrip(".")


def at_most(
    plan: Plan, ahead: Iterable[RunRecord], behind: Iterable[RunRecord] = ()
) -> MachineHours:
    """Return the cost of each run `ahead` at its time limit, plus what those `behind` used."""
    limit_h = sbatch.minutes(plan.site.time) / 60 if plan.site.time else 0.0
    spans = [(run, limit_h) for run in ahead] + [(run, run.elapsed_s / 3600) for run in behind]
    return MachineHours(
        node_hours=sum(run.nodes * hours for run, hours in spans),
        gpu_hours=sum((run.gpus or 0) * hours for run, hours in spans),
    )


def excess(plan: Plan, cost: MachineHours) -> str | None:
    budget = plan.campaign.budget
    for unit, allowed, needed in (
        ("node-hours", budget.node_hours, cost.node_hours),
        ("GPU-hours", budget.gpu_hours, cost.gpu_hours),
    ):
        if allowed and not plan.is_local and needed > allowed + 1e-9:
            return f"could use {_figure(needed)} {unit}, and its budget is {allowed:g}"
    return None


def charge(cost: MachineHours, plan: Plan) -> str:
    """Return the site's charge for a cost, as a bracket to follow that cost in a sentence."""
    rate, unit = plan.site.charge_per_node_hour, plan.site.charge_unit
    return f" (charged as {_figure(cost.node_hours * rate)} {unit})" if rate else ""


def statement(plan: Plan, runs: list[RunRecord]) -> str:
    count = counted(len(runs), "run")
    if plan.is_local:
        return f"{count} on this machine, one at a time."
    cost, site, retries = at_most(plan, runs), plan.site, plan.campaign.retries
    text = f"{count} on {site.name}, costing at most {cost}"
    text += charge(cost, plan)
    if retries:
        within = ", within the budget" if plan.campaign.budget.model_dump(exclude_none=True) else ""
        text += f". A node failure or pre-emption repeats a run, up to {retries} times{within}"
    return f"{text}."


def follow_up_statement(plan: Plan) -> str:
    hours = _figure(sbatch.minutes(plan.site.follow_up.time) / 60)
    return (
        f"Each wave of runs is followed by a job of one task, which adds at most {hours} "
        "node-hours outside the budget. All but the last end within seconds."
    )
