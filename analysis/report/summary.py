"""The report's opening, in plain words. Every sentence rests on a table below it."""

from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.forecast.choice import Goal
from rankscope._analysis.report.recommendation import recommendation, size_of
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import (
    fusion,
    hotspots,
    idle,
    inference,
    losses,
    memory,
    replay,
    roofline,
    stragglers,
    trials,
)
from rankscope._base.wording import (
    capitalised,
    counted,
    duration,
    percent,
    printable,
    rounded,
    shortened,
)

_PART_PHRASES = {
    "compute_us": "computing",
    "wait_us": "waiting for other ranks",
    "transfer_us": "moving data between ranks",
    "copy_us": "copying memory",
    "input_us": "fetching input",
    "host_us": "on the host (Python, launches, anything else)",
}
_DEVICE_PHRASES = {
    "compute_us": "computes",
    "exposed_comm_us": "only communicates",
    "exposed_memory_us": "only copies memory",
    "idle_us": "is idle",
}
_WORTH_SAYING = 0.02
_NOISY = 1.25
_TOO_GOOD = 1.15
_HIGH_OVERHEAD = 0.1
_MOST_CONFIGS = 6


def summarise(results: Results) -> list[str]:
    sentences = [*_failures(results), *_scaling(results), *inference.sentences(results)]
    if run := results.main_run:
        topics = (
            *(_time, replay.sentences, stragglers.sentences, idle.sentences, _top_kernel),
            *(roofline.sentences, fusion.sentences, memory.sentences, _top_horovod_phase),
        )
        about_run = [text for topic in topics for text in topic(results, run)]
        if len(results.tables["runs"]) > 1:
            about_run = [
                f"in the run of {results.label(run)}, {text}" for text in about_run[:1]
            ] + about_run[1:]
        sentences += [capitalised(text) for text in about_run]
    sentences += [*hotspots.opening(results), *trials.sentences(results), *_doubts(results)]
    return list(map(printable, sentences)) or ["Nothing was measured. The runs below say why."]


def _failures(results: Results) -> Iterator[str]:
    runs = results.tables["runs"]
    short = runs[runs["state"] != "completed"]
    if len(short):
        states = short["cause"].fillna(short["state"])
        named = [f"{run} ({state})" for run, state in zip(short["run"], states, strict=True)]
        listed = ", ".join(named[:5]) + (" and more" if len(named) > 5 else "")
        yield f"{len(short)} of {counted(len(runs), 'run')} did not complete: {listed}."


def _scaling(results: Results) -> Iterator[str]:
    table = results.tables["scaling"]
    # An inference sweep at one size has a sentence of its own.
    is_sweep = table["run"].isin(results.tables["inference"]["run"]) & (len(table) > 1)
    configs = table[~is_sweep | table["config"].duplicated(keep=False)].groupby(
        "config", sort=False
    )
    for config, sizes in list(configs)[:_MOST_CONFIGS]:
        prefix = f"{config}: " if len(configs) > 1 else ""
        first, last = sizes.iloc[0], sizes.iloc[-1]
        if len(sizes) == 1:
            rate = last["samples_per_s"]
            speed = "" if pd.isna(rate) else f", which is {rounded(rate)} samples/s"
            yield (
                f"{prefix}A step takes {duration(last['step_us'])} on {size_of(last)}{speed}. "
                "Scaling needs a second size."
            )
            continue
        change = (
            f"{prefix}From {size_of(first)} to {size_of(last)}, a step goes from "
            f"{duration(first['step_us'])} to {duration(last['step_us'])}"
        )
        if pd.isna(last["efficiency"]):
            yield (
                f"{change}. The samples per step could not be measured, so there is no speed-up: "
                "declare the batch size, or weak or strong scaling, in the campaign."
            )
            continue
        mode = f"{last['mode']}-scaling " if last["mode"] in ("weak", "strong") else ""
        yield (
            f"{change}: {last['speedup']:.2f} times the throughput, "
            f"a {mode}efficiency of {percent(last['efficiency'])}."
        ).replace(" a efficiency", " an efficiency")
        lost, ahead = (results.tables[name] for name in ("losses", "forecast"))
        yield from losses.sentence(lost[lost["config"] == config])
        if advice := recommendation(ahead[ahead["config"] == config], Goal()):
            yield advice


def _time(results: Results, run: str) -> Iterator[str]:
    mean, devices = results.mean_step(run), results.of_run("device_time", run)
    if mean["step_us"] > 0:
        phrases = dict(_PART_PHRASES)
        if results.of_run("collectives", run)["wait_us"].isna().any():
            phrases["transfer_us"] = "in collectives (where waiting cannot be told from transfer)"
        shares = (mean[list(phrases)] / mean["step_us"]).sort_values(ascending=False)
        parts = [f"{percent(v)} {phrases[str(k)]}" for k, v in shares.items() if v >= _WORTH_SAYING]
        yield f"a profiled step takes {duration(mean['step_us'])}, spent {_listed(parts)}."
    elif (span := devices["span_us"].sum()) > 0:
        shares = (devices[list(_DEVICE_PHRASES)].sum() / span).sort_values(ascending=False)
        parts = [
            f"{_DEVICE_PHRASES[str(column)]} for {percent(share)}"
            for column, share in shares.items()
            if share >= _WORTH_SAYING
        ]
        yield f"while in use, the GPU {_listed(parts)} of the time."


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _top_kernel(results: Results, run: str) -> Iterator[str]:
    kernels = results.of_run("kernels", run)
    compute = kernels[kernels["kind"] == "compute"]
    if compute["total_us"].sum() > 0:
        top, noun = (
            compute.iloc[0],
            "kernel" if len(results.of_run("device_time", run)) else "operator",
        )
        name = shortened(top["name"], 60)
        share = percent(top["total_us"] / compute["total_us"].sum())
        yield f"the costliest {noun} is {name}, with {share} of compute time."


def _top_horovod_phase(results: Results, run: str) -> Iterator[str]:
    phases = results.of_run("horovod", run).nlargest(1, "total_us")
    for phase, total_us in zip(phases["phase"], phases["total_us"], strict=True):
        yield f"the longest phase in Horovod's timeline is {phase}, with {duration(total_us)}."


def _doubts(results: Results) -> Iterator[str]:
    runs, notes = results.tables["runs"], results.tables["notes"]
    if (overhead := runs["overhead_share"].max()) >= _HIGH_OVERHEAD:
        yield (
            f"Profiled steps took up to {percent(overhead / (1 - overhead))} longer than "
            "unprofiled ones, which inflates their parts. Scaling figures use only the latter."
        )
    scaling = results.tables["scaling"]
    if (scaling["efficiency"] > _TOO_GOOD).any():
        yield (
            "An efficiency well above 100% usually means that samples were miscounted, as when "
            "the first dimension of the input is not the batch: declare the batch size."
        )
    if len(scaling):
        yield (
            f"Step times rest on as few as {counted(int(scaling['steps'].min()), 'step')}. "
            "Rarer pauses, such as checkpoints or validation, are not in them."
        )
    if len(noisy := runs[runs["step_us"] > _NOISY * runs["profiled_step_us"]]):
        yield (
            f"In {', '.join(noisy['run'].head(3))}, steps were much slower without the profiler "
            "than with it, so step time varies a lot: repeat the run before relying on it."
        )
    if (scaling["basis"] == "warmup").any():
        yield "A script ended early, so its step time is from warm-up steps and may be high."
    elif unsteady := int(runs["steady"].eq(False).sum()):
        yield f"Step time did not settle in {counted(unsteady, 'run')}: mind the intervals."
    done = runs[(runs["state"] == "completed") & runs["reason"].notna()]
    for run, reason in list(zip(done["run"], done["reason"], strict=True))[:3]:
        yield f"{run}: {reason}"
    if warnings := int((notes["level"] == "warning").sum()):
        yield f"The data has gaps or repairs: see {counted(warnings, 'warning')} under Measurement."
