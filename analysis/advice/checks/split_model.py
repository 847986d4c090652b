"""The traffic of a model that is split by tensor parallelism, or sharded by FSDP or ZeRO."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Case, Symptom
from rankscope._analysis.advice.savings import Saving, between
from rankscope._analysis.model.collectives import bus_factor, with_payload
from rankscope._analysis.model.groups import ProcessGroup
from rankscope._analysis.model.traffic import FSDP
from rankscope._analysis.replay.changes import (
    Change,
    overlapped,
    scaled,
    transfers_scaled,
    without_collectives,
)
from rankscope._analysis.replay.pipelines.replay import PipelineReplay, sound_pipelines
from rankscope._analysis.tables.groups import exposure
from rankscope._analysis.tables.memory import memory
from rankscope._analysis.trace.phases import Phase
from rankscope._base.wording import byte_size, counted, duration, percent, rounded

_TIMES_FASTER_INSIDE = (2.0, 5.0, 20.0)
"""A node's own links against its network where none was measured: at least, likely and at most."""
_LEAST_GB_S_BETWEEN_GPUS = 5.0
"""Within a node: a third of PCIe 3's 16 lanes."""
_SHOWS_A_RATE_BYTES = 256 << 10
_STATE_PER_GATHERED_BYTE = 8
"""A 16-bit parameter has a 32-bit weight, gradient and two moments of Adam (ZeRO, section 3.1)."""
_FEWEST_UNITS = 3

_KEEP = "fully_shard(layer, reshard_after_forward=False)  # FSDP1: SHARD_GRAD_OP; or ZeRO stage 2"
_PREFETCH = "layer.set_modules_to_forward_prefetch([next_layer])  # FSDP1: forward_prefetch=True"
_WRAP = "for layer in model.layers: fully_shard(layer)  # FSDP1: auto_wrap_policy"
_WHOLE = "DistributedDataParallel(model)  # in place of FSDP or ZeRO"


def symptoms(case: Case, is_in_doubt: bool) -> list[Symptom]:
    """List what counts. `is_in_doubt`: transfers within a machine may be waits for a core."""
    if not case.replay or not case.has_steps:
        return []
    found = [*_tensor_across_nodes(case)]
    if not is_in_doubt and (groups := _with_role(case, "shard")):
        best = (_best(_gathers(case, groups)), _best(_narrower(case, groups)))
        ways = sorted((way for way in best if way and case.counts(way)), key=_likely, reverse=True)
        note = " This is another way to win part of the same time."
        found += [*ways[:1], *(replace(way, evidence=way.evidence + note) for way in ways[1:])]
    return list(filter(case.counts, found))


def _likely(symptom: Symptom) -> float:
    assert symptom.saving
    return symptom.saving.expected.likely if symptom.saving.expected else symptom.saving.share


def _best(ways: Iterator[Symptom]) -> Symptom | None:
    return max(ways, key=_likely, default=None)


def _with_role(case: Case, role: str) -> list[ProcessGroup]:
    return [g for g in case.run.layout.groups if g.role == role and g.size and g.carries]


def _rows(case: Case, groups: list[ProcessGroup]) -> pd.DataFrame:
    return case.run.collectives.table.loc[[row for group in groups for row in group.collectives]]


def _saving(case: Case, factors: "pd.Series[float]", *more: Change) -> Saving:
    """Replay with the transfers of some rows of `collectives` multiplied."""
    replay = case.replay
    assert replay
    pipelines = sound_pipelines(case.run)
    if pipelines and replay.graph.bounds["rank"].nunique() < pipelines.pipelines.ranks.size:
        # A sample of ranks would not show that the later stages start sooner.
        work = [change for change in more if not change.alters_transfers]
        other = 1 - replay.step_us(*work) / replay.step_us()
        return Saving(max(_in_all_stages(case, pipelines, factors) + other, 0), "replay")
    each = factors.reindex(case.run.collectives.table.index).fillna(1).to_numpy(float)
    saving = case.replayed(transfers_scaled(each), *more)
    assert saving
    return saving


def _in_all_stages(case: Case, pipelines: PipelineReplay, factors: "pd.Series[float]") -> float:
    """Take what each rank saves out of its passes. Only the exposed part of a transfer counts."""
    run = case.run
    table, calls, exposed = run.collectives.table, run.collectives.calls, exposure(run)
    saved_us = (1 - factors) * table["transfer_us"][factors.index]
    for at, group in enumerate(run.layout.groups):
        if len(own := saved_us.index[saved_us > 0].intersection(list(group.collectives))):
            whole_us = _per_step(_rows(case, [group]), "transfer_us")
            saved_us[own] *= min(exposed.get(at, (0, 0))[0] / (whole_us or 1), 1)
    by_rank = calls["collective"].map(saved_us).groupby(calls["rank"]).sum()
    ranks, before = pipelines.pipelines.ranks, pipelines.level
    saved_ns = 1000 * by_rank.reindex(ranks.ravel(), fill_value=0).to_numpy().reshape(ranks.shape)
    work_ns = before.work_ns - saved_ns / table["step"].nunique()
    return pipelines.saving(before, before.with_work(work_ns.clip(min=0)))


def _without(rows: list[int]) -> tuple["pd.Series[float]", Change]:
    return pd.Series(0.0, rows), without_collectives(rows)


def _link_bytes(rows: pd.DataFrame) -> "pd.Series[float]":
    factor = bus_factor(rows["op"].to_numpy(), rows["group_size"].fillna(2).to_numpy(float))
    return rows["bytes"].astype(float) * np.nan_to_num(factor, nan=1)


def _rate_gb_s(rows: pd.DataFrame) -> float | None:
    """Return the bus bandwidth of some collectives together."""
    size, time_us = _link_bytes(rows).sum(), rows["transfer_us"][rows["bytes"].notna()].sum()
    return float(size / time_us / 1000) if size and time_us else None


def _times_faster_inside(case: Case, rows: pd.DataFrame) -> list[float]:
    """Estimate the gain of some collectives within a node. A slow network makes it larger."""
    least_gb_s = case.threshold("exposed_communication", "least_gb_s_within_a_machine")
    least_gb_s = _LEAST_GB_S_BETWEEN_GPUS if case.run.has_device_work else least_gb_s
    across = _rate_gb_s(rows[rows["bytes"].fillna(0) >= _SHOWS_A_RATE_BYTES])
    scale = max(least_gb_s / across / _TIMES_FASTER_INSIDE[0], 1) if across else 1
    return [times * scale for times in _TIMES_FASTER_INSIDE]


def _ranged(case: Case, rule: str, shares: list[float]) -> Saving:
    """Join the doubt about a node's links to that which every change has."""
    return between(*np.multiply(sorted(shares), case.rules[rule].wins))


def _mesh(case: Case, shard: int, tensor: int) -> str:
    """Write the mesh with those degrees. Its last dimension has neighbouring ranks."""
    stages = case.run.layout.degree("pipeline")
    copies = max(case.run.size // (stages * shard * tensor), 1)
    degrees = {"pp": stages, "dp": copies, "fsdp": shard, "tp": tensor}
    is_sharded = case.run.layout.has("shard")
    degrees = {name: n for name, n in degrees.items() if n > 1 or (name == "fsdp" and is_sharded)}
    names = str(tuple(degrees)).replace("'", '"')
    device = "cuda" if case.on_gpu else "cpu"
    return f'init_device_mesh("{device}", {tuple(degrees.values())}, mesh_dim_names={names})'


def _per_step(rows: pd.DataFrame, column: str) -> float:
    return float(rows[column].sum() / max(rows["step"].nunique(), 1))


def _ranks_per_node(case: Case) -> int:
    return case.run.size // (case.run.nodes or case.run.size)


def _tensor_across_nodes(case: Case) -> Iterator[Symptom]:
    if not (groups := [g for g in _with_role(case, "tensor") if (g.nodes or 1) > 1]):
        return
    widest = max(groups, key=lambda group: len(group.collectives))
    rows, own, degree = _rows(case, groups), _rows(case, [widest]), len(widest.members)
    per_node = _ranks_per_node(case)
    evidence = (
        f"A tensor-parallel group of {degree} ranks spans {widest.nodes} nodes. Its "
        f"{counted(round(len(own) / own['step'].nunique()), 'collective')} take "
        f"{duration(_per_step(own, 'transfer_us'))} of a step"
    )
    across = _rate_gb_s(rows)
    evidence += f", at {rounded(across)} GB/s." if across else "."
    others = [g for g in case.run.layout.groups if g.nodes == 1 and g.role != "tensor"]
    inner = with_payload(_rows(case, others))
    # With the tensor-parallel groups inside the nodes, those that are inside now have to cross.
    moved = inner if per_node % degree == 0 else inner[:0]
    crossing = _link_bytes(moved) / (across or np.nan) / 1000 / moved["transfer_us"].clip(lower=1)

    def saving(times_faster: float) -> Saving:
        slower = (1 + crossing * (1 - 1 / times_faster)).fillna(times_faster)
        return _saving(case, pd.concat([pd.Series(1 / times_faster, rows.index), slower]))

    # Smaller messages would show a latency, and no rate.
    inside = _rate_gb_s(inner[_link_bytes(inner) >= _link_bytes(rows).max() / 2])
    if across and inside and len(moved):
        evidence += f" Within a node, the other groups reach {rounded(inside)} GB/s."
        won = saving(inside / across)
    else:
        shares = [saving(times).share for times in _times_faster_inside(case, rows)]
        won = _ranged(case, "tensor_across_nodes", shares)
    if per_node > 1:
        change = _mesh(case, case.run.layout.degree("shard"), math.gcd(per_node, degree))
        change += "  # with srun --distribution=block"
        evidence += f" A node has {per_node} ranks." * bool(per_node % degree)
    else:
        change = f"#SBATCH --ntasks-per-node={degree}"
    ranks = sorted(rank for group in groups for rank in group.members if rank in case.run.hosts)
    place = where.of_setting(case, "parallelize_module") if widest.basis == "torch" else None
    facts = {"regrouping": change}
    yield Symptom("tensor_across_nodes", won, evidence, facts, ranks or None, place)


def _gathered(case: Case, groups: list[ProcessGroup]) -> pd.DataFrame:
    rows = _rows(case, groups)
    return rows[rows["op"] == "all_gather"]


def _model_bytes(case: Case, group: ProcessGroup) -> float | None:
    """Return what is gathered before a step's first backward pass: the model, or a multiple."""
    rows = _gathered(case, [group])
    rows = rows[rows.index.isin(group.early)]
    return _per_step(rows, "bytes") if len(rows) and rows["bytes"].notna().all() else None


def _largest_model_bytes(case: Case, groups: list[ProcessGroup]) -> float | None:
    sizes = [_model_bytes(case, group) for group in groups]
    return None if None in sizes else max(filter(None, sizes), default=None)


def _room(case: Case, extra_bytes: float) -> str | None:
    """Say that each rank has room for more, or return None unless that is certain."""
    peaks = memory(case.run).dropna(subset="peak_share")
    used = [*peaks["peak_bytes"], *peaks["reserved_bytes"].dropna()]
    used += (size for own in case.contexts.values() for size in own.samples.gpu_memory_bytes)
    devices = (device for part in case.run.traced[0].parts for device in part.header.devices)
    sizes = [size for device in devices if type(size := device.get("totalGlobalMem")) is int]
    needs = f"That takes up to {byte_size(extra_bytes)} more memory on each rank"
    if (peak := max(filter(None, used), default=None)) and sizes:
        free = case.threshold("memory_nearly_full", "peak_share") * min(sizes) - peak
        return f"{needs}, and {byte_size(free)} are free." if extra_bytes <= free else None
    return (
        f"{needs}." if extra_bytes <= case.threshold("sharded_too_wide", "harmless_bytes") else None
    )


def _gathers(case: Case, groups: list[ProcessGroup]) -> Iterator[Symptom]:
    """Yield the ways to shorten the wait for parameters, with the sharding as it is."""
    if not len(rows := _gathered(case, groups)):
        return
    first = max(groups, key=lambda group: len(group.collectives))
    own, place = _gathered(case, [first]), where.of_setting(case, "FSDP")
    steps = max(own["step"].nunique(), 1)
    cost = _saving(case, pd.Series(0.0, rows.index)).share
    evidence = (
        f"A step gathers parameters {counted(round(len(own) / steps), 'time')}, for "
        f"{duration(_per_step(own, 'transfer_us'))}. Waiting for that costs {percent(cost)} of it."
    )
    again = [row for group in groups for row in group.in_backward if row in rows.index]
    size = _largest_model_bytes(case, groups)
    if again and size and (room := _room(case, size)):
        text = f"{evidence} Those of the backward pass go if the parameters are kept. {room}"
        saving = _saving(case, *_without(again))
        yield Symptom("exposed_gathers", saving, text, {"fewer_gathers": _KEEP}, where=place)
    if case.run.has_device_work:  # On CPUs, FSDP waits for each gather at once.
        units = len(own[own.index.isin(first.early)]) / steps
        # Nothing hides a step's first gather. Cut into layers, it would be a small one.
        firsts = [_gathered(case, [group]).drop_duplicates("step").index for group in groups]
        is_coarse = 0 < units < _FEWEST_UNITS
        hidden = rows.index if is_coarse else rows.index.difference(np.concatenate(firsts).tolist())
        best = case.replayed(overlapped(hidden.tolist()))
        assert best
        saving = between(*(part * best.share for part in case.rules["poor_overlap"].wins))
        text = evidence + f" The model is sharded as {counted(round(units), 'unit')}." * is_coarse
        facts = {"fewer_gathers": _WRAP if is_coarse else _PREFETCH}
        yield Symptom("exposed_gathers", saving, text, facts, where=place)


def _narrower(case: Case, groups: list[ProcessGroup]) -> Iterator[Symptom]:
    """Yield the ways to shard over fewer ranks that memory allows: not at all, or within nodes."""
    if not (size := _largest_model_bytes(case, groups)):
        return
    rows, degree, nodes = _rows(case, groups), len(groups[0].members), groups[0].nodes or 1
    gathers, scatters = (rows.index[rows["op"] == op] for op in ("all_gather", "reduce_scatter"))
    hosts = Counter(case.run.hosts.get(rank) for rank in groups[0].members)
    per_node = degree // nodes if len(set(hosts.values())) == 1 else 1
    # An all-reduce passes the ring twice. gloo runs a reduce-scatter as one already.
    passes = 2 if case.run.has_device_work else 1
    updating = where.share_of_nodes(case, lambda origin: origin.phase == Phase.OPTIMIZER)
    for width in {1, per_node} - {degree}:
        state = size * _STATE_PER_GATHERED_BYTE
        if not (room := _room(case, state / width - state / degree)):
            continue
        update = scaled("", lambda graph: graph.is_own_work, 1 + updating * (degree / width - 1))
        if width == 1:
            gone, dropped = _without(gathers.tolist())
            copies = where.without(case, lambda o: bool(FSDP.search(o.annotation or "")))
            saving = _saving(
                case, pd.concat([gone, pd.Series(passes, scatters)]), dropped, copies, update
            )
            instead = "Each rank could hold all of it."
        else:
            # Between nodes, only the shards of gradients are left, in a ring of nodes.
            ring = passes * (1 - 1 / nodes) / (1 - 1 / degree)
            shares = [
                _saving(case, pd.concat(factors), update).share
                for times in _times_faster_inside(case, rows)
                for factors in [
                    [pd.Series(1 / times, gathers), pd.Series(ring + 1 / times, scatters)]
                ]
            ]
            saving = _ranged(case, "sharded_too_wide", shares)
            instead = f"The {width} ranks of a node could hold it."
        on_nodes = f" on {nodes} nodes" * (nodes > 1)
        evidence = (
            f"A model that gathers {byte_size(size)} for a forward pass is sharded over {degree} "
            f"ranks{on_nodes}. {instead} {room}"
        )
        tensor = case.run.layout.degree("tensor")
        hybrid = f'{_mesh(case, width, tensor)}  # fully_shard(layer, mesh=mesh["dp", "fsdp"])'
        facts = {"narrower": _WHOLE if width == tensor == 1 else hybrid}
        yield Symptom(
            "sharded_too_wide", saving, evidence, facts, where=where.of_setting(case, "FSDP")
        )
