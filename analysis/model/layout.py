"""How a run divides its work: the degree of each kind of parallelism, its stages and replicas."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.groups import SPLIT_THE_MODEL, ProcessGroup, groups_of
from rankscope._analysis.model.pipelines import ends_of, in_order
from rankscope._analysis.model.traffic import SENDS
from rankscope._base.disjoint import DisjointSets
from rankscope._pipeline.store.schema import Role, Schedule

if TYPE_CHECKING:
    from rankscope._analysis.model.run import Run

__all__ = ["ParallelLayout", "ProcessGroup", "Role", "Schedule", "layout_of"]


@dataclass(frozen=True)
class ParallelLayout:
    ranks: list[int]
    world_size: int | None
    groups: list[ProcessGroup]
    pipelines: list[tuple[int, ...]]
    """The ranks of each pipeline, from the first stage to the last. Some may have no trace."""
    replica_of: dict[int, int]
    """For each rank, the lowest that works on the same samples. Empty if that is unknown."""
    schedule: Schedule | None = None

    def has(self, role: Role) -> bool:
        return any(group.role == role for group in self.groups)

    def degree(self, role: Role) -> int:
        """Return the size of the largest group with that role, or 1.

        For `data` it is the number of copies of a shard, so that the degrees of `data`, `shard`,
        `tensor` and `pipeline` multiply to the ranks. `context` and `expert` may share their ranks.
        """
        if role == "pipeline":
            return max(map(len, self.pipelines), default=1)
        own = [group for group in self.groups if group.role == role]
        if not (group := max(own, key=lambda one: one.size or 1, default=None)) or not group.size:
            return 1
        inside = (g for g in self.groups if g.role == "shard" and g.members <= group.members)
        return group.size // max((g.size or 1 for g in inside if role == "data"), default=1)

    @property
    def replicas(self) -> int | None:
        """The number of sets of ranks that have samples of their own, if it is known."""
        return len(set(self.replica_of.values())) or None

    @cached_property
    def stage_of(self) -> dict[int, int]:
        """Each rank's place in its pipeline, from 0. Empty without one."""
        return {rank: at for chain in self.pipelines for at, rank in enumerate(chain)}

    def peers(self, rank: int) -> list[int]:
        """Return the other ranks that do the same work: in a pipeline, those of its stage."""
        stage = self.stage_of.get(rank)
        if stage is None and self.has("pipeline"):
            return []
        return [r for r in self.ranks if r != rank and self.stage_of.get(r) == stage]

    @property
    def why_not_data_parallel(self) -> str | None:
        """What shows that the run is not purely data-parallel, as a clause."""
        if self.has("pipeline") or any(group.carries & set(SENDS) for group in self.groups):
            return "its ranks send to one another, as in pipeline parallelism"
        busy = [group for group in self.groups if group.carries or group.basis == "torch"]
        if any(1 < (group.size or 0) < (self.world_size or 0) for group in busy):
            return "it communicates in groups of some ranks, as in tensor or hybrid parallelism"
        if self.has("tensor"):
            return "it reduces activations in the forward pass, as in tensor parallelism"
        return None


@per_run(groups_of)
def layout_of(run: Run) -> ParallelLayout:
    groups = groups_of(run)
    pipelines = _stages(run, [group for group in groups if group.role == "pipeline" and group.size])
    replica_of = run.steps.replica_of if len(run.steps.timings) else _replicas(run, groups)
    ranks = run.rank_table["rank"].tolist()
    return ParallelLayout(
        ranks, run.info.ranks, groups, sorted(pipelines), replica_of, run.info.schedule
    )


def _stages(run: Run, chains: list[ProcessGroup]) -> list[tuple[int, ...]]:
    if not chains:
        return []
    places = {row: at for at, chain in enumerate(chains) for row in chain.collectives}
    rows = run.collectives.table.loc[list(places)]
    messages = ends_of(rows["group"]).assign(step=rows["step"], chain=list(places.values()))
    calls = run.collectives.calls.join(messages, on="collective", how="inner")
    of_chain = calls.groupby("chain").indices
    return [
        in_order(one.members, calls.take(list(of_chain.get(at, []))))
        for at, one in enumerate(chains)
    ]


def _replicas(run: Run, groups: list[ProcessGroup]) -> dict[int, int]:
    """Join the ranks that share a model or a sequence, if each such group is known in full."""
    if any(
        group.role == "unknown" and group.carries - {"all_reduce", "broadcast"} for group in groups
    ):
        return {}
    sharing = [group for group in groups if group.role in (*SPLIT_THE_MODEL, "context")]
    for role in {group.role for group in sharing}:
        covered = set().union(*(g.members for g in sharing if g.role == role and g.size))
        if len(covered) < run.size:
            return {}
    replicas = DisjointSets(group.members for group in sharing)
    return {rank: replicas.lowest(rank) for rank in range(run.size)}
