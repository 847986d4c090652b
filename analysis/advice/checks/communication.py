"""Transfers that nothing hides. Of the reasons that apply, only the most telling is reported."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answer, Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks import other_collectives, split_model
from rankscope._analysis.advice.checks.cores import has_no_spare_core, shows_crowding
from rankscope._analysis.advice.checks.network import rate_between_nodes, without_transfers
from rankscope._analysis.advice.checks.other_collectives import main_issuer, where_asked
from rankscope._analysis.advice.remedies import USE_TORCH
from rankscope._analysis.advice.savings import Saving
from rankscope._analysis.model.collectives import REDUCTIONS
from rankscope._analysis.replay.changes import perfect_overlap, without_collectives
from rankscope._analysis.tables.network import links
from rankscope._analysis.tables.overlap import overlap
from rankscope._base.wording import byte_size, counted, duration, percent, rounded
from rankscope._pipeline.store.schema import HOROVOD_GROUP

CAUSES = ("communication",)

_OFF_SWITCHES = ("NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE")
_GLOO = 'init_process_group("gloo")'
_ENOUGH_RANKS = 8
"""Among this many ranks, the one that waits least has little waiting in its calls."""
_GIGABIT_GB_S = 0.1
_BUCKETS_TO_OVERLAP = 4
_DEFAULT_BUCKET_MB, _MIB = 25, 1 << 20
_LATENCY_BOUND_BYTES = 64 << 10
"""Below this, half as many bytes would take as long."""
_ACCUMULATE = "DataLoader(..., batch_size=2 * batch_size)  # the messages are too small to compress"
_COMPRESSION = {
    "ddp": "from torch.distributed.algorithms.ddp_comm_hooks import default_hooks\n"
    "model.register_comm_hook(None, default_hooks.fp16_compress_hook)",
    "horovod": "hvd.DistributedOptimizer(..., compression=hvd.Compression.fp16)",
    "other": "reduce gradients in bfloat16, or once for several batches",
}


def check(case: Case) -> Answers:
    table = case.run.collectives.in_steps
    if not len(table):
        is_alone = case.run.size < 2
        reason = "There is one rank." if is_alone else "No collective was recorded."
        yield Unchecked(CAUSES, reason, None if is_alone else USE_TORCH)
        return
    if case.has_found("slow_link", "network_fallback"):
        return
    is_unsplit = case.run.collectives.hold_waiting and len(case.run.traced) < _ENOUGH_RANKS
    # The first collective after a late rank holds the wait for it, whoever asks for that one.
    others = other_collectives.others(case, table)
    if is_unsplit and case.replay and "ddp_buffers" in others:
        yield other_collectives.packing(case, others["ddp_buffers"])
    others = {} if is_unsplit else others
    for issuer, rows in others.items():
        yield _of_others(case, issuer, rows)
    kept = [row for rows in others.values() for row in rows.index]
    if len(table := table.drop(kept)):
        for answer in _of_training(case, table, without_transfers(case, kept), is_unsplit):
            if isinstance(answer, Symptom) and not answer.where:
                yield replace(answer, where=where_asked(case, table))
            else:
                yield answer


def _of_others(case: Case, issuer: str, table: pd.DataFrame) -> Answer:
    symptom = other_collectives.symptom(case, issuer, table)
    assert symptom.saving
    if issuer == "loop":
        small = _small_messages(case, table, symptom.saving, {})
        if special := _barriers(case, table, symptom.saving) or small:
            saving = where.estimated(case, special.rule, symptom.saving)
            facts = {**special.facts, **symptom.facts}
            return replace(special, saving=saving, facts=facts, explains=symptom.explains)
    return _waits_for_cores(case, table, symptom.saving) or symptom


def _of_training(case: Case, table: pd.DataFrame, saving: Saving, is_unsplit: bool) -> Answers:
    """Judge the collectives that reduce gradients, or join the parts of a model."""
    for earlier in case.found:
        if earlier.rule == "sync_every_micro_step" and earlier.saving:
            # What is left once that is mended is for the next measurement to judge.
            if earlier.saving.share >= saving.share / 3:
                return
            saving = Saving(saving.share - earlier.saving.share, saving.basis)
    is_horovod = (table["group"] == HOROVOD_GROUP).any()
    framework = "horovod" if is_horovod else "ddp" if _uses_ddp(case) else "other"
    facts: dict[str, Any] = {"framework": framework, "on_gpu": case.on_gpu}
    evidence = _evidence(case, case.run.collectives.in_steps)

    variables = [name for name in _OFF_SWITCHES if case.context.environment.get(name, "0") != "0"]
    if variables and case.on_gpu:
        evidence = f"The job sets {' and '.join(variables)}. {evidence}"
        facts["variables"] = variables
        yield Symptom(
            "nccl_leftovers", saving.as_bound(), evidence, facts, where=", ".join(variables)
        )
    elif _reduces_on_the_host(case):
        yield Symptom("gloo_on_gpus", saving.as_bound(), evidence, facts, where=_GLOO)
    elif barriers := _barriers(case, table, saving):
        yield barriers
    elif not is_unsplit and (found := split_model.symptoms(case, _is_crowded(case, table, saving))):
        yield from found
    elif small := _small_messages(case, table, saving, facts):
        yield small
    elif is_unsplit:
        yield Symptom("time_in_collectives", saving, evidence, facts)
    elif doubt := _waits_for_cores(case, table, saving):
        yield doubt
    elif why := _why_not_gradients(case, table):
        evidence, spans_nodes = f"{evidence} {why}", case.run.nodes != 1
        yield Symptom("model_traffic", saving.as_bound(), evidence, facts, reaches=spans_nodes)
    elif late := _poor_overlap(case, saving, evidence, facts):
        yield late
    else:
        is_tiny = (case.run.collectives.traffic(table).bytes or math.inf) < _LATENCY_BOUND_BYTES
        facts["compression"] = _ACCUMULATE if is_tiny else _COMPRESSION[framework]
        # Horovod's thread spins whether or not it has data to move.
        if not is_horovod and (taken := _core_share_taken(case)):
            evidence += f" Beside compute, moving them takes the core for {percent(taken)} more."
            saving = Saving(saving.share + taken, saving.basis)
        yield Symptom("exposed_communication", saving, evidence, facts)


def _core_share_taken(case: Case) -> float:
    """Return the share of a step on CPUs for which gloo's threads take the training's core."""
    # In the trace such transfers look hidden, and the operators beside them only look slow.
    counted = case.usual_pauses.mean(numeric_only=True)
    # With more threads, the process's CPU time would be theirs as well.
    if case.on_gpu or case.context.torch_threads != 1 or not case.has_steps:
        return 0.0
    table, steps = case.run.collectives.in_steps, case.run.steps.parts
    hidden_us = table["transfer_us"].sum() / steps["step"].nunique() - steps["transfer_us"].mean()
    others_us = counted["process_cpu_us"] - counted["cpu_us"]
    share = np.min([counted["queued_us"], others_us, hidden_us]) / counted["step_us"]
    least = case.threshold("exposed_communication", "least_core_share")
    return float(share) if share >= least else 0.0


def _uses_ddp(case: Case) -> bool:
    names = case.replay.graph.nodes["name"].astype(str).unique() if case.replay else ()
    return bool(case.context.ddp) or any("DistributedDataParallel" in name for name in names)


def _evidence(case: Case, table: pd.DataFrame) -> str:
    calls, size, _ = case.run.collectives.traffic(table)
    traffic = counted(max(round(calls), 1), "collective")
    traffic += f" of {byte_size(size)} in all" if size else ""
    text = (
        f"In {case.unit}, a rank takes part in {traffic}. For {percent(case.exposed_share)} of the "
        "profiled time, one is under way with no compute beside it."
    )
    text += other_collectives.who_asks(case, table)
    if case.run.collectives.hold_waiting:
        text += " Some of that may be waiting for ranks that have no trace."
    if (rate := rate_between_nodes(case)) is not None:
        text += f" Between nodes they reach {rounded(rate)} GB/s"
        is_odd = rate < _GIGABIT_GB_S and not case.run.info.link_gb_s
        text += ", less than Gigabit Ethernet: check the interface." if is_odd else "."
    return text


def _reduces_on_the_host(case: Case) -> bool:
    if not case.run.has_device_work or not case.replay:
        return False
    nodes = case.replay.graph.nodes
    moving = nodes[nodes["activity"] == "transfer"]
    by_gloo = moving["name"].astype(str).str.startswith("gloo:all_reduce")
    return bool(moving["own_ns"][by_gloo].sum() > moving["own_ns"].sum() / 2)


def _barriers(case: Case, table: pd.DataFrame, saving: Saving) -> Symptom | None:
    barriers = table[table["op"] == "barrier"]
    if not case.has_steps or barriers["transfer_us"].sum() <= table["transfer_us"].sum() / 2:
        return None
    saving = case.replayed(without_collectives(barriers.index.tolist())) or saving
    count = max(round(case.run.collectives.traffic(barriers).calls), 1)
    evidence = (
        f"A step has {counted(count, 'barrier')}. Once the last "
        f"rank has arrived, one typically takes {duration(barriers['transfer_us'].median())}."
    )
    return Symptom(
        "barriers_in_loop", saving.as_bound(), evidence, where=where_asked(case, barriers)
    )


def _is_crowded(case: Case, table: pd.DataFrame, saving: Saving) -> bool:
    """Tell whether ranks on CPUs take turns on one machine, which replay knows nothing of."""
    take_turns = not case.on_gpu and has_no_spare_core(case) and shows_crowding(case.pauses)
    return take_turns or bool(_waits_for_cores(case, table, saving))


def _waits_for_cores(case: Case, table: pd.DataFrame, saving: Saving) -> Unchecked | None:
    """Doubt transfers that may be gloo's or MPI's threads waiting to win a core."""
    rule = "exposed_communication"
    exposed_us = case.run.steps.parts.groupby("step")["transfer_us"].mean().sum()
    rate_gb_s = table["bytes"].sum() / max(exposed_us, 1) / 1000
    is_in_doubt = (
        not case.on_gpu
        and has_no_spare_core(case)
        and case.rules[rule].least_saving <= saving.share
        and saving.share < case.threshold(rule, "least_saving_without_spare_core")
        and rate_gb_s < case.threshold(rule, "least_gb_s_within_a_machine")
    )
    reason = (
        f"Collectives cost {percent(saving.share)} of a step, but move so little that this may be "
        "their threads waiting for a core."
    )
    remedy = "Measure on several nodes, or with more cores than ranks."
    return Unchecked(CAUSES, reason, remedy) if is_in_doubt else None


def _small_messages(
    case: Case, table: pd.DataFrame, saving: Saving, facts: dict[str, Any]
) -> Symptom | None:
    small_bytes = case.threshold("small_messages", "small_bytes")
    is_small = table["bytes"].fillna(small_bytes) < small_bytes
    # Horovod's calls are single tensors, which it fuses out of sight.
    small = table[is_small & (table["group"] != HOROVOD_GROUP) & table["op"].isin(REDUCTIONS)]
    calls = case.run.collectives.traffic(small).calls
    if calls < case.threshold("small_messages", "least_per_step"):
        return None
    if small["transfer_us"].sum() < table["transfer_us"].sum() / 2 or _is_at_full_rate(case, small):
        return None
    # Each is also a meeting of all ranks, at which they wait for the slowest.
    saving = case.replayed(without_collectives(small.index.tolist())) or saving
    evidence = (
        f"{case.unit.capitalize()} has {rounded(calls)} reductions of under "
        f"{byte_size(small_bytes)}, typically {byte_size(small['bytes'].median())}."
    )
    change = "dist.all_reduce(torch.cat([tensor.flatten() for tensor in tensors]))"
    issuer, ddp = main_issuer(case, small), case.context.ddp
    are_small = bool(ddp and 0 < ddp.bucket_bytes < _DEFAULT_BUCKET_MB * _MIB)
    if issuer == "ddp_buckets" or (issuer is None and are_small):
        evidence += f" DDP's buckets are set to {byte_size(ddp.bucket_bytes)}." if ddp else ""
        change = f"DistributedDataParallel(model, bucket_cap_mb={_DEFAULT_BUCKET_MB})"
    reaches = (are_small or not ddp) if issuer == "ddp_buckets" else issuer not in ("layer", "fsdp")
    facts = facts | {"bucket_mb": _DEFAULT_BUCKET_MB, "fewer_messages": change, "issuer": issuer}
    place = where_asked(case, small)
    return Symptom(
        "small_messages", saving.as_bound(), evidence, facts, where=place, reaches=reaches
    )


def _is_at_full_rate(case: Case, small: pd.DataFrame) -> bool:
    """Tell whether the network is so slow that its rate, and not their number, bounds them."""
    fits = links(case.run)
    fits = fits[(fits["source"] == "trace") & fits["op"].isin(REDUCTIONS)]
    rate_gb_s = fits["bandwidth_gb_s"].max()
    return bool(small["bytes"].sum() / rate_gb_s / 1000 > small["transfer_us"].sum() / 2)


def _why_not_gradients(case: Case, table: pd.DataFrame) -> str | None:
    by_op = table.groupby("op")["transfer_us"].sum()
    if by_op.drop("all_reduce", errors="ignore").sum() > by_op.sum() / 2:
        return f"Most of their time is in {by_op.drop('all_reduce', errors='ignore').idxmax()}."
    why = case.run.layout.why_not_data_parallel
    return why and f"It is not purely data-parallel: {why}."


def _poor_overlap(
    case: Case, saving: Saving, evidence: str, facts: dict[str, Any]
) -> Symptom | None:
    """Report poor overlap, where hiding the transfers would save most of what they cost."""
    rows, ddp = overlap(case.run), case.context.ddp
    if facts["framework"] != "ddp" or not len(rows) or not case.on_gpu:
        return None
    row, hidden = rows.iloc[0], case.replayed(perfect_overlap())
    is_poor = row["overlap_share"] < case.threshold("poor_overlap", "overlap_share")
    searches = bool(ddp and ddp.find_unused_parameters)
    can_improve = searches or row["buckets_per_step"] < _BUCKETS_TO_OVERLAP
    if not (is_poor and can_improve and hidden and hidden.share > saving.share / 2):
        return None
    if pd.isna(row["bytes_per_step"]):
        return None
    bucket_mb = max(math.floor(row["bytes_per_step"] / _BUCKETS_TO_OVERLAP / _MIB), 1)
    facts = facts | {"bucket_mb": min(bucket_mb, _DEFAULT_BUCKET_MB)}
    evidence += f" Compute hides only {percent(row['overlap_share'])} of their time."
    facts["find_unused_parameters"] = searches
    return Symptom("poor_overlap", hidden.as_bound(), evidence, facts)
