"""Collectives beside those of the gradients: of DDP's buffers, a layer, a metric or the loop."""

from dataclasses import replace
from functools import partial

import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Case, Symptom
from rankscope._analysis.advice.savings import Saving, bound
from rankscope._analysis.model.issuers import is_ddps_own, issuers
from rankscope._analysis.replay.changes import without_collectives
from rankscope._analysis.trace.origins import Origin
from rankscope._base.wording import byte_size, counted, duration
from rankscope._pipeline.store.operations import UNKNOWN, UNNAMED

_RULES = {
    "ddp_buffers": "buffer_broadcast",
    "layer": "collectives_in_layer",
    "metric": "collectives_in_metric",
    "loop": "collectives_in_loop",
}
_WHO = {
    "ddp_buckets": "DDP's buckets of gradients",
    "ddp_buffers": "DDP's broadcast of buffers",
    "fsdp": "the sharding of the model",
    "horovod": "Horovod",
    "gradient_hook": "hooks on the gradients",
    "optimizer": "the optimizer",
    "layer": "the model's layers",
    "metric": "metrics",
    "loop": "the loop",
}
_LITTLE = 0.1
_SETTINGS = {
    "ddp_buckets": "'s buckets",
    "ddp_buffers": "(broadcast_buffers=True)",
}


def others(case: Case, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Pick the rows that neither reduce gradients nor join the parts of a model, by issuer."""
    by_issuer = {str(name): rows for name, rows in table.groupby(issuers(case.run)[table.index])}
    names = {"ddp_buffers", "metric"}
    # Where no framework reduces the gradients, the loop may. In a split model, layers must talk.
    if by_issuer.keys() & {"ddp_buckets", "horovod", "fsdp"} and not case.run.layout.has(
        "pipeline"
    ):
        names.add("loop")
        is_split = "fsdp" in by_issuer or case.run.layout.why_not_data_parallel
        is_norm = where.of_collectives(case, by_issuer.get("layer", table[:0])).share(_normalises)
        if not is_split or is_norm > 0.5:
            names.add("layer")
    return {name: rows for name, rows in by_issuer.items() if name in names}


def _normalises(origin: Origin) -> bool:
    return "BatchNorm" in f"{origin.module} {origin.node}"


def main_issuer(case: Case, table: pd.DataFrame) -> str | None:
    times_us = table["transfer_us"].groupby(issuers(case.run)[table.index]).sum()
    is_most = len(times_us) and times_us.max() >= table["transfer_us"].sum() / 2
    return str(times_us.idxmax()) if is_most else None


def who_asks(case: Case, table: pd.DataFrame) -> str:
    issuer = main_issuer(case, table)
    return f" Most of their time is for {_WHO[issuer]}." if issuer else ""


def where_asked(case: Case, table: pd.DataFrame) -> str:
    """Name the setting or the code that asks for most of some collectives' time."""
    issuer, found = main_issuer(case, table), where.of_collectives(case, table).where
    if issuer in _SETTINGS:
        return where.of_setting(case, "DistributedDataParallel", _SETTINGS[issuer])
    if issuer == "horovod":
        return "hvd.DistributedOptimizer"
    if issuer == "fsdp":
        return f"FSDP or ZeRO, in {found}" if found else "FSDP or ZeRO"
    op = table.groupby("op")["transfer_us"].sum().idxmax()
    is_named = op not in (UNKNOWN, UNNAMED)
    return found or (f"the calls of {op}" if is_named else "the communication kernels")


def _cost(case: Case, issuer: str, table: pd.DataFrame, line: str | None) -> Saving:
    """Predict the saving without some collectives, each also a meeting at which ranks wait."""
    if not case.replay or not case.has_steps:
        everything_us = case.run.collectives.in_steps["transfer_us"].sum()
        return bound(case.exposed_share * table["transfer_us"].sum() / (everything_us or 1))
    work = [where.without(case, _packs_buffers)] if issuer == "ddp_buffers" else []
    if line:
        work.append(where.without(case, lambda o: where.is_under([line], o) and not _trains(o)))
    return where.cost(case, _RULES[issuer], without_collectives(table.index.tolist()), *work)


def symptom(case: Case, issuer: str, table: pd.DataFrame) -> Symptom:
    is_buffers = issuer == "ddp_buffers"
    op = table.groupby("op")["transfer_us"].sum().idxmax()
    calls, size, transfer_us = case.run.collectives.traffic(table)
    evidence = (
        f"{case.unit.capitalize()} has {counted(max(round(calls), 1), 'collective')}"
        f"{f' of {byte_size(size)}' if size else ''} for {_WHO[issuer]}, with "
        f"{duration(transfer_us)} of transfer"
    ) + (", and copies before and after." if is_buffers else f", mostly {op}.")
    line, place = None if is_buffers else _own_line(case, table), where_asked(case, table)
    evidence += " The saving includes that line's Python." * bool(line)
    # A rank that seems late within these very calls is not a loss of its own.
    late = (s for s in case.found if s.rule in ("slow_rank", "uneven_steps") and s.where == place)
    explained = next(late, None)
    rest = replace(case, found=[other for other in case.found if other is not explained])
    return Symptom(
        _RULES[issuer],
        _cost(rest, issuer, table, line),
        evidence,
        {"covers": line},
        where=place,
        # Only some layers have a form without collectives.
        reaches=issuer != "layer" or where.of_collectives(case, table).share(_normalises) > 0.5,
        explains=explained,
    )


def packing(case: Case, table: pd.DataFrame) -> Symptom:
    """Report DDP's buffers by their copies alone, where transfers may hold waiting."""
    saving = where.cost(case, _RULES["ddp_buffers"], where.without(case, _packs_buffers))
    return replace(symptom(case, "ddp_buffers", table), saving=saving)


def _own_line(case: Case, table: pd.DataFrame) -> str | None:
    """Name the line that asks for them, unless much of the training is under it too."""
    if not case.replay or not (place := where.of_collectives(case, table).place):
        return None
    training = where.of_nodes(case, case.replay.graph.is_own_work).among(_trains)
    return None if training.share(partial(where.is_under, [str(place)])) > _LITTLE else str(place)


def _trains(origin: Origin) -> bool:
    return bool(origin.operator) and not origin.is_extra


def _packs_buffers(origin: Origin) -> bool:
    """Tell whether DDP copies buffers into a flat tensor to send, or out of it."""
    if not is_ddps_own(origin):
        return False
    is_sampled = any(place.function.endswith("_sync_buffers") for place in origin.stack)
    copies = origin.operator == "aten::copy_" and origin.module is not None
    return is_sampled or copies or "flatten_dense_tensors" in (origin.operator or "")
