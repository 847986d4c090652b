"""Input that holds up the training. Whatever is wrong with it is one finding."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks.cores import has_no_spare_core
from rankscope._analysis.advice.in_use import uses
from rankscope._analysis.advice.remedies import USE_CAPTURE
from rankscope._analysis.advice.savings import Saving, between, bound
from rankscope._analysis.advice.stalls import Stall, by_step_and_rank, stall, worst_ranks
from rankscope._analysis.replay.changes import without
from rankscope._base.wording import (
    byte_size,
    capitalised,
    counted,
    duration,
    named_ranks,
    percent,
    rounded,
)
from rankscope._pipeline.store.context import Context, Feed, Loader, Reads

CAUSES = ("input_pipeline", "file_system")

_MOSTLY_IDLE = 0.3
_LEAST_READ_BYTES = 4096
_LEAST_WON = 0.5
_ALIKE = 0.97
_UNKNOWN_WORKERS = 4
"""The workers to suggest without a known loader. ALCF and NERSC both found this many best."""
_POOL = "pool = ProcessPoolExecutor({workers})"
_AHEAD = "ahead = deque(pool.submit(make_batch, i) for i in range({workers}))"
_MORE_WORKERS = (
    "DataLoader(..., num_workers={factor} * max(num_workers, 1))"
    "  # or decode and augment on the GPU, as DALI does"
)
_FEEDS = {
    "dali": (
        "DALI's pipeline",
        "pipeline_def(..., num_threads={factor} * num_threads)"
        "  # and parallel=True for an external_source",
    ),
    "webdataset": (
        "webdataset, which runs in the training's own thread",
        "webdataset.WebLoader(dataset, batch_size=None, num_workers={workers})"
        "  # with a shard or more for each",
    ),
    "datasets": (
        "Hugging Face datasets, which runs in the training's own thread",
        'DataLoader(dataset.with_format("torch"), batch_size, num_workers={workers})'
        "  # a stream needs a shard or more for each",
    ),
    "queue": (
        "batches that other threads or processes make",
        "producers *= {factor}  # the threads or processes that make the batches",
    ),
    "code": (
        "batches that the training's own thread makes",
        f"{_POOL}\n{_AHEAD}  # take one and submit one in each step",
    ),
    "workers": ("the loader's workers", _MORE_WORKERS),
    "unmarked": (
        "its next batch. No loader is marked, but meanwhile the GPU is idle, the host launches "
        "nothing, and then a batch is copied to the GPU",
        _MORE_WORKERS,
    ),
}
"""For each source of batches: what the job waits for, and the change."""


def check(case: Case) -> Answers:
    waits = _waits(case)
    if waits is None or not waits.cost_us:
        reason = "No fetch of a batch was recorded, so any input counts as time on the host."
        yield Unchecked(CAUSES, reason, None if len(case.pauses) or case.has_steps else USE_CAPTURE)
        return
    steps = case.usual_pauses
    means = steps.groupby("rank").mean(numeric_only=True)
    # A rank whose workers are a little ahead does not wait at all, so their own time decides.
    effort_us = means["workers_us"] if means["workers_us"].any() else waits.times_us.mean()
    ranks = worst_ranks(effort_us)
    context = case.contexts.get(ranks[0], Context())
    if feed := context.feed or _feed_in_the_trace(case):
        yield _slow_feed(case, waits, feed, means)
        return
    loader = context.loader
    busy_us = float(effort_us.max()) if means["workers_us"].any() else None
    facts = _facts(case, waits, loader, busy_us)
    place = _place(case, loader) or "the DataLoader's num_workers"

    taken_us = means[["queued_us", "workers_cpu_us"]].min(axis=1).max() if len(means) else 0
    if loader and taken_us > waits.cost_us / 2 and not case.run.has_device_work:
        cpu_us = means["workers_cpu_us"].max()
        evidence = (
            f"Preparing input takes {duration(cpu_us)} of CPU time a step. The training waits "
            f"{duration(means['queued_us'].max())} of a {duration(waits.step_us)} step for a core, "
            f"and {duration(waits.cost_us)} for the loader."
        )
        cores = {"cores": loader.workers + (case.context.torch_threads or 1)}
        saving = bound(waits.saving.share + taken_us / waits.step_us)
        yield Symptom("loader_lacks_cores", saving, evidence, facts | cores, ranks, place)
        return

    of_step = f"{duration(waits.cost_us)} of a {duration(waits.step_us)} step"
    if loader and loader.workers and not loader.persistent:
        restarts, restart_us = _restarts(steps)
        if restart_us > waits.cost_us / 2:
            evidence = (
                f"The workers restarted in {restarts} of {counted(len(waits.times_us), 'step')}. "
                f"That takes {duration(restart_us)} of a {duration(waits.step_us)} step."
            )
            saving = waits.saving * (restart_us / waits.cost_us)
            yield Symptom("loader_restarts", saving.as_bound(), evidence, facts, where=place)
            return
    if _workers_keep_up(case, waits, loader, busy_us):
        evidence = f"Fetching takes {of_step}, although the workers have batches ready."
        yield Symptom("slow_handover", waits.saving.as_bound(), evidence, facts, where=place)
        return
    if reading := _blocked_in_reads(context.reads):
        evidence = f"The job waits {of_step} for the loader. {reading}"
        concerned = ranks if len(ranks) < len(waits.times_us.columns) * 0.8 else None
        yield Symptom("slow_reads", waits.saving, evidence, facts, concerned, place)
        return
    having = "" if loader is None else f", which has {counted(loader.workers, 'worker')}"
    if busy_us:
        having += f" and takes {duration(busy_us)} for a step's input"
    others = waits.times_us.columns.difference(ranks).tolist()
    if len(others) > len(ranks) / 4:
        usual_us = waits.times_us[others].mean().median()
        evidence = (
            f"{capitalised(named_ranks(ranks))} {'waits' if len(ranks) == 1 else 'wait'} {of_step} "
            f"for the loader{having}. Other ranks wait {duration(usual_us)} for theirs."
        )
        yield Symptom("slow_input_on_some", waits.saving, evidence, facts, ranks, place)
    else:
        saving, caveat = _with_these_cores(case, waits.saving, means)
        mean_us = float(waits.times_us.to_numpy().mean())
        if mean_us < _ALIKE * waits.cost_us:
            having += f". That is the longest wait among the ranks; the mean is {duration(mean_us)}"
        evidence = f"The job waits {of_step} for the loader{having}.{caveat}"
        yield Symptom("slow_input", saving, evidence, facts, where=place)


def _blocked_in_reads(reads: Reads) -> str | None:
    """Describe the reads, if the loader reads and is mostly blocked rather than computing."""
    has_read = reads.opens >= reads.fetches or reads.bytes >= _LEAST_READ_BYTES * reads.fetches
    if not (reads.fetches > 1 and has_read and reads.blocked_ns > reads.fetch_ns / 2):
        return None
    size, opens, files = (
        count / reads.fetches for count in (reads.bytes, reads.opens, reads.files)
    )
    times, names = (
        f"{rounded(count)} {word}{'s' * (rounded(count) != '1')}"
        for count, word in ((opens, "open"), (files, "file"))
    )
    opened = f", with {times} of {names}" if opens else ""
    return (
        f"It is blocked for {percent(reads.blocked_ns / reads.fetch_ns)} of a fetch, rather than "
        f"computing. For each batch it reads {byte_size(size)}{opened}."
    )


def _waits(case: Case) -> Stall | None:
    waits, parts = stall(case, "input", "input_us", "loader_start_us"), _from_steps(case)
    if waits and parts and parts.cost_us and case.run.has_device_work and not len(case.pauses):
        # Replay takes only some of the steps, and a loader's waits come in bursts.
        return replace(parts, saving=min(waits.saving, parts.saving, key=lambda one: one.share))
    return waits or parts


def _feed_in_the_trace(case: Case) -> Feed | None:
    """Tell the source of batches in someone's own recording, unless it is a plain DataLoader."""
    if case.run.is_captured:
        return None
    if uses(case.run, "dali"):
        return Feed("dali", "DALI's pipeline")
    if uses(case.run, "unmarked_input"):
        return Feed("unmarked", "the loop's fetch of a batch")
    is_starved = not case.replay or case.replay.starved_ranks
    if uses(case.run, "marked_input") and not uses(case.run, "no_workers") and is_starved:
        return Feed("workers", "the loader's num_workers")
    return None


def _place(case: Case, loader: Loader | None) -> str | None:
    """Name the loop, and the user's code that takes most of the fetching in the same thread."""
    if loader is None:
        return None
    maker = None
    if not loader.workers and case.replay and case.replay.graph.where("activity", "input").any():
        maker = where.of_nodes(case, case.replay.graph.where("activity", "input")).place
    is_another = maker and not (loader.place or "").startswith(f"{maker.function} (")
    return _inside(loader.place, str(maker) if is_another else None)


def _inside(loop: str | None, maker: str | None) -> str | None:
    return ", mostly in ".join(filter(None, (loop, maker))) or None


def _slow_feed(case: Case, waits: Stall, feed: Feed, means: pd.DataFrame) -> Symptom:
    awaited, change = _FEEDS.get(feed.source, _FEEDS["code"])
    rest_us, most = max(waits.step_us - waits.cost_us, 1), _most_workers(case)
    change = change.format(
        workers=min(math.ceil(waits.cost_us / rest_us) + 1, most),
        factor=min(math.ceil(waits.step_us / rest_us), most),
    )
    ranks = waits.ranks if len(waits.ranks) < waits.times_us.shape[1] else None
    saving, caveat = _with_these_cores(case, waits.saving, means)
    evidence = (
        f"The job waits {duration(waits.cost_us)} of a {duration(waits.step_us)} step for "
        f"{awaited}.{f' That is on {named_ranks(ranks)}.' if ranks else ''}{caveat}"
    )
    place = _inside(feed.place, feed.maker)
    return Symptom("slow_feed", saving, evidence, {"faster_feed": change}, ranks, place)


def _with_these_cores(case: Case, saving: Saving, means: pd.DataFrame) -> tuple[Saving, str]:
    """Return the saving of more workers, and a sentence if they would find no core."""
    if case.run.has_device_work and case.has_steps:
        # A loader that keeps ahead can also copy its batches while the GPU computes.
        parts = case.run.steps.parts.sum()
        copy_share, compute_share = parts[["copy_us", "compute_us"]] / parts["step_us"]
        most = saving.share + copy_share
        if case.replay and not case.run.is_captured:
            most = case.replayed_as_it_is(without("input"), without("copy")).share
        most = max(min(most, 1 - compute_share), saving.share)
        return between(_LEAST_WON * saving.share, saving.share, most), ""
    if case.run.has_device_work or not (has_no_spare_core(case) and _is_on_its_core(means)):
        return saving, ""
    return between(0, saving.share, saving.share), (
        " The ranks keep their cores busy, and the machine has no core to spare for workers, "
        "so expect the gain only with more cores."
    )


def _most_workers(case: Case) -> int:
    return int(case.threshold("slow_input", "most_workers"))


def _is_on_its_core(means: pd.DataFrame) -> bool:
    """Tell whether the ranks keep their cores busy. Workers that wait for storage need none."""
    wanted_us = means["cpu_us"] + means["queued_us"] + means["workers_cpu_us"]
    return bool((wanted_us / means["step_us"]).mean() > 1 - _MOSTLY_IDLE)


def _workers_keep_up(
    case: Case, waits: Stall, loader: Loader | None, busy_us: float | None
) -> bool:
    if loader and busy_us:
        return busy_us < _MOSTLY_IDLE * loader.workers * waits.step_us
    replay = case.replay
    return bool(replay and replay.graph.nodes["paced"].any() and not replay.starved_ranks)


def _from_steps(case: Case) -> Stall | None:
    table = case.run.steps.parts
    if not (step_us := table["step_us"].mean()) > 0:
        return None
    times_us = by_step_and_rank(table, "input_us")
    return Stall(times_us, step_us, bound(times_us.max(axis=1).mean() / step_us))


def _facts(
    case: Case, waits: Stall, loader: Loader | None, busy_us: float | None
) -> dict[str, Any]:
    """Suggest enough workers to make a step's input in the rest of the step, and one to spare."""
    if loader is None:
        return {"workers": _UNKNOWN_WORKERS, "current_workers": None, "iterable": False}
    fetch_us = busy_us or (waits.step_us * loader.workers if loader.workers else waits.cost_us)
    needed = math.ceil(fetch_us / max(waits.step_us - waits.cost_us, 1)) + 1
    return {
        "workers": max(min(needed, _most_workers(case)), loader.workers + 1),
        "current_workers": loader.workers,
        "iterable": loader.iterable,
    }


def _restarts(steps: pd.DataFrame) -> tuple[int, float]:
    """Count the steps in which an epoch began, and return what that adds to the mean step."""
    starting = by_step_and_rank(steps, "loader_start_us").max(axis=1)
    fetching = by_step_and_rank(steps, "input_us").max(axis=1)
    began = starting > 0
    # Without any other step to compare with, the wait for a batch cannot be put down to the start.
    later_us = fetching[~began].mean() if not began.all() else fetching.mean()
    lost_us = (starting + (fetching - later_us).clip(lower=0))[began].sum()
    return int(began.sum()), float(lost_us / len(began))
