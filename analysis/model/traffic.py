"""Reads the role of a process group from what it carries, and in which pass."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rankscope._analysis.core.intervals import during
from rankscope._analysis.model.collectives import REDUCTIONS, SMALLEST_PAYLOAD_BYTES
from rankscope._analysis.model.pipelines import ends_of
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._pipeline.store.schema import Array, Kind, Role

if TYPE_CHECKING:
    from rankscope._analysis.model.run import Run

SENDS = ("send", "recv", "send_recv")

_LEAST_SHARE_IN_FORWARD = 0.05
_LEAST_SHARE_GATHERED = 0.2
FSDP = re.compile(r"^FSDP::|^FullyShardedDataParallel\.(?!forward$)")
_ROUTES = re.compile(r"^aten::topk$")
_TRADES_HEADS = re.compile("Seq_?AllToAll|Ulysses", re.IGNORECASE)


def signs_of(trace: RankTrace, has_all_to_all: bool) -> pd.DataFrame:
    """Describe the request for each of a rank's collectives, by the start of its call.

    - `trains`: the trace has a backward pass;
    - `early`: it comes before its step's first backward node, and after any optimizer;
    - `in_backward`: it comes from a backward node;
    - `by_fsdp`, `trades_heads`: it comes from FSDP, or from attention over split sequences;
    - `after_work`: an operator ran since the last request;
    - `routed`: tokens were sent to their top k experts before it, in its step.
    """
    events, issued = trace.events, trace.events.issue_times_ns()
    starts_ns, at_ns = (np.array(list(side), np.int64) for side in (issued, issued.values()))
    starts_ns, at_ns = starts_ns[order := np.argsort(at_ns)], at_ns[order]
    rows = events.load([Kind.BACKWARD, Kind.OPTIMIZER, Kind.ANNOTATION], "name")
    nodes, updates = (rows[rows["kind"] == kind] for kind in (Kind.BACKWARD, Kind.OPTIMIZER))
    steps_ns = np.append(0, np.sort(trace.rank.marks["start_ns"]))
    began_ns = steps_ns[(np.searchsorted(steps_ns, at_ns, "right") - 1).clip(min=0)]
    backward_ns = _next(nodes["start_ns"], began_ns)
    needs_operators = has_all_to_all or not len(nodes)
    operators = events.load([Kind.OPERATOR] if needs_operators else [], "name")
    routing_ns = operators["start_ns"][events.match(operators["name"], _ROUTES)]

    def under(pattern: re.Pattern[str]) -> Array:
        return during(rows[events.match(rows["name"], pattern)]).holds(at_ns)

    signs = {
        "trains": bool(len(nodes)),
        "early": (at_ns < backward_ns) & (_next(updates["start_ns"], at_ns) >= backward_ns),
        "in_backward": during(nodes).holds(at_ns),
        "by_fsdp": under(FSDP),
        "trades_heads": under(_TRADES_HEADS),
        "after_work": _next(operators["start_ns"], np.append(0, at_ns)[:-1]) < at_ns,
        "routed": _next(routing_ns, began_ns) < at_ns,
    }
    return pd.DataFrame(signs, starts_ns)


def _next(times_ns: Array, from_ns: Array) -> Array:
    """Return the first of some times from each instant on, or else the end of time."""
    times_ns = np.append(np.sort(times_ns), np.iinfo(np.int64).max)
    return np.asarray(times_ns[np.searchsorted(times_ns, from_ns)])


def role_of_sends(run: Run, calls: pd.DataFrame) -> Role:
    """Judge one rank's sends and receives. Like those below, `calls` has the rank's signs."""
    # A message that was found at both of its ends is listed as a send.
    receives = ends_of(calls["group"])["receiver"].fillna(-1).to_numpy() == calls["rank"].to_numpy()
    calls = calls.assign(op=calls["op"].mask(receives, "recv"))
    inside = set(calls["op"][calls["in_backward"]])
    # Ring attention passes keys on in every layer's backward node. A first stage only receives.
    if "send_recv" in inside or inside >= {"send", "recv"}:
        return "context"
    is_of_a_model = calls["trains"].any() or "module" in run.rank_table["step_source"]
    if set(calls["op"]) == {"send_recv"}:
        # NCCL's kernel for a batch of sends also runs all-to-alls.
        is_plain = calls["group"].notna().all() or "all_to_all" not in run.collectives.columns["op"]
        return "pipeline" if is_of_a_model and is_plain else "unknown"
    if calls["trains"].any() and calls["op"].nunique() == 1:  # No gradients come back.
        return "unknown"
    # The ranks of a solver also send to their neighbours.
    return "pipeline" if is_of_a_model or Kind.COMM_KERNEL in run.info.kinds else "unknown"


def role_of_all_to_alls(calls: pd.DataFrame) -> Role:
    """Judge all-to-alls. Those of a recommender's tables of embeddings have none of the roles."""
    if calls["trades_heads"].any():
        return "context"
    forward = calls[calls["early"]]
    return "expert" if _is_layered(forward) and forward["routed"].all() else "unknown"


def shards_parameters(calls: pd.DataFrame) -> bool:
    """Tell whether parameters are gathered for their use, and not once after each update."""
    gathers = calls[calls["op"] == "all_gather"]
    reduced_bytes = weight(calls[calls["op"].isin(REDUCTIONS)])
    again = gathers[gathers["in_backward"]]
    # Batch norm's statistics are gathered there too, if the forward pass is run again.
    is_large = again["bytes"].sum() > _LEAST_SHARE_GATHERED * reduced_bytes
    return bool(gathers["by_fsdp"].any() or (_is_layered(again) and is_large))


def role_of_collectives(run: Run, calls: pd.DataFrame, reduced_bytes: float) -> Role:
    """Judge other collectives. `reduced_bytes` is what their reductions are weighed against."""
    if calls["by_fsdp"].any():  # Across the copies of a shard, FSDP only reduces.
        return "data" if set(calls["op"]) == {"all_reduce"} else "shard"
    reductions = calls[calls["op"].isin(REDUCTIONS)]
    if not len(reductions):
        return "unknown"
    if not calls["trains"].any():  # Inference has no gradients to reduce.
        is_between_layers = _is_layered(reductions[reductions["after_work"]])
        has_layers = is_between_layers and reductions["after_work"].mean() > 0.5
        return "tensor" if has_layers or "module" in run.rank_table["step_source"] else "unknown"
    early = reductions[reductions["early"]]
    # Later micro-batches reduce tensors of the same sizes as the first.
    alike = reductions["early"] | reductions["bytes"].isin(early["bytes"].dropna())
    if _is_layered(early) and weight(reductions[alike]) > _LEAST_SHARE_IN_FORWARD * reduced_bytes:
        return "tensor"
    gathers = calls[calls["op"] == "all_gather"]
    scatters = (reductions["op"] == "reduce_scatter").any()
    gathers_for_use = scatters and _is_layered(gathers[gathers["early"]])
    return "shard" if gathers_for_use or shards_parameters(calls) else "data"


def weight(calls: pd.DataFrame) -> float:
    return float(calls["bytes"].fillna(SMALLEST_PAYLOAD_BYTES).sum())


def _is_layered(calls: pd.DataFrame) -> bool:
    """Each layer communicates, whereas a metric is reduced once in a step."""
    return len(calls) > calls["step"].nunique(dropna=False)
