"""Links that are slower than their like, or than the site says they are."""

from collections.abc import Collection

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import PROBE_LINKS
from rankscope._analysis.advice.savings import Saving, bound
from rankscope._analysis.replay.changes import ideal_network, transfers_scaled
from rankscope._analysis.tables.network import bandwidth, links
from rankscope._analysis.tables.stragglers import stragglers
from rankscope._base.wording import capitalised, percent, rounded

CAUSES = ("slow_link",)

_HEALTHY_SHARE = 0.8
"""The share of the link's rate that large all-reduces reach (see `network_below_rate`'s source)."""


def check(case: Case) -> Answers:
    if case.run.nodes == 1 or case.run.size < 2:
        yield Unchecked(CAUSES, "The run is on one node.")
        return
    table = stragglers(case.run)
    if len(slow := table[table["scope"] == "link"]):
        hosts = sorted({host for names in slow["hosts"] for host in names.split(",")})
        saving = without_transfers(case).as_bound()
        if slow["cost_share"].notna().all():
            saving = Saving(float(slow["cost_share"].max()), "replay")
        evidence = " ".join(
            f"At {names}: {text}." for names, text in slow[["hosts", "evidence"]].to_numpy()
        )
        ranks = [rank for rank, host in case.run.hosts.items() if host in hosts]
        yield Symptom("slow_link", saving, evidence, {"hosts": ",".join(hosts)}, ranks)
    elif not (link_gb_s := case.run.info.link_gb_s):
        reason = "The rate that the links should have is not known."
        yield Unchecked(CAUSES, reason, PROBE_LINKS)
    elif (rate := rate_between_nodes(case)) is None:
        reason = "No large collective between nodes was seen on all of its ranks."
        yield Unchecked(CAUSES, reason, PROBE_LINKS)
    elif (share := rate / link_gb_s) < case.threshold("network_below_rate", "share_of_link"):
        factor = min(share / _HEALTHY_SHARE, 1)
        saving = case.replayed(transfers_scaled(factor)) or without_transfers(case) * (1 - factor)
        evidence = capitalised(
            f"large collectives between nodes reach {rounded(rate)} GB/s, which is "
            f"{percent(share)} of the {rounded(link_gb_s)} that the site states."
        )
        variable = f"{'NCCL' if case.on_gpu else 'GLOO'}_SOCKET_IFNAME"
        yield Symptom("network_below_rate", saving, evidence, {"interface_variable": variable})


def without_transfers(case: Case, kept: Collection[int] = ()) -> Saving:
    """Predict the saving if transfers took no time, but for some rows of `collectives`."""
    table = case.run.collectives.in_steps
    kept_us = table["transfer_us"][table.index.isin(kept)].sum()
    exposed_share = case.exposed_share * (1 - kept_us / (table["transfer_us"].sum() or 1))
    factors = case.run.collectives.table.index.isin(kept).astype(float)
    change = transfers_scaled(factors) if len(kept) else ideal_network()
    if not (saving := case.replayed(change)) or not case.replay:
        return bound(min(exposed_share, case.most_in_transfers))
    # Transfers that a late rank hides cost nothing so far.
    saving = min(saving, case.replayed_as_it_is(change), key=lambda one: one.share)
    # Without steps, a wait on the host may be that of start-up, so only the GPU's time counts.
    if not case.has_steps:
        return bound(min(saving.share, exposed_share))
    is_bound = case.run.collectives.hold_waiting or case.replay.hides_work
    return saving.as_bound() if is_bound else saving


def rate_between_nodes(case: Case) -> float | None:
    """Return the best bus bandwidth that large messages reach, in GB/s."""
    least_bytes = case.threshold("network_below_rate", "least_bytes")
    fits, sizes = links(case.run), bandwidth(case.run)
    fits = fits[fits["complete"].fillna(False) & (fits["largest_bytes"].fillna(0) >= least_bytes)]
    has_collectives = len(case.run.collectives.in_steps) > 0
    sizes = sizes[(sizes["bytes"].fillna(0) >= least_bytes) & has_collectives]
    rates = [
        *fits["bandwidth_gb_s"][fits["nodes"].fillna(0) > 1].dropna(),
        *sizes["busbw_gb_s"][sizes["nodes"].fillna(0) > 1].dropna(),
    ]
    return float(max(rates)) if rates else None
