"""Ranks and nodes that are late.

Lateness is judged by a rank's own work, never by when it arrives: that needs no common clock, and
a rank that only left the previous collective late, behind a slow link, is not blamed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.model.counters import captured
from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.threads import threads
from rankscope._analysis.replay.balance import middle_ranks, own_work
from rankscope._analysis.replay.changes import no_straggler
from rankscope._analysis.replay.lateness.causes import cause_of, descheduled
from rankscope._analysis.replay.lateness.culprit import Culprit
from rankscope._analysis.replay.lateness.extra_work import does_more
from rankscope._analysis.replay.lateness.lengths import have_more_input
from rankscope._analysis.replay.lateness.noise import always_slower
from rankscope._analysis.replay.lateness.stages import late_in_pipelines
from rankscope._analysis.replay.pipelines.replay import PipelineReplay, sound_pipelines
from rankscope._analysis.replay.run_replay import Replay, replay_of, sound_replay

# Shares of a step.
_LEAST_COST, _LEAST_COST_IN_TURNS, _SPIKE = 0.02, 0.1, 0.1
# These are seen for what they are, so a smaller or a single delay from them is not noise.
_PLAIN_CAUSES = ("input", "garbage_collection", "checkpoint")
_LEAST_COST_IF_PLAIN = 0.04
_MANY_COLLECTIVES, _NEARLY_ALL = 15, 0.95
_ONE_RANKS_SHARE = 0.8


@dataclass(frozen=True)
class _Case:
    run: Run
    replay: Replay

    @cached_property
    def work(self) -> pd.DataFrame:
        return own_work(self.replay.graph, self.replay.baseline.own_ns)

    @cached_property
    def cells(self) -> pd.DataFrame:
        cells = middle_ranks(self.work)
        return cells.assign(excess_us=(cells["own_ns"] - cells["usual_ns"]) / 1000)

    @cached_property
    def ranks(self) -> list[int]:
        return self.replay.graph.bounds["rank"].tolist()

    @cached_property
    def hosts(self) -> "pd.Series[Any]":
        return pd.Series(
            {rank.number: rank.host for rank in self.run.traced}, dtype=object
        ).dropna()

    @cached_property
    def calls(self) -> pd.DataFrame:
        """The calls that several ranks share, each with whether it `is_last`."""
        calls = self.run.collectives.calls.assign(is_last=self.run.collectives.arrived_last)
        return calls[calls.duplicated("collective", keep=False)]

    @cached_property
    def sides(self) -> tuple[bool, bool]:
        """Values of `on_device`, the one with more of the critical path first."""
        path = self.replay.critical_path()
        on_device = path["activity"].isin(("compute", "copy")) & (path["lane"] != "host")
        on_host = path["lane"] == "host"
        length = path["end_ns"] - path["start_ns"]
        is_device = bool(length[on_device].sum() > length[on_host].sum())
        return is_device, not is_device

    @cached_property
    def level_us(self) -> float:
        return self.replay.step_us(no_straggler())

    def cost_us(self, ranks: list[int]) -> float:
        """Predict their cost if they alone were late, so that two do not excuse each other."""
        return self.replay.step_us(no_straggler(set(self.ranks) - set(ranks))) - self.level_us


@per_run(replay_of, captured, layout_of, threads, late_in_pipelines)
def late_ranks(run: Run) -> list[Culprit]:
    """Find who is late. The graph sees more causes, and the replay of pipelines more ranks."""
    in_graph, found = _in_graph(run), []
    for late in late_in_pipelines(run):
        same = [other for other in in_graph if _is_the_same(other, late)]
        in_graph = [other for other in in_graph if other not in same]
        told = (
            replace(late, cause=seen.cause, name=seen.name, evidence=seen.evidence)
            for seen in same
            if seen.pattern == "always"
        )
        found.append(next(told, late))
    if pipelines := sound_pipelines(run):
        in_graph = [late for late in in_graph if _is_possible(late, pipelines)]
    return [*found, *in_graph]


def _is_possible(late: Culprit, pipelines: PipelineReplay) -> bool:
    """Doubt a rank that idles after its passes, as at a barrier that the trace does not show."""
    is_doubted = late.pattern == "always" and late.cause not in _PLAIN_CAUSES
    return not is_doubted or (late.cost_share or 0) <= 2 * pipelines.most_cost_share(late.ranks)


def _is_the_same(in_graph: Culprit, in_pipelines: Culprit) -> bool:
    if in_graph.cause in _PLAIN_CAUSES:
        return False
    if in_pipelines.pattern == "in_turns":
        return in_graph.pattern != "always"
    return in_graph.pattern != "in_turns" and bool({*in_graph.ranks} & {*in_pipelines.ranks})


def _in_graph(run: Run) -> list[Culprit]:
    if not (replay := sound_replay(run)):
        return []
    case = _Case(run, replay)
    if len(case.ranks) < 2 or not len(case.calls) or not case.calls["rank"].isin(case.ranks).any():
        return []
    if replay.step_us() - case.level_us < _LEAST_COST * replay.measured_us:
        return []
    found = list(_always(case))
    named = [rank for culprit in found for rank in culprit.ranks]
    return [*found, *_now_and_then(case, named)]


def _always(case: _Case) -> Iterator[Culprit]:
    last = case.calls.groupby("rank")["is_last"].agg(["mean", "size"])
    always_last = last.index[(last["mean"] >= _NEARLY_ALL) & (last["size"] >= _MANY_COLLECTIVES)]
    step_us, taken = case.replay.measured_us, set[int]()
    for on_device, peers in product(case.sides, case.cells["peers"].unique()):
        cells, work = (
            some[(some["on_device"] == on_device) & (some["peers"] == peers)]
            for some in (case.cells, case.work)
        )
        own_us = cells.pivot_table("own_ns", "step", "rank", fill_value=0) / 1000
        if own_us.shape[1] < 2:
            continue
        middle_us = cells.groupby("step")["usual_ns"].first().to_numpy() / 1000
        is_last = own_us.columns.isin(always_last)
        slower = always_slower(own_us.to_numpy(), middle_us, step_us, is_last)
        slower |= own_us.columns.isin(does_more(work, step_us))
        late = [int(rank) for rank in own_us.columns[slower]]
        for rank in late:
            if rank in taken:
                continue
            ranks = _whole_node(case, rank, late) or [rank]
            if (cost_us := case.cost_us(ranks)) >= _LEAST_COST * step_us:
                taken.update(ranks)
                own = cells[cells["rank"].isin(ranks)]
                yield _culprit(case, "always", ranks, own[own["excess_us"] > 0], cost_us)


def _whole_node(case: _Case, rank: int, late: list[int]) -> list[int]:
    """List its node's ranks, if all are late or, unless replayed, wait nearly as little."""
    hosts = case.hosts
    mates = hosts.index[hosts == hosts.get(rank)].tolist()
    if len(mates) < 2 or hosts.nunique() < 2:
        return []
    inside = case.calls.groupby("rank")["inside_ns"].sum()
    spared = inside.drop(mates, errors="ignore").median() - inside.reindex(mates)
    waits_little = (spared > 0) & (spared >= spared[rank] / 2)
    is_late = (mate in late if mate in case.ranks else waits_little[mate] for mate in mates)
    return mates if all(is_late) else []


def _now_and_then(case: _Case, named: list[int]) -> Iterator[Culprit]:
    replay, step_us = case.replay, case.replay.measured_us
    cost_us = replay.step_us(*([no_straggler(named)] if named else [])) - case.level_us
    if cost_us < _LEAST_COST_IF_PLAIN * step_us:
        return
    for on_device in case.sides:
        cells = case.cells[(case.cells["on_device"] == on_device) & ~case.cells["rank"].isin(named)]
        latest = cells.sort_values("excess_us").drop_duplicates("step", keep="last")
        latest = latest[latest["excess_us"] >= _SPIKE * step_us]
        if not len(latest):
            continue
        activity = cause_of(case.work, latest).activity
        if is_plain := activity in _PLAIN_CAUSES:
            latest = _delayed_by(activity, case.work, latest)
        blame = latest.groupby("rank")["excess_us"].sum()
        if blame.max() >= _ONE_RANKS_SHARE * blame.sum():
            rank = int(blame.index[int(blame.argmax())])
            own = latest[latest["rank"] == rank]
            if is_plain or _stands_out(own, cells):
                yield _culprit(case, "sometimes", [rank], own, case.cost_us([rank]))
                return
        elif is_plain or cost_us >= _LEAST_COST_IN_TURNS * step_us:
            yield _culprit(case, "in_turns", sorted(blame.index.tolist()), latest, cost_us)
            return


def _delayed_by(activity: str, work: pd.DataFrame, spikes: pd.DataFrame) -> pd.DataFrame:
    """Keep the spikes of one activity, so that no rank is blamed for another's checkpoint."""
    by_step = work.groupby("step")
    steps = [
        step
        for step, spike in spikes.groupby("step")
        if cause_of(by_step.get_group(step), spike).activity == activity
    ]
    return spikes[spikes["step"].isin(steps)] if steps else spikes


def _stands_out(spikes: pd.DataFrame, cells: pd.DataFrame) -> bool:
    """Tell whether delays repeat, each far beyond how much the other ranks' steps vary."""
    others = cells[~cells["rank"].isin(spikes["rank"])].groupby("rank")["own_ns"]
    varies_us = (others.max() - others.min()).max() / 1000
    return len(spikes) > 1 and bool(spikes["excess_us"].min() > 5 * varies_us)


def _culprit(
    case: _Case, pattern: str, ranks: list[int], cells: pd.DataFrame, cost_us: float
) -> Culprit:
    cause, excess_us = cause_of(case.work, cells), float(cells["excess_us"].mean())
    in_turns = pattern == "in_turns"
    if not in_turns and not cells["on_device"].any() and cause.activity in ("compute", "host"):
        peers = [r for r in case.run.layout.peers(ranks[0]) if r in case.ranks and r not in ranks]
        mean_us = excess_us * cells["step"].nunique() / len(case.replay.graph.steps)
        late, usual_us = int(cells["rank"].iloc[0]), cells["usual_ns"].mean() / 1000
        cause = descheduled(case.run, cause, late, peers, mean_us, usual_us) or cause
    last = case.calls[case.calls["rank"].isin(ranks)].groupby("collective")["is_last"].any()
    return Culprit(
        scope="rank" if in_turns or len(ranks) == 1 else "node",
        pattern=pattern,
        ranks=ranks,
        hosts=sorted(set(case.hosts[np.isin(case.hosts.index, ranks)])),
        cause=cause.activity,
        name=cause.name,
        evidence=cause.evidence,
        late_steps=cells["step"].nunique(),
        excess_us=excess_us,
        steps=len(case.replay.graph.steps),
        cost_us=cost_us,
        cost_share=cost_us / case.replay.step_us(),
        by_lengths=in_turns
        and cause.activity not in _PLAIN_CAUSES
        and have_more_input(
            case.run, case.cells[case.cells["on_device"] == cells["on_device"].any()]
        ),
        last_share=None if in_turns else float(last.mean()),
    )
