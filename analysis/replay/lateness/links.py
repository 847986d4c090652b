"""A slow link: collectives take long although no rank is late.

A ring runs at the pace of its slowest link, so every rank sees the same slow collective. Three
things can still tell which link it is, and the surest that the run offers is used.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from rankscope._analysis.model.network import node_rates
from rankscope._analysis.model.run import Run
from rankscope._analysis.replay.changes import transfers_scaled
from rankscope._analysis.replay.lateness.culprit import Culprit
from rankscope._analysis.replay.run_replay import Replay
from rankscope._base.wording import counted, duration, rounded

_SLOWER = 1.5
_LEAST_BYTES = 250_000
_FEWEST_COLLECTIVES, _FEWEST_EXITS, _MOST_OF_THEM = 3, 4, 0.8
_LEAST_SHARE_OF_STAGE = 0.45
_LEAST_LEAD_NS = 2_000_000
_GLOO_RING = "gloo:all_reduce"


def slow_links(run: Run, replay: Replay | None, late: list[int]) -> list[Culprit]:
    """Find the slow links. `late` are the ranks that are known to be slow themselves."""
    hosts = pd.Series(run.hosts, dtype=object)
    if hosts.nunique() < 2:
        return []
    calls = run.collectives.calls.assign(host=lambda calls: calls["rank"].map(hosts))
    if len(probed := node_rates(run)):
        found = _by_probe(probed)
    else:
        found = _by_groups(run, calls) or _by_exits(run, replay, calls, late)
    return [
        Culprit(
            scope="link",
            pattern="always",
            ranks=hosts.index[hosts.isin(names)].tolist(),
            hosts=names,
            cause="slow_link",
            evidence=evidence,
            cost_us=cost_us,
            cost_share=cost_us / replay.step_us() if replay and cost_us is not None else None,
        )
        for names, times, evidence in found
        for cost_us in [_cost_us(run, replay, calls, names, times)]
    ]


_Found = list[tuple[list[str], float | None, str]]
"""Hosts, how many times too slow their link is, and the evidence."""


def _by_probe(pairs: pd.DataFrame) -> _Found:
    """Find a node whose every send, or every receive, is slow, or else a single pair of nodes."""
    pairs = pairs.dropna(subset=["sender", "receiver"])
    pairs = pairs[pairs["sender"] != pairs["receiver"]]
    usual = float(np.quantile(pairs["gb_s"], 0.75, method="higher")) if len(pairs) else 0.0
    slow = pairs[pairs["gb_s"] * _SLOWER < usual]
    found: _Found = []

    def note(names: list[str], doing: str, rate: float) -> None:
        evidence = f"in the probe {doing} at {rounded(rate)} GB/s, and others at {rounded(usual)}"
        found.append((names, usual / rate, evidence))

    for end, verb in (("sender", "sends"), ("receiver", "receives")):
        for host, own in slow.groupby(end):
            if len(own) == (pairs[end] == host).sum() and (len(own) > 1 or end == "sender"):
                note([str(host)], f"it {verb}", own["gb_s"].median())
                slow = slow[(slow["sender"] != host) & (slow["receiver"] != host)]
    # One reading is weak evidence, and of no use beside a link that is far slower.
    slow = slow[slow["gb_s"] < _SLOWER * pairs["gb_s"].min()]
    for sender, receiver, rate in slow[["sender", "receiver", "gb_s"]].itertuples(index=False):
        note([sender, receiver], f"{sender} sends to {receiver}", rate)
    return found


class _Group(NamedTuple):
    """A process group, and the quartiles of its time for one kind of collective."""

    hosts: frozenset[str]
    low_ns: float
    median_ns: float
    high_ns: float


def _by_groups(run: Run, calls: pd.DataFrame) -> _Found:
    """Find the nodes among which like collectives are slower than among others."""
    # The shortest call of each holds no waiting, whatever the clocks say.
    table = pd.DataFrame(run.collectives.columns)
    together = calls.dropna(subset="host").groupby("collective")
    table = table.assign(found=together.size(), time_ns=together["inside_ns"].min())
    table = table[(table["found"] == table["group_size"]) & (table["bytes"] >= _LEAST_BYTES)]
    if table["group"].nunique() < 2:
        return []
    members = calls[calls["collective"].isin(table.drop_duplicates("group").index)]
    of_first = members.groupby("collective")["host"].unique()
    hosts_of = dict(zip(table["group"][of_first.index], map(frozenset, of_first), strict=True))
    alike: dict[object, list[_Group]] = defaultdict(list)
    for (*shape, group), times in table.groupby(["op", "bytes", "group_size", "group"])["time_ns"]:
        if len(hosts := hosts_of[group]) > 1 and len(times) >= _FEWEST_COLLECTIVES:
            alike[(*shape, len(hosts))].append(
                _Group(hosts, *np.quantile(times, (0.25, 0.5, 0.75)))
            )
    slow, quick, ratios = [], set[str](), []
    for groups in alike.values():
        best = min(groups, key=lambda group: group.median_ns)
        behind = [group for group in groups if group.low_ns > _SLOWER * best.high_ns > 0]
        if behind:
            slow += [group.hosts for group in behind]
            ratios += [group.median_ns / max(best.median_ns, 1) for group in behind]
            quick.update(*(group.hosts for group in groups if group not in behind))
    if not slow or not (suspects := frozenset.intersection(*slow) - quick):
        return []
    times_slower = float(np.median(ratios))
    evidence = f"collectives that cross it take {rounded(times_slower)} times as long as others"
    return [(sorted(suspects), times_slower, evidence)]


def _by_exits(run: Run, replay: Replay | None, calls: pd.DataFrame, late: list[int]) -> _Found:
    """Find the rank behind a slow link: it leaves gloo's ring a whole stage after all others."""
    # In that ring each rank sends to the one below it (gloo/allreduce.cc).
    if replay is None:
        return []
    nodes = replay.graph.nodes
    rings = nodes["collective"][(nodes["name"] == _GLOO_RING) & (nodes["activity"] == "transfer")]
    work_ns = 1000 * replay.transfer_work_us()
    large = np.flatnonzero(run.collectives.columns["bytes"] >= _LEAST_BYTES)
    # While a later collective shares the link, ranks leave in any order.
    calls = calls.sort_values(["rank", "end_ns"])
    next_start = calls[::-1].groupby("rank")["start_ns"].cummin().groupby(calls["rank"]).shift()
    shared = calls["collective"][next_start.reindex(calls.index) < calls["end_ns"]]
    chosen = np.setdiff1d(np.intersect1d(rings, large), shared)
    calls = calls[calls["collective"].isin(chosen) & calls["comparable"]].dropna(subset="host")
    calls = calls.assign(exit_ns=calls["arrival_ns"] + calls["inside_ns"])

    exits = []
    for collective, ring in calls.groupby("collective"):
        last = int(ring["exit_ns"].to_numpy().argmax())
        receiver, sender = ring.iloc[last], ring.iloc[(last + 1) % len(ring)]
        elsewhere = ring[ring["host"] != receiver["host"]]
        if len(elsewhere):
            lead_ns = receiver["exit_ns"] - elsewhere["exit_ns"].max()
            stage_ns = work_ns[collective] / (2 * (len(ring) - 1))
            doubt_ns = receiver["error_ns"] + elsewhere["error_ns"].max()
            is_clear = lead_ns > max(_LEAST_SHARE_OF_STAGE * stage_ns, doubt_ns, _LEAST_LEAD_NS)
            is_clear &= sender["host"] != receiver["host"] and receiver["rank"] not in late
            exits.append((sender["host"], receiver["host"], lead_ns, is_clear))
    table = pd.DataFrame(exits, columns=["sender", "receiver", "lead_ns", "is_clear"])
    for (from_host, to_host), own in table[table["is_clear"].astype(bool)].groupby(
        ["sender", "receiver"]
    ):
        if len(own) >= max(_FEWEST_EXITS, _MOST_OF_THEM * len(table)):
            evidence = (
                f"{to_host}, to which it sends, leaves {len(own):,} of "
                f"{counted(len(table), 'large collective')} last, "
                f"{duration(own['lead_ns'].median() / 1000)} after every other node"
            )
            return [([str(from_host)], None, evidence)]
    return []


def _cost_us(
    run: Run, replay: Replay | None, calls: pd.DataFrame, hosts: list[str], times: float | None
) -> float | None:
    """Predict the saving if the collectives that leave those nodes were `times` quicker."""
    if replay is None or times is None:
        return None
    there = calls["host"].isin(hosts).groupby(calls["collective"]).any()
    crosses = there & (calls.groupby("collective")["host"].nunique() > 1)
    factors = np.ones(len(run.collectives.columns["op"]))
    factors[crosses.index[crosses]] = 1 / times
    return replay.step_us() - replay.step_us(transfers_scaled(factors))
