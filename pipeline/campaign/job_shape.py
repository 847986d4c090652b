"""The job that a batch script finds itself in: Slurm's variables, for the size of one run."""

from dataclasses import dataclass

from rankscope._pipeline.campaign import placeholders
from rankscope._pipeline.campaign.plan import Plan


@dataclass(frozen=True)
class JobShape:
    nodes: int
    tasks: int
    """On each node, as are the GPUs."""
    cpus_per_task: int | None
    gpus: int

    @property
    def variables(self) -> dict[str, str]:
        by_node = f"{self.tasks}(x{self.nodes})" if self.nodes > 1 else self.tasks
        numbers = {
            "SLURM_NNODES": self.nodes,
            "SLURM_JOB_NUM_NODES": self.nodes,
            "SLURM_NTASKS": self.nodes * self.tasks,
            "SLURM_NPROCS": self.nodes * self.tasks,
            "SLURM_NTASKS_PER_NODE": self.tasks,
            "SLURM_TASKS_PER_NODE": by_node,
            "SLURM_CPUS_PER_TASK": self.cpus_per_task,
            "SLURM_GPUS_ON_NODE": self.gpus,
        }
        return {name: str(number) for name, number in numbers.items() if number}


def filled(variables: dict[str, str], nodes: int, gpus_per_node: int) -> dict[str, str]:
    """Return a script's variables of Slurm with its numbers of GPUs, or without if it has none."""
    values = {"gpus": str(nodes * gpus_per_node), "gpus_per_node": str(gpus_per_node)}
    kept = {k: v for k, v in variables.items() if gpus_per_node or "_GPU" not in k}
    return {name: placeholders.fill(text, values) for name, text in kept.items()}


def gpus_in_use(plan: Plan, ranks_per_node: int) -> int:
    """Return the GPUs that a run uses on a node: its ranks' share, if it does not fill the node."""
    gpus = plan.site.gpus
    return min(gpus, -(-gpus * ranks_per_node // plan.ranks_per_node))


def shape(plan: Plan, ranks: int, nodes: int) -> JobShape:
    script = plan.job_script
    if plan.is_local and script and script.fixes_ranks_per_node:
        nodes = ranks // plan.ranks_per_node if ranks % plan.ranks_per_node == 0 else 1
    per_node, cpus = ranks // nodes, plan.cpus_per_rank
    gpus = gpus_in_use(plan, per_node)
    if plan.is_local:
        gpus = max(gpus, per_node)
    if script.task_per_rank if script else plan.program.style != "node":
        return JobShape(nodes, per_node, cpus, gpus)
    return JobShape(nodes, 1, per_node * (cpus or 1), gpus)


def variables(plan: Plan, ranks: int, nodes: int) -> dict[str, str]:
    """Return Slurm's variables for a run of that size, or none unless it is of a batch script."""
    if not plan.job_script:
        return {}
    job = shape(plan, ranks, nodes)
    return job.variables | filled(plan.job_script.variables, job.nodes, job.gpus)
