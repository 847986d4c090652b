"""A run's graph, checked against its measured steps, and ready to answer "what if"."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.size_parts import MOST_OVERHEAD_SHARE
from rankscope._analysis.replay import simulation
from rankscope._analysis.replay.assembly import assemble
from rankscope._analysis.replay.changes import Change
from rankscope._analysis.replay.graph import HOST_LANE, Graph
from rankscope._analysis.replay.one_rank import RankGraph, rank_graph
from rankscope._analysis.replay.program import UNRECORDED
from rankscope._analysis.replay.sample import select_replay_sample
from rankscope._analysis.replay.simulation import Scenario
from rankscope._base.wording import percent
from rankscope._pipeline.store.schema import NONE, Columns

MOST_ERROR = 0.1
"""A graph that misses the measured step by more lacks dependencies, and predicts nothing."""

MOST_LOST = 0.02
"""With more of its kernels lost, a GPU seems idle where it was not."""

_MOST_UNLINKED, _MOST_DOUBTFUL = 0.5, 0.02
# What recording one event can plausibly cost.
_MOST_OVERHEAD_NS = 10_000
# Below this share of a step, a fetch from workers is the cost of receiving a batch that was ready.
_STARVED = 0.1


@dataclass(frozen=True)
class Replay:
    graph: Graph
    unprofiled_us: float | None
    notes: list[str]
    """What was left out, in sentences."""
    hides_work: bool
    """Whether much waiting follows an asynchronous call at once, so may be Python or a sleep."""

    @cached_property
    def profiled_us(self) -> float:
        """The mean of the replayed steps, as measured."""
        return float(self.graph.bounds["measured_ns"].mean()) / 1000 / len(self.graph.steps)

    @property
    def cells(self) -> int:
        """The number of steps, counting each rank's."""
        return len(self.graph.bounds) * len(self.graph.steps)

    @property
    def measured_us(self) -> float:
        return self.unprofiled_us or self.profiled_us

    @cached_property
    def error_share(self) -> float:
        """The unchanged replay of the profiled steps over their measured time, less 1.

        Only waiting without a known cause shows here. It does not say how good predictions are.
        """
        graph = self.graph
        ends = simulation.end_times(graph, simulation.as_measured(graph))[graph.last_nodes]
        return float(
            (ends - graph.bounds["start_ns"]).sum() / graph.bounds["measured_ns"].sum() - 1
        )

    @property
    def is_sound(self) -> bool:
        return abs(self.error_share) <= MOST_ERROR

    @cached_property
    def baseline(self) -> Scenario:
        """The scenario without the profiler's cost, which falls on the host by its records."""
        graph, measured = self.graph, simulation.as_measured(self.graph)
        if self.measured_us >= self.profiled_us:
            return measured
        wanted_ns = simulation.span_ns(graph, measured) * self.measured_us / self.profiled_us
        costs = _MOST_OVERHEAD_NS * np.array([1, 0.5, 0.25, 0.1, 0])
        spans = [simulation.span_ns(graph, self.relieved(cost)) for cost in costs]
        return self.relieved(float(np.interp(wanted_ns, spans, costs)))

    def without_profiler(self) -> Change:
        """Return the change that takes the most plausible cost of the profiler off the host."""
        quick = self.relieved()
        return Change("unprofiled", lambda *_: quick)

    def relieved(self, cost_ns: float = _MOST_OVERHEAD_NS) -> Scenario:
        """Return the scenario if each of the profiler's records had cost the host that much."""
        measured = simulation.as_measured(self.graph)
        records = self.graph.nodes["recording"].to_numpy()
        saved = np.minimum(cost_ns * records, MOST_OVERHEAD_SHARE * measured.own_ns)
        return replace(measured, own_ns=measured.own_ns - saved)

    @cached_property
    def stretch(self) -> float:
        """What times are multiplied by, after the profiler's cost, to match the measured step."""
        as_profiled_ns = simulation.span_ns(self.graph, simulation.as_measured(self.graph))
        return self.measured_us / self.profiled_us * max(as_profiled_ns, 1.0) / self._span_ns

    def step_us(self, *changes: Change) -> float:
        """Predict the step, without the profiler if the run was also timed without it."""
        scenario = self.baseline
        for change in changes:
            scenario = change.apply(self.graph, scenario)
        span_ns = max(simulation.span_ns(self.graph, scenario), self._loader_bound_ns(scenario))
        return self.measured_us * (1 + self.error_share) * span_ns / self._span_ns

    def critical_path(self, as_profiled: bool = False) -> pd.DataFrame:
        """Return `simulation.critical_path`. `as_profiled` keeps the trace's times."""
        scenario = simulation.as_measured(self.graph) if as_profiled else self.baseline
        return simulation.critical_path(self.graph, scenario)

    def transfer_work_us(self) -> "pd.Series[float]":
        """Return each collective's mean time over the ranks, without waiting or sharing."""
        nodes = self.graph.nodes
        moving = nodes[(nodes["activity"] == "transfer") & (nodes["collective"] != NONE)]
        return moving.groupby("collective")["own_ns"].mean() / 1000

    def longest_us(self, activity: str) -> float:
        """Return an activity's time in the mean step, on the rank that has most of it there."""
        nodes = self.graph.nodes
        own_ns = pd.Series(self.baseline.own_ns * self.graph.where("activity", activity))
        cells = own_ns.groupby([nodes["step"].to_numpy(), nodes["rank"].to_numpy()]).sum()
        return float(cells.groupby(level=0).max().sum()) / 1000 / len(self.graph.steps)

    def own_us(self) -> pd.DataFrame:
        """Give each `rank` and `step` its `host_us` and `device_us` outside waits and transfers.

        Multiply them by `stretch` before setting them against `step_us`.
        """
        nodes = self.graph.nodes
        own = np.where(self.graph.is_own_work, self.baseline.own_ns / 1000, 0)
        sides = {"host_us": own * ~nodes["on_device"], "device_us": own * nodes["on_device"]}
        return (
            nodes[["rank", "step"]].assign(**sides).groupby(["rank", "step"], as_index=False).sum()
        )

    @cached_property
    def _span_ns(self) -> float:
        return max(simulation.span_ns(self.graph, self.baseline), 1.0)

    @cached_property
    def starved_ranks(self) -> list[int]:
        """The ranks that wait for their loader's workers, which then set the pace of the job."""
        waited = self._waits_for_workers(self.baseline)
        return waited.index[waited > _STARVED * self._span_ns].tolist()

    def _waits_for_workers(self, scenario: Scenario) -> "pd.Series[float]":
        paced = self.graph.nodes["paced"].to_numpy() & self.graph.where("lane", HOST_LANE)
        return (
            pd.Series(scenario.own_ns[paced])
            .groupby(self.graph.nodes["rank"].to_numpy()[paced])
            .sum()
        )

    def _loader_bound_ns(self, scenario: Scenario) -> float:
        """Bound the steps by the loader's workers, which deliver no faster for a quicker step."""
        if not self.starved_ranks:
            return 0.0
        left = self._waits_for_workers(scenario) / self._waits_for_workers(self.baseline)
        return self._span_ns * min(float(left[self.starved_ranks].max()), 1)


def _sampled(run: Run) -> dict[int, Columns]:
    sample = select_replay_sample(run)
    return {} if isinstance(sample, Unavailable) else sample.marks


@scan(lambda run: map(run.rank, _sampled(run)), given=lambda run, rank: _sampled(run)[rank.number])
def _rank_graphs(trace: RankTrace, marks: Columns) -> RankGraph:
    return rank_graph(trace, marks)


def sound_replay(run: Run) -> Replay | None:
    """Return the run's replay if it can be trusted to predict."""
    replay = replay_of(run)
    return replay if isinstance(replay, Replay) and replay.is_sound else None


def why_not_sound(run: Run) -> str:
    """Say, as a clause, why `sound_replay` gives none."""
    replay = replay_of(run)
    return (
        replay.reason if isinstance(replay, Unavailable) else "the replay misses the measured step"
    )


@per_run(_rank_graphs)
def lost_kernel_share(run: Run) -> float:
    """Return the largest share of a replayed rank's launches whose kernel the profiler lost."""
    return max((part.lost_share for part in _rank_graphs(run).values()), default=0.0)


@per_run(_rank_graphs, lost_kernel_share, layout_of)
def replay_of(run: Run) -> Replay | Unavailable:
    if isinstance(sample := select_replay_sample(run), Unavailable):
        return sample
    parts = list(_rank_graphs(run).values())
    if max(part.unlinked_share for part in parts) > _MOST_UNLINKED:
        return Unavailable(
            "most device work has no launch in the trace, so what it waited for is unknown"
        )
    if (lost := lost_kernel_share(run)) > MOST_LOST:
        return Unavailable(
            f"the profiler lost {percent(lost)} of a rank's kernels, which would pass for idling"
        )
    graph = assemble(run, parts, next(iter(sample.marks.values()))["step"].tolist())
    lowest = {rank: min([rank, *run.layout.peers(rank)]) for rank in sample.marks}
    graph.nodes["peers"] = graph.nodes["rank"].map(lowest)
    if not (graph.bounds["measured_ns"] > 0).all():
        return Unavailable(
            "its steps launch nothing, and end before the device has done earlier work"
        )
    if not graph.nodes["on_device"].any() and graph.nodes["name"].str.match("[nr]ccl:").any():
        return Unavailable("the job uses a GPU, but the trace has none of its work")
    if _is_blank(graph):
        return Unavailable("its steps hold neither operators nor device work")
    doubtful_ns = max(part.doubtful_ns for part in parts)
    return Replay(
        graph,
        None if graph.steps == [NONE] else run.steps.unprofiled_us,
        sample.notes,
        hides_work=bool(doubtful_ns > _MOST_DOUBTFUL * graph.bounds["measured_ns"].mean()),
    )


def _is_blank(graph: Graph) -> bool:
    """Tell whether no event of the program and no wait was found, so all would seem Python."""
    named = graph.where("lane", HOST_LANE) & ~graph.where("name", UNRECORDED)
    waits = graph.where("lane", HOST_LANE) & graph.where("activity", "wait")
    waits &= (graph.nodes["end_ns"] > graph.nodes["start_ns"]).to_numpy()
    return not (named | waits | graph.where("on_device", True)).any()
