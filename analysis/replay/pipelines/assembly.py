"""Joins the passes of the ranks. The nth send of a step to a stage is that stage's nth receive."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.layout import layout_of
from rankscope._analysis.model.pipelines import ends_of
from rankscope._analysis.model.rank import Rank
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.traffic import SENDS
from rankscope._analysis.replay.pipelines.passes import Passes, passes_of
from rankscope._analysis.replay.pipelines.program import Program
from rankscope._analysis.replay.pipelines.unnamed import with_assumed_peers
from rankscope._pipeline.store.schema import NONE, Array

_MOST_CALLS, _FEWEST_STEPS = 1_000_000, 3
_MOST_UNNAMED = 0.1
_MOST_CLOCK_ERROR_NS = 4_000_000
_CALL = ["stage", "other", "is_send", "nth"]


@dataclass(frozen=True)
class Pipelines:
    program: Program
    steps: list[int]
    ranks: Array
    """By pipeline and stage."""
    parts: dict[str, Array]
    """The columns of `Passes.steps`, by step, pipeline and stage."""
    calls: pd.DataFrame
    """For each call of the program: its `stage`, the `other` stage, and whether it `is_send`."""
    rows: int | None
    """The first dimension of what a first stage sends through gloo, if that was recorded."""

    @property
    def own_ns(self) -> Array:
        """The work without collectives, in which a rank may wait for its peers, and pauses."""
        return np.asarray(self.parts["work_ns"] - self.parts["joint_ns"] - self.parts["paused_ns"])


@per_run()
def _calls(run: Run) -> dict[int, pd.DataFrame]:
    """Give each rank that sends or receives its calls, each with its `peer` if that is known."""
    table = pd.DataFrame(run.collectives.columns)
    is_message = table["op"].isin(SENDS)
    if not is_message.any():
        return {}
    sender, receiver = ends_of(table["group"]).fillna(NONE).to_numpy(np.int64).T
    sort = table.groupby(["group", "op", "bytes"], dropna=False).ngroup()
    calls = run.collectives.calls
    row = calls["collective"].to_numpy()
    # A host's message takes until its receiver has woken. A GPU's batch may wait on for another.
    moved_ns = (calls["inside_ns"] - calls["early_ns"]).clip(lower=0).to_numpy()
    if run.has_device_work:
        moved_ns = 1000 * run.collectives.table["transfer_us"].to_numpy()[row]
    error_ns = calls.groupby("collective")["error_ns"].transform("max")
    is_timed = calls["comparable"] & (error_ns <= _MOST_CLOCK_ERROR_NS)
    is_send = sender[row] == calls["rank"]
    calls = calls[["rank", "start_ns", "end_ns"]].assign(
        is_message=is_message.to_numpy()[row],
        is_send=is_send,
        peer=np.where(is_send, receiver[row], sender[row]),
        sort=sort.to_numpy()[row],
        moved_ns=np.where(is_timed, moved_ns, NONE),
    )
    return {int(str(rank)): own for rank, own in calls.groupby("rank") if own["is_message"].any()}


def _senders(run: Run) -> list[Rank]:
    return [rank for rank in map(run.rank, _calls(run)) if rank.has_steps]


@scan(_senders, given=lambda run, rank: _calls(run)[rank.number])
def _passes(trace: RankTrace, calls: pd.DataFrame) -> Passes:
    return passes_of(trace, calls)


@per_run(_passes, layout_of)
def pipelines_of(run: Run) -> Pipelines | Unavailable:
    layout = run.layout
    depth = layout.degree("pipeline")
    if depth < 2:
        return Unavailable("the traces do not show which ranks form a pipeline")
    passes = {rank: own for rank, own in _passes(run).items() if len(own.steps)}
    chains = [c for c in layout.pipelines if len(c) == depth and passes.keys() >= set(c)]
    if not chains:
        return Unavailable("no pipeline has a trace with steps for each of its stages")
    places = {rank: (at, stage) for at, c in enumerate(chains) for stage, rank in enumerate(c)}
    cells, sent = (
        pd.concat(
            getattr(passes[rank], name).assign(pipeline=at, stage=stage)
            for rank, (at, stage) in places.items()
        ).reset_index(drop=True)
        for name in ("steps", "messages")
    )
    # Ranks of one stage may also send to one another, as in ring attention.
    sent = sent.assign(other=sent["peer"].map(layout.stage_of))
    sent = sent[sent["other"] != sent["stage"]]
    if (sent["peer"] == NONE).mean() > _MOST_UNNAMED:
        sent = assumed if len(assumed := with_assumed_peers(sent, cells, depth)) else sent
    sent = sent.dropna(subset="other")
    sent = sent.assign(nth=sent.groupby(["step", "pipeline", *_CALL[:3]]).cumcount())
    sent = _usual_steps(sent, len(chains))
    if not len(sent):
        return Unavailable("its sends and receives cannot be paired")
    steps = sorted(set(sent["step"]))
    cells = cells[cells["step"].isin(steps)].drop_duplicates(["step", "pipeline", "stage"])
    shape = (len(steps), len(chains), -1)
    cells = cells.sort_values(["step", "pipeline", "stage"]).filter(like="_ns")
    parts = {name: cells[name].to_numpy(float).reshape(shape) for name in cells}
    sent = sent.sort_values(["step", "pipeline", *_CALL])
    calls = sent[_CALL].drop_duplicates(ignore_index=True)
    posted_ns, needed_ns, blocked_ns, moved_ns = (
        sent[name].to_numpy(float).reshape(shape)
        for name in ("posted_ns", "needed_ns", "blocked_ns", "moved_ns")
    )
    partner = _partners(calls)
    if (partner == NONE).any() or calls["stage"].nunique() < depth:
        return Unavailable("its sends and receives cannot be paired")
    # Where the clocks do not tell the transfer, the end that came later holds no waiting.
    least_ns = np.minimum(np.where(moved_ns >= 0, moved_ns, blocked_ns[..., partner]), blocked_ns)
    # On a busy host, the rare late wake-ups are most of the time. On a GPU, outliers are waits.
    usual = np.median if run.has_device_work or not (moved_ns >= 0).all() else np.mean
    received_ns = usual(least_ns[..., ~calls["is_send"].to_numpy()], axis=(0, 1))
    links = calls[~calls["is_send"]].assign(time_ns=received_ns)
    link_ns = links.groupby(["stage", "other"])["time_ns"].transform(lambda own: usual(own))
    transfer_ns = np.zeros(len(calls))
    transfer_ns[links.index] = transfer_ns[partner[links.index]] = link_ns
    stage = calls["stage"].to_numpy()
    program = Program(parts["work_ns"], posted_ns, needed_ns, stage, partner, transfer_ns)
    return Pipelines(program, steps, np.array(chains), parts, calls, passes[chains[0][0]].rows)


def _usual_steps(sent: pd.DataFrame, pipelines: int) -> pd.DataFrame:
    """Keep the steps in which every pipeline makes the usual calls, as many as is affordable."""
    counts = sent.groupby(["step", "pipeline", *_CALL[:3]]).size().unstack(_CALL[:3], fill_value=0)
    if not len(counts):
        return sent
    pattern = pd.Series(list(map(tuple, counts.to_numpy())), counts.index)
    is_usual = (pattern.map(pattern.value_counts().idxmax().__eq__)).groupby("step").sum()
    steps = is_usual.index[is_usual == pipelines]
    affordable = max(_MOST_CALLS * is_usual.size // len(sent), _FEWEST_STEPS)
    return sent[sent["step"].isin(steps[-affordable:])]


def _partners(calls: pd.DataFrame) -> Array:
    mirrored = calls.assign(stage=calls["other"], other=calls["stage"], is_send=~calls["is_send"])
    return pd.MultiIndex.from_frame(calls).get_indexer(pd.MultiIndex.from_frame(mirrored))
