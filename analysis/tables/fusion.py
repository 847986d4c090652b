"""Recurring chains of operators that one kernel could replace, the largest saving first."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.kernels.chains.catalogue import pattern_of
from rankscope._analysis.kernels.chains.search import ChainTally, Found, find_chains
from rankscope._analysis.kernels.chains.traffic import traffic_of
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import per_campaign, per_run, scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._analysis.trace.origins import Origin
from rankscope._base.aten.chain import OperatorChain
from rankscope._pipeline.store.schema import Kind

SCHEMA = {
    "chain": "int64",
    **dict.fromkeys(("kind", "pattern", "phase"), TEXT),
    "calls": "int64",
    **dict.fromkeys(("total_us", "time_share", "saving_us", "saving_share"), "float64"),
    **dict.fromkeys(("most_saving_us", "bytes", "bytes_removed"), "float64"),
    **dict.fromkeys(("launches", "launches_removed"), "Int64"),
    "host_saving_us": "float64",
    "ranks": "int64",
    "variants": "int64",
    **dict.fromkeys(("evidence", "module", "ops", "shapes", "place"), TEXT),
}

MOST_CHAINS = 50
BY_SHAPES, BY_ORDER = "unproven: shapes and types match", "unproven: order only"


@dataclass(frozen=True)
class Candidate:
    """A row of the table, and the chain in the shapes that would save the most."""

    row: dict[str, Any]
    best: ChainTally


@scan(lambda run: run.sample)
def _found(trace: RankTrace) -> Found:
    return find_chains(trace.tree)


@per_run(_found)
def _ranked(run: Run) -> list[Candidate]:
    ranks = list(_found(run).values())
    if not any(found.tallies for found in ranks):
        return []
    families: dict[object, dict[OperatorChain, ChainTally]] = defaultdict(dict)
    recurring = set()
    # What a single step does once, the next will do again.
    least = 2 if len(set(run.steps.marks["step"].tolist())) > 1 else 1
    for found in ranks:
        calls: dict[object, int] = defaultdict(int)
        for tally in found.tallies:
            key = tally.phase, tally.chain.has_shapes, *(link.name for link in tally.chain.links)
            earlier = families[key].get(tally.chain)
            families[key][tally.chain] = _sum([earlier, tally]) if earlier else tally
            calls[key] += tally.calls
        recurring |= {key for key, count in calls.items() if count >= least}
    compute_ns = max(1, sum(found.compute_ns for found in ranks))
    variants = (list(of.values()) for key, of in families.items() if key in recurring)
    ranked = [_candidate(own, compute_ns) for own in variants]
    ranked.sort(key=lambda one: (-(one.row["saving_us"] or 0), -one.row["total_us"]))
    whose = {"run": run.name, "ranks": len(ranks)}
    return [
        replace(candidate, row=candidate.row | whose | {"chain": number})
        for number, candidate in enumerate(ranked[:MOST_CHAINS], start=1)
    ]


@run_table(SCHEMA, _ranked)
def fusion(run: Run) -> Rows:
    return (candidate.row for candidate in _ranked(run))


def chain_origins(run: Run) -> list[Origin]:
    """Return the origin of each row of `fusion`."""
    return [candidate.best.origin for candidate in _ranked(run)]


@per_campaign(_ranked)
def candidates(campaign: Campaign) -> list[Candidate]:
    return [candidate for run in campaign.runs for candidate in _ranked(run)]


@scan(lambda run: run.sample)
def _found_products(trace: RankTrace) -> Found:
    return find_chains(trace.tree, products=True)


@per_campaign(_found_products)
def products(campaign: Campaign) -> list[Candidate]:
    """Return each product or convolution with its epilogue once, the costliest first."""
    found: list[Candidate] = []
    for run in campaign.runs:
        ranks = _found_products(run).values()
        compute_ns = max(1, sum(rank.compute_ns for rank in ranks))
        alike: dict[OperatorChain, list[ChainTally]] = defaultdict(list)
        tallies = (tally for rank in ranks for tally in rank.tallies)
        # Checkpointing repeats a layer in the backward pass. The first gives the phase and place.
        for tally in sorted(tallies, key=lambda tally: tally.phase == "backward"):
            alike[tally.chain].append(tally)
        own = (_candidate([_sum(same)], compute_ns) for same in alike.values())
        found += [replace(one, row=one.row | {"run": run.name}) for one in own]
    first: dict[OperatorChain, Candidate] = {}
    for candidate in sorted(found, key=lambda candidate: -candidate.row["time_share"]):
        first.setdefault(candidate.best.chain, candidate)
    return list(first.values())


def why_none(campaign: Campaign, *, products: bool = False) -> str:
    if not any(rank.count([Kind.OPERATOR]) for run in campaign.runs for rank in run.sample):
        return "The source has no PyTorch operators: record with torch.profiler."
    if products:
        return "Record with record_shapes=True, and without torch.compile."
    return "No elementwise operator keeps following another, or a product, of its shape."


def _sum(tallies: list[ChainTally]) -> ChainTally:
    def total(values: Iterable[Any]) -> Any:
        known = [value for value in values if value is not None]
        return sum(known) if known else None

    amounts = ("calls", "total_ns", "saving_ns", "most_saving_ns", "launches", "host_saving_ns")
    return replace(tallies[0], **{a: total(getattr(t, a) for t in tallies) for a in amounts})


def _candidate(variants: list[ChainTally], compute_ns: int) -> Candidate:
    best, total = max(variants, key=lambda tally: tally.saving_ns or 0), _sum(variants)
    chain = best.chain
    row = dict.fromkeys(SCHEMA) | {
        "kind": "epilogue" if chain.is_epilogue else "chain",
        "pattern": pattern_of(chain.links),
        "phase": best.phase,
        "calls": total.calls,
        "total_us": total.total_ns / 1000,
        "time_share": total.total_ns / compute_ns,
        "variants": len(variants),
        "evidence": BY_SHAPES if chain.has_shapes else BY_ORDER,
        "module": best.origin.module,
        "ops": " > ".join(link.name for link in chain.links),
        "place": best.origin.place and str(best.origin.place),
    }
    if total.launches is not None and total.host_saving_ns is not None:
        row["launches"], row["launches_removed"] = total.launches, total.launches - total.calls
        row["host_saving_us"] = total.host_saving_ns / 1000
    if total.saving_ns is not None and total.most_saving_ns is not None:
        now, fused = (sum(t.calls * traffic_of(t.chain)[at] for t in variants) for at in (0, 1))
        row["bytes"], row["bytes_removed"] = now, max(0, now - fused)
        row["saving_us"], row["saving_share"] = total.saving_ns / 1000, total.saving_ns / compute_ns
        row["most_saving_us"] = total.most_saving_ns / 1000
        row["shapes"] = _listed(chain)
    return Candidate(row, best)


def _listed(chain: OperatorChain) -> str:
    inputs = Counter(f"{t.dtype}{list(t.shape)}" for t in chain.inputs if t.shape)
    return ", ".join(text if count == 1 else f"{count} x {text}" for text, count in inputs.items())
