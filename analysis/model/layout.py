"""The process groups of a run, and the role of each, as their traffic shows it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from rankscope._analysis.model.collectives import REDUCTIONS, SMALLEST_PAYLOAD_BYTES, with_payload
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._pipeline.store.replicas import _Sets
from rankscope._pipeline.store.schema import Kind

if TYPE_CHECKING:
    from rankscope._analysis.model.run import Run

Role = Literal["data", "shard", "tensor", "pipeline", "context", "expert", "unknown"]

_SENDS = ("send", "recv", "send_recv")
_LEAST_SHARE_IN_FORWARD = 0.05


@dataclass(frozen=True)
class ProcessGroup:
    name: str | None
    """The group's name, or None if that is unknown."""
    size: int | None
    members: frozenset[int]
    """Its ranks, as far as they are known."""
    role: Role
    nodes: int | None = None
    collectives: tuple[int, ...] = ()
    """Its rows of `Collectives.table`."""


@dataclass(frozen=True)
class Schedule:
    name: str
    """The class in torch.distributed.pipelining, such as `ScheduleGPipe`."""
    micro_batches: int
    stages: int
    """Of the whole model: more than the pipeline's ranks if each holds several."""


@dataclass(frozen=True)
class ParallelLayout:
    ranks: list[int]
    world_size: int | None
    groups: list[ProcessGroup]
    pipelines: list[tuple[int, ...]]
    """The ranks of each pipeline, from the first stage to the last."""
    replica_of: dict[int, int]
    """For each rank, the lowest that works on the same samples. Empty if that is unknown."""
    schedule: Schedule | None = None

    def has(self, role: Role) -> bool:
        return any(group.role == role for group in self.groups)

    def degree(self, role: Role) -> int:
        """Return the size of the largest group with that role, or 1."""
        if role == "pipeline":
            return max(map(len, self.pipelines), default=1)
        return max((g.size or len(g.members) for g in self.groups if g.role == role), default=1)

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
        return [r for r in self.ranks if r != rank and self.stage_of.get(r) == stage]

    @property
    def why_not_data_parallel(self) -> str | None:
        """What shows that the run is not purely data-parallel, as a clause."""
        if self.has("pipeline"):
            return "its ranks send to one another, as in pipeline parallelism"
        if any(1 < (group.size or 0) < (self.world_size or 0) for group in self.groups):
            return "it communicates in groups of some ranks, as in tensor or hybrid parallelism"
        if self.has("tensor"):
            return "it reduces activations in the forward pass, as in tensor parallelism"
        return None


def _traffic(run: Run) -> pd.DataFrame:
    """Return the collectives with a payload in steps, each with the call of its lowest rank."""
    table = with_payload(run.collectives.between_ranks).dropna(subset="step")
    calls = run.collectives.calls.drop_duplicates("collective").set_index("collective")
    return table.join(calls[["rank", "start_ns"]])


def _reducing_ranks(run: Run) -> list[Rank]:
    traffic = _traffic(run)
    return [
        run.rank(number) for number in np.unique(traffic["rank"][traffic["op"].isin(REDUCTIONS)])
    ]


@scan(_reducing_ranks)
def _backward_starts_ns(trace: RankTrace) -> dict[int, int]:
    """Map each step to the start of its first backward node."""
    starts_ns, marks = np.sort(trace.events.load([Kind.BACKWARD])["start_ns"]), trace.rank.marks
    if not len(starts_ns):
        return {}
    first = np.searchsorted(starts_ns, marks["start_ns"]).clip(max=len(starts_ns) - 1)
    # Of two marks of one step, the earlier counts.
    return dict(zip(marks["step"][::-1].tolist(), starts_ns[first][::-1].tolist(), strict=True))


@per_run(_backward_starts_ns)
def layout_of(run: Run) -> ParallelLayout:
    traffic, calls, groups = _traffic(run), run.collectives.calls, []
    by_group = traffic.groupby(["group", "group_size"], dropna=False, sort=False)
    members = calls["rank"].groupby(calls["collective"].map(by_group.ngroup())).unique()
    # Groups of all ranks are weighed together, since one of them may carry only metrics.
    of_all = traffic[traffic["group_size"].fillna(run.size) >= run.size]
    for (_, own), seen in zip(by_group, members, strict=True):
        name, size = own["group"].iloc[0], own["group_size"].iloc[0]
        size = None if pd.isna(size) else int(size)
        role = _role(run, own, own if size and size < run.size else of_all)
        groups.append(
            ProcessGroup(name, size, frozenset(seen.tolist()), role, None, tuple(own.index))
        )
    ranks = run.rank_table["rank"].tolist()
    linked = _Sets(tuple(g.members) for g in groups if g.role == "pipeline")
    chains = [tuple(r for r in ranks if linked.lowest(r) == first) for first in ranks]
    shared = _Sets(tuple(g.members) for g in groups if g.role in ("pipeline", "tensor"))
    replica_of = {rank: shared.lowest(rank) for rank in ranks}
    pipelines = [chain for chain in chains if len(chain) > 1]
    return ParallelLayout(ranks, run.info.ranks, groups, pipelines, replica_of)


def _role(run: Run, traffic: pd.DataFrame, among: pd.DataFrame) -> Role:
    if traffic["op"].isin(_SENDS).any():
        return "pipeline"
    reductions = traffic[traffic["op"].isin(REDUCTIONS)]
    if not len(reductions):
        return "unknown"
    own = reductions[reductions["rank"] == reductions["rank"].min()]
    if not (backward_ns := _backward_starts_ns(run)[own["rank"].iloc[0]]):
        # Inference has no gradients to reduce.
        return "tensor" if "module" in run.rank_table["step_source"] else "unknown"
    early = own["start_ns"] < own["step"].astype(int).map(backward_ns)
    alike = among[among["op"].isin(REDUCTIONS) & (among["rank"] == own["rank"].iloc[0])]
    sizes = alike["bytes"].fillna(SMALLEST_PAYLOAD_BYTES)
    # Each layer reduces, whereas a metric is reduced once.
    is_layered = early.sum() > own["step"].nunique()
    is_large = sizes[own.index[early]].sum() > _LEAST_SHARE_IN_FORWARD * sizes.sum()
    return "tensor" if is_layered and is_large else "data"
