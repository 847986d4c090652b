"""The collectives of a run across its ranks: who came last, the wait and the transfer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from rankscope._analysis.core.frames import TEXT, frame, or_null
from rankscope._analysis.core.intervals import Intervals, cover
from rankscope._pipeline.store.operations import POINT_TO_POINT, SYNCHRONISING
from rankscope._pipeline.store.schema import HOROVOD_GROUP, NONE, Array, Columns

if TYPE_CHECKING:
    from rankscope._analysis.model.run import Run

SCHEMA = {
    "step": "Int64",
    "group": TEXT,
    "seq": "int64",
    "op": TEXT,
    **dict.fromkeys(("bytes", "group_size", "last_rank"), "Int64"),
    **dict.fromkeys(("wait_us", "transfer_us", "busbw_gb_s", "lead_us"), "float64"),
    "ranks_found": "int64",
    "match": TEXT,
    "nodes": "Int64",
}

REDUCTIONS = ("all_reduce", "reduce_scatter")
SMALLEST_PAYLOAD_BYTES = 256
_MOST_UNSPLIT_SHARE = 0.1
# Bus bandwidth is bytes / time times a factor, as nccl-tests defines it (doc/PERFORMANCE.md).
_RING_PASSES = {"all_reduce": 2} | dict.fromkeys(
    ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"), 1
)
_FACTOR_ONE = ("broadcast", "reduce")


class Traffic(NamedTuple):
    calls: float
    bytes: float | None
    """None if a size is unknown."""
    transfer_us: float


_NO_COLLECTIVES = frame(SCHEMA, [])


@dataclass(frozen=True)
class Collectives:
    run: Run

    @cached_property
    def columns(self) -> Columns:
        """What the store says of each collective. A collective's number is its row."""
        return self.run.stored.table("collectives")

    @cached_property
    def calls(self) -> pd.DataFrame:
        """Each rank's share in each collective.

        Besides `collective`, `rank`, `start_ns`, `end_ns` and `inside_ns`, a call has:

        - `clock`, `island` and `error_ns`: those of its rank;
        - `arrival_ns`: its start on the common clock;
        - `comparable`: every rank of its group was found, on clocks that can be compared;
        - `early_ns`: how long before the last rank it arrived, or 0 unless that `is_split` off.
          Between clocks that cannot be compared, a message's shorter call is its transfer.
        """
        stored = self.run.stored.table("calls")
        calls = pd.DataFrame(stored).assign(
            inside_ns=stored["end_ns"] - stored["start_ns"],
            arrival_ns=self.run.on_common_clock(stored["start_ns"], stored["rank"]),
            **{c: self.run.of_ranks(c, stored["rank"]) for c in ("clock", "island", "error_ns")},
        )
        together = calls.groupby("collective")
        group_size = self.columns["group_size"][calls["collective"]]
        is_whole = together["rank"].transform("size") == group_size
        comparable = is_whole & (
            together["island"].transform("min") == together["island"].transform("max")
        )
        early = together["arrival_ns"].transform("max") - calls["arrival_ns"]
        longer = calls["inside_ns"] - together["inside_ns"].transform("min")
        is_split = comparable | (is_whole & self.are_messages[calls["collective"]])
        early = early.where(comparable, longer).where(is_split, 0)
        return calls.assign(comparable=comparable, is_split=is_split, early_ns=early)

    @cached_property
    def are_messages(self) -> Array:
        """Whether each collective is a send with its receive."""
        return np.isin(self.columns["op"], list(POINT_TO_POINT))

    def waiting(self, rank: int) -> Intervals:
        """Return when the rank was in a collective at which the last rank had not yet arrived."""
        rows, starts, ends = self._waits
        return cover(starts[rows.get(rank, [])], ends[rows.get(rank, [])])

    @cached_property
    def _waits(self) -> tuple[dict[Any, Any], Array, Array]:
        start, early, end = (self.calls[c].to_numpy() for c in ("start_ns", "early_ns", "end_ns"))
        return self.calls.groupby("rank").indices, start, np.minimum(start + early, end)

    @cached_property
    def _latest(self) -> pd.DataFrame:
        """The latest call of each collective, its `lead_ns`, and whether that `is_clear`.

        Without all ranks, the shortest call is the one that holds the least waiting.
        """
        ordered = self.calls.sort_values(["collective", "early_ns", "inside_ns"])
        is_first = ~ordered["collective"].duplicated()
        latest, others = ordered[is_first].set_index("collective"), ordered[~is_first]
        of_latest = latest.loc[others["collective"]]
        doubt_ns = np.hypot(others["error_ns"].to_numpy(), of_latest["error_ns"].to_numpy())
        doubt_ns[others["clock"].to_numpy() == of_latest["clock"].to_numpy()] = 0
        by_others = others.assign(behind=others["early_ns"] > doubt_ns).groupby("collective")
        return latest.assign(
            is_clear=by_others["behind"].all().reindex(latest.index, fill_value=False)
            & latest["comparable"],
            lead_ns=by_others["early_ns"].min().reindex(latest.index),
        )

    @cached_property
    def arrived_last(self) -> Array:
        """Whether each call was the last of its collective.

        The clocks decide where the lead exceeds their error. Otherwise, if all ranks leave
        together, the shortest call was the last.
        """
        calls, number = self.calls, self.calls["collective"].to_numpy()
        leave_together = np.isin(self.columns["op"], list(SYNCHRONISING))[number]
        by_clock = self._latest["is_clear"].to_numpy(bool)[number]
        by_clock |= calls["comparable"].to_numpy() & ~leave_together
        shortest = calls.groupby("collective")["inside_ns"].transform("min")
        return np.where(by_clock, calls["early_ns"] == 0, calls["inside_ns"] == shortest)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row of `SCHEMA` for each collective. `last_rank` is given only where it is certain."""
        if not len(self.columns["op"]):
            return _NO_COLLECTIVES
        stored, latest, together = self.columns, self._latest, self.calls.groupby("collective")
        known, transfer_ns = latest["comparable"], latest["inside_ns"].to_numpy()
        # gloo's record of a message stays open until the program asks whether it has gone.
        after_ns = self.calls["inside_ns"] - self.calls["early_ns"]
        until_first_ns = after_ns.groupby(self.calls["collective"]).min().clip(lower=0)
        transfer_ns = np.where(self.are_messages, until_first_ns, transfer_ns)
        # Horovod fuses tensors, so one tensor's bytes are not what moved in its time.
        measurable = known.to_numpy() & (stored["group"] != HOROVOD_GROUP) & (transfer_ns > 0)
        measurable &= (stored["bytes"] > 0) & (stored["group_size"] > 1)
        link_bytes = stored["bytes"] * bus_factor(stored["op"], stored["group_size"])
        measured = {
            **{name: or_null(stored[name]) for name in ("step", "bytes", "group_size")},
            "last_rank": latest["rank"].astype("Int64").where(latest["is_clear"]),
            "wait_us": together["early_ns"].mean().where(latest["is_split"]) / 1000,
            "transfer_us": transfer_ns / 1000,
            "busbw_gb_s": np.where(measurable, link_bytes / transfer_ns.clip(min=1), np.nan),
            "lead_us": latest["lead_ns"].where(known) / 1000,
            "ranks_found": together.size(),
            "nodes": or_null(self._nodes()),
        }
        return frame(SCHEMA, [stored | measured])

    def _nodes(self) -> Array:
        """Count the nodes of each collective: the job's if it has all ranks, or else its hosts."""
        info, sizes = self.run.info, self.columns["group_size"]
        together = self.calls["rank"].map(self.run.hosts).groupby(self.calls["collective"])
        nodes = np.where(together.count() == sizes, together.nunique(), NONE)
        if info.nodes:
            nodes[(sizes == info.ranks) | (info.nodes == 1)] = info.nodes
        return nodes

    @cached_property
    def between_ranks(self) -> pd.DataFrame:
        return between_ranks(self.table)

    @cached_property
    def in_steps(self) -> pd.DataFrame:
        """The collectives between ranks within profiled steps. Without steps, all of them."""
        table = self.between_ranks
        return table[table["step"].notna()] if self.run.steps.are_profiled else table

    def traffic(self, rows: pd.DataFrame) -> Traffic:
        """Return what some rows of `table` are to the mean rank, in a step or else in the trace."""
        run, marks = self.run, self.run.steps.marks
        ranks = len(np.unique(marks["rank"])) or len(run.traced) or 1
        # A member took part even if its record was lost.
        members = rows["group_size"].fillna(0).to_numpy(float) / run.size
        share = np.maximum(rows["ranks_found"].to_numpy() / ranks, members).clip(max=1)
        share = share / (len(marks["step"]) / ranks or 1)
        sizes = rows["bytes"].astype(float).mask(rows["op"] == "barrier", 0).to_numpy()
        is_known = not np.isnan(sizes).any() and sizes.any()
        return Traffic(
            float(share.sum()),
            float(share @ sizes) if is_known else None,
            float(share @ rows["transfer_us"].to_numpy()),
        )

    @cached_property
    def unsplit_share(self) -> float:
        """The share of transfer time in which the wait for the last rank is unknown."""
        transfer_us, is_unsplit = self.in_steps["transfer_us"], self.in_steps["wait_us"].isna()
        return float(transfer_us[is_unsplit].sum() / (transfer_us.sum() or 1))

    @property
    def hold_waiting(self) -> bool:
        """Whether much of the transfers may be waiting for ranks that have no trace."""
        return self.unsplit_share > _MOST_UNSPLIT_SHARE


def between_ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the collectives of groups that are known to have one rank."""
    return table[table["group_size"].fillna(2) > 1]


def with_payload(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the collectives that are known to be so small that they carry a loss or a flag."""
    return table[table["bytes"].fillna(SMALLEST_PAYLOAD_BYTES) >= SMALLEST_PAYLOAD_BYTES]


def bus_factor(ops: Array, sizes: Array) -> Array:
    """Return the share of each collective's bytes that passes each link. It is NaN for sends."""
    passes = pd.Series(ops, dtype=object).map(_RING_PASSES).to_numpy(float)
    return np.where(np.isin(ops, _FACTOR_ONE), 1.0, passes * (sizes - 1) / sizes.clip(min=1))
