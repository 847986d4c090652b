"""A GPU that its host leaves idle: by launching too slowly, by blocking calls, or by other work."""

import re
from dataclasses import dataclass

import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks.host import (
    EXTRA_RULES,
    costliest_place,
    per_step_us,
    recurring_stretches,
    where_stretches,
    whereabouts,
)
from rankscope._analysis.advice.in_use import uses
from rankscope._analysis.advice.kernel_time import computing, faster, too_little_work
from rankscope._analysis.advice.remedies import MARK_STEPS, SHOW_LAUNCHES, USE_STACKS, USE_TORCH
from rankscope._analysis.advice.savings import Saving, between, bound
from rankscope._analysis.model.issuers import is_ddps_own
from rankscope._analysis.replay.changes import scaled
from rankscope._analysis.replay.pipelines.replay import sound_pipelines
from rankscope._analysis.replay.run_replay import Replay
from rankscope._analysis.tables.families import families
from rankscope._analysis.tables.idle import (
    MOST_UNEXPLAINED,
    UNEXPLAINED,
    idle,
    idle_shares,
    lacks_launches,
    launchers,
)
from rankscope._analysis.trace.origins import Origin
from rankscope._base.wording import counted, duration, percent, shortened
from rankscope._pipeline.store.schema import Array

CAUSES = ("host_overhead", "host_sync", "memory_copy")

_OF_THE_HOST = ["launch_bound", "host_work", "host_sync", "pageable_copy", "allocation"]
_STEADY = 0.5
_PAGEABLE = re.compile("HtoD.*Pageable")
_INSTANT_HOST = scaled("", lambda graph: graph.where("activity", "host"), 0)
_KEEP_ON_THE_GPU = "total += loss.detach()  # not .item(), .cpu() or `if tensor:` in every step"
_COPY_AHEAD = "batch.to(device, non_blocking=True)  # from pinned memory"
_COMPILE = 'model = torch.compile(model, mode="reduce-overhead")'
_ADD_GRAPHS = 'mode="reduce-overhead"  # as an argument, where the model is compiled already'
_VLLM_GRAPHS = "enforce_eager=False  # in vLLM, with cudagraph_capture_sizes up to this batch"
_PIN = "DataLoader(..., pin_memory=True); batch.to(device, non_blocking=True)"
_MAKE_ONCE = "constant = torch.tensor(..., device=device)  # once, before the loop"
_SMALLER_THAN_A_BATCH_US = 5
_REMEDIES = {
    r"DeviceSynchronize[^ ]*$": "# torch.cuda.synchronize()",
    r"aten::(nonzero|index|masked_select|where|_?unique)": (
        "torch.where(mask, x, 0)  # not x[mask], nonzero() or unique(), whose size must be read"
    ),
    # A copy to the host blocks in the copying call itself, and one to the GPU in the wait after it.
    r"StreamSynchronize\w* in aten::(to|copy_)$": _COPY_AHEAD,
    r"StreamSynchronize[^ ]*$": f"{_COPY_AHEAD}\n{_KEEP_ON_THE_GPU}",
}


@dataclass(frozen=True)
class _Call:
    """The blocking calls from one place."""

    name: str
    where: str
    count: int

    def __str__(self) -> str:
        return f"The costliest is {self.name}, called {counted(self.count, 'time')}."

    @property
    def remedy(self) -> str:
        fitting = (line for pattern, line in _REMEDIES.items() if re.search(pattern, self.name))
        return next(fitting, _KEEP_ON_THE_GPU)


def check(case: Case) -> Answers:
    if not case.on_gpu:
        yield Unchecked(["host_sync"], "The run uses no GPU.")
        return
    if obstacle := too_little_work(case):
        yield Unchecked(CAUSES, obstacle, USE_TORCH)
        return
    rows, shares = idle(case.run), idle_shares(case.run)
    if lacks_launches(rows) and shares.sum() > MOST_UNEXPLAINED:
        yield Unchecked(
            CAUSES, "The trace does not show what launched the GPU's work.", SHOW_LAUNCHES
        )
        return
    if (unexplained := shares.filter(UNEXPLAINED).sum()) > MOST_UNEXPLAINED:
        reason = f"For {percent(unexplained)} of the trace, records of the GPU's work are missing."
        yield Unchecked(CAUSES, reason, "Profile fewer steps, and keep the trace whole.")
        return
    shares = shares.reindex(_OF_THE_HOST, fill_value=0)
    if not case.has_steps:
        reason = "Without steps, long pauses of the GPU cannot be told from start-up."
        yield Unchecked(CAUSES[:1], reason, MARK_STEPS)
    each = _per_idle_time(case, float(shares.sum()))

    def idles(cause: str) -> str:
        return f"The GPU is idle for {percent(shares[cause])} of the trace"

    yield _launch_bound(case, each * shares["launch_bound"], idles("launch_bound"))
    if (replay := case.replay) and (long := _unreported_stretches(case, replay)).any():
        saving = case.replayed(scaled("", lambda _: long, 0))
        saved = saving.share if saving else 0
        if pipelines := sound_pipelines(case.run):  # A stage that is done early may idle for free.
            saved = min(saved, pipelines.host_share())
        # Pauses that outlast the GPU's work also have what a blocking call before them lost.
        if min(saved, shares["host_work"]) >= case.rules["python_in_loop"].least_saving:
            moved = min(max(saved - shares["host_work"], 0), shares["host_sync"])
            shares[["host_work", "host_sync"]] += [moved, -moved]
        place, _ = costliest_place(replay, long)
        evidence = (
            f"{idles('host_work')} in pauses of over a millisecond. The host spends "
            f"{duration(per_step_us(replay, long))} a step in such long stretches, "
            f"{whereabouts(replay, long)}."
        )
        pauses = rows[rows["cause"] == "host_work"]
        for doing, idle_us in launchers(pauses).head(1).itertuples(index=False):
            share = percent(idle_us / pauses["idle_us"].sum())
            evidence += f" For {share} of the pauses, the launching thread is {doing}."
        yield Symptom(
            "slow_host_operator" if re.match(r"inside \w+::", place) else "python_in_loop",
            bound(min(saved, shares["host_work"])),
            evidence,
            {"operator": place.removeprefix("inside ")},
            where=where_stretches(case, long),
            reaches=where.of_nodes(case, long).share(_is_needed) <= 0.5,
        )
    elif case.has_steps and shares["host_work"] > MOST_UNEXPLAINED and not case.found:
        reason = f"{idles('host_work')} in long pauses that do not recur at any one place."
        yield Unchecked(CAUSES[:1], reason, USE_STACKS)

    if call := _worst_call(rows, "host_sync"):
        evidence = f"{idles('host_sync')} after calls in which the host waits for it. {call}"
        facts = {"unblocked": call.remedy}
        yield Symptom("host_sync", each * shares["host_sync"], evidence, facts, where=call.where)
    # Without steps, allocations and copies may be those of start-up, unless the GPU mostly works.
    if not case.has_steps and case.compute_share < _STEADY:
        return
    if call := _worst_call(rows, "allocation"):
        evidence = f"{idles('allocation')} around allocations. {call}"
        yield Symptom("allocator_stalls", each * shares["allocation"], evidence, where=call.where)
    yield from _pageable(case, _worst_call(rows, "pageable_copy"), each * shares["pageable_copy"])


def _unreported_stretches(case: Case, replay: Replay) -> Array:
    long = recurring_stretches(case, replay)
    if case.has_found("buffer_broadcast"):
        long &= where.share_of_nodes(case, is_ddps_own) < 0.5
    if case.has_found(*EXTRA_RULES):
        long &= where.share_of_nodes(case, lambda origin: origin.is_extra) < 0.5
    return long


def _is_needed(origin: Origin) -> bool:
    """Tell whether the update itself needs some work, which then cannot be done less often."""
    return origin.operator is not None and not origin.is_extra


def _launch_bound(case: Case, saving: Saving, idles: str) -> Symptom:
    kernels = computing(case)
    evidence = f"{idles} because the next launch has not come."
    if calls := kernels["calls"].sum():
        evidence += f" The mean kernel takes {duration(kernels['total_us'].sum() / calls)}."
    if not case.run.steps.with_and_without_profiler_us:
        evidence += " Profiling slows the host, so without it the GPU idles less."
        least, likely, _ = case.rules["launch_bound"].wins
        own = saving.share * _left_without_profiler(case)
        saving = between(least * own, likely * (own + saving.share) / 2, saving.share)
    if has_graphs := uses(case.run, "graphs"):
        evidence += " The job already replays graphs, and these launches lie outside them."
    replay = case.replay
    blame = replay and where.of_nodes(case, replay.graph.where("activity", "host"))
    place = (blame and blame.where) or "launches one by one, with no CUDA graph"
    facts = {"fewer_launches": _ADD_GRAPHS if uses(case.run, "compile") else _COMPILE}
    if uses(case.run, "vllm"):  # It compiles and captures by itself.
        facts["fewer_launches"] = _VLLM_GRAPHS
    return Symptom("launch_bound", saving, evidence, facts, where=place, reaches=not has_graphs)


def _left_without_profiler(case: Case) -> float:
    """Return the least part of the host's cost that is left once no profiler slows the host."""
    if not (replay := case.replay):
        return 0.0
    quick = replay.without_profiler()
    profiled = 1 - replay.step_us(_INSTANT_HOST) / replay.step_us()
    unprofiled = 1 - replay.step_us(quick, _INSTANT_HOST) / replay.step_us(quick)
    return min(unprofiled / profiled, 1) if profiled > 0 else 1.0


def _per_idle_time(case: Case, idle_share: float) -> Saving:
    """Return the saving for each unit of the time that the host leaves its GPU idle."""
    # It is less than one if the profiler caused some of the idling, or if another limit is near.
    if not (saving := case.replayed(_INSTANT_HOST)) or not idle_share:
        return bound(1)
    return bound(saving.share / idle_share)


def _pageable(case: Case, call: _Call | None, idle: Saving) -> Answers:
    copies = families(case.run)
    copies = copies[[bool(_PAGEABLE.search(name)) for name in copies["name"]]]
    if not len(copies):
        return
    saving = bound(idle.share + faster(case, dict.fromkeys(copies["name"], 0.0)).share)
    evidence = (
        f"The trace has {counted(int(copies['calls'].sum()), 'such copy', 'such copies')}, which "
        f"take {duration(copies['total_us'].sum())}. {call or ''}"
    )
    place = call.where if call else where.of_kernels(case, copies["name"]).where
    is_tiny = copies["total_us"].sum() < _SMALLER_THAN_A_BATCH_US * copies["calls"].sum()
    facts = {"pinned": _MAKE_ONCE if is_tiny else _PIN}
    place = place or "pin_memory=False"
    yield Symptom("pageable_copies", saving, evidence.strip(), facts, where=place)


def _worst_call(rows: pd.DataFrame, cause: str) -> _Call | None:
    if not len(rows := rows[rows["cause"] == cause]):
        return None
    site = ["call", "operator", "module", "place"]
    sites = rows.groupby(site, dropna=False)[["idle_us", "calls"]].sum().reset_index()
    worst = sites.nlargest(1, "idle_us").iloc[0]
    call, operator, module, place = (
        "" if pd.isna(name) else shortened(str(name), 100) for name in worst[site]
    )
    named = ", ".join(filter(None, (place, module and f"module {module}"))) or operator or call
    return _Call(" in ".join(filter(None, (call, operator))), named, int(str(worst["calls"])))
