"""Wording that the pages for staff share."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import pandas as pd

from rankscope._analysis.centre.jobs import DAY_S, Period, claims_too_much_cpu
from rankscope._analysis.centre.recommendations import Recommendation
from rankscope._analysis.centre.usage import UNLISTED_GPUS
from rankscope._analysis.report.page import Column
from rankscope._base.wording import counted, listed, percent, printable, rounded, shortened, spaced
from rankscope._pipeline.store.accounting import FULL_COMMAND

UNITS = {
    "node_hours": "node-hours",
    "cpu_hours": "CPU-hours",
    "gpu_hours": "GPU-hours",
    "rank_hours": "rank-hours",
    "charge": "units of charge",
}
HOURS_COLUMNS: dict[str, Column] = {
    "node_hours": ("Node-hours", rounded),
    "cpu_hours": ("CPU-hours", rounded),
    "gpu_hours": ("GPU-hours", rounded),
    "charge": ("Charge", rounded),
}
CAUSES = {
    "hang": "Hangs",
    "input_pipeline": "Waiting for input",
    "straggler": "Waiting for a slow rank",
    "uneven_work": "Sequences of unequal length",
    "pipeline_imbalance": "A pipeline with one long stage",
    "pipeline_bubble": "A pipeline with too few micro-batches",
    "communication": "Communication that is not hidden",
    "redundant_allreduce": "Needless all-reduces",
    "slow_link": "A slow link",
    "garbage_collection": "Garbage collection",
    "checkpoint_io": "Writing checkpoints",
    "evaluation": "Evaluation",
    "slowdown": "Jobs that slow down",
    "startup": "Start-up",
    "recompilation": "Compiling again and again",
    "duplicate_data": "Ranks with the same samples",
    "file_system": "Waiting for the file system",
    "network_fallback": "Not using the fast network",
    "unused_gpus": "Unused GPUs",
    "throttling": "GPUs held back by heat or power",
    "host_overhead": "Overhead on the host",
    "extra_work": "Extra work",
    "host_sync": "Synchronising with the GPU",
    "memory_copy": "Copying memory",
    "memory_pressure": "Lack of memory",
    "cpu_placement": "Threads and cores",
    "precision": "Needless precision",
    "fusion": "Unfused operators",
    "kernel_shape": "Shapes that suit the GPU badly",
    "delegate_fallback": "Operators that a delegate refuses",
    "poor_scaling": "Too many ranks for the work",
}
LOST_ROWS = "Some rows of the accounting could not be read, so these figures may be too low."
_MOST_IDS = 10
_WITHOUT_GPUS = ("rank_hours", "cpu_hours")
_VERDICTS = {
    "confirmed": "faster",
    "no_effect": "without effect",
    "worse": "slower",
    "inconclusive": "inconclusive",
    "failed": "failed to run",
}
# Those of `verify` whose names do not speak for themselves.
_TRIALS = {
    r"workers_(\d+)": r"num_workers=\1",
    "prefetch": "a larger prefetch_factor",
    r"bucket_([\d.]+)mb": r"bucket_cap_mb=\1",
    "all_parameters_used": "find_unused_parameters=False",
    r"fusion_(\d+)mb": r"Horovod's fusion threshold at \1 MiB",
    r"cycle_(\d+)ms": r"Horovod's cycle time at \1 ms",
    "compress": "gradients sent in half precision",
    r"threads_(\d+)": r"set_num_threads(\1)",
    "bind": "each rank bound to its own cores",
    "gc": "gc.freeze() and a higher threshold",
    "compile": "torch.compile",
    "no_sync": "no_sync()",
    "other": "the variables of a site's own rule",
    "combined": "several changes together",
}


def trial_name(trial: str) -> str:
    for pattern, wording in _TRIALS.items():
        if found := re.fullmatch(pattern, trial):
            return found.expand(wording)
    return spaced(trial)


def cause_name(cause: str) -> str:
    return CAUSES.get(cause, cause)


def name(text: str) -> str:
    return shortened(printable(text), 80)


def count(number: int) -> str:
    return f"{number:,}"


def hours(amount: float, unit: str) -> str:
    return f"{rounded(amount)} {UNITS[unit]}"


def waiting(amount_h: float) -> str:
    for unit, size_h in (("days", 48), ("h", 1), ("min", 1 / 60)):
        if amount_h >= size_h:
            return f"{rounded(amount_h / (24 if unit == 'days' else size_h))} {unit}"
    return f"{amount_h * 3600:.0f} s"


def day(moment: float, with_time: bool = False) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M" if with_time else "%Y-%m-%d")


def period(span: Period | None) -> str:
    if span is None:
        return "All jobs of the accounting, which gives no dates"
    zone = datetime.fromtimestamp(span.until).astimezone().tzname()
    return f"From {day(span.since, True)} to {day(span.until, True)} {zone}"


def days(span: Period) -> str:
    """Name the first and the last day of a time."""
    first, last = day(span.since), day(max(span.since, span.until - 1))
    return f"on {first}" if first == last else f"from {first} to {last}"


def uncovered(gaps: Sequence[Period]) -> str:
    whole_days = (Period(gap.since + DAY_S - 1, gap.until - DAY_S + 1) for gap in gaps)
    pairs = zip(whole_days, gaps, strict=True)
    when = listed([days(inner if inner.length_s > 0 else gap) for inner, gap in pairs])
    return f"No dump covers the time {when}, so its use is unknown and is left out."


def between(least: float, most: float, text: Callable[[Any], str]) -> str:
    return text(least) if text(least) == text(most) else f"{text(least)} to {text(most)}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def recoverable(found: Recommendation, unit: str) -> str:
    if not found.has_hours or math.isnan(found.hours[unit]):
        return "not known"
    if not found.at_stake(unit):  # Its jobs have no GPUs.
        unit = next((name for name in _WITHOUT_GPUS if found.hours.get(name, 0) > 0), unit)
    text = f"{hours(found.hours[unit], unit)} in profiled jobs"
    more = found.estimated_hours[unit]
    return f"{text}, and an estimated {rounded(more)} in others" if more > 0 else text


def costliest(found: Recommendation, unit: str) -> str:
    cause = cause_name(found.cause)
    doubt = ", though trials speak against it" * (found.status == "did_not_help")
    largest = f"Their largest finding is {cause[:1].lower()}{cause[1:]}"
    return f"{largest}: {recoverable(found, unit)}{doubt}."


def predicted(found: Recommendation) -> str:
    if not found.shares:
        return "not known"
    text = f"{between(min(found.shares), max(found.shares), percent)} of a step"
    return f"{text}, at most" if found.is_bound else text


def record(row: Mapping[str, Any]) -> str:
    """Say in a few words how the trials in a row of the table of rules or of causes went."""
    if not row["trials"]:
        return "Not tried"
    if row["status"] == "predicted":
        return f"Undecided in {counted(row['trials'], 'trial')}"
    helped = f"Helped in {row['confirmed'] or 'none'} of {counted(row['trials'], 'trial')}"
    return helped + f", slower in {row['worse']}" * bool(row["worse"])


def measured(row: Mapping[str, Any]) -> str:
    """Sum up the trials in a row of the table of rules or of trials."""
    if not row["trials"]:
        return "none yet, so the saving is only predicted"
    verdicts = ", ".join(f"{row[key]} {text}" for key, text in _VERDICTS.items() if row[key])
    text = f"{counted(row['trials'], 'trial')}: {verdicts}"
    if row["speedup"] is None:
        return text
    spread = between(row["least_speedup"], row["most_speedup"], times)
    if spread == times(row["speedup"]):
        return f"{spread} the speed in {text}"
    return f"{times(row['speedup'])} the speed at the median, from {spread}, in {text}"


def impossible_jobs(jobs: pd.DataFrame) -> Iterator[str]:
    """Name the jobs whose CPU time was not believed."""
    if ids := jobs.loc[claims_too_much_cpu(jobs), "job_id"].tolist():
        named = listed(
            [*ids[:_MOST_IDS], *[f"{len(ids) - _MOST_IDS:,} more"] * (len(ids) > _MOST_IDS)]
        )
        yield (
            f"CPU use leaves out {'job' if len(ids) == 1 else 'jobs'} {named}, for which Slurm "
            "gives more CPU time than the cores can have had."
        )


def gap_notes(gaps: list[str]) -> Iterator[str]:
    if UNLISTED_GPUS in gaps:
        yield (
            "GPU hours are unknown where a job lists no GPUs and may have had some. Slurm lists "
            "them only if AccountingStorageTRES has gres/gpu, and not for shares of a GPU."
        )
    if gaps := [gap for gap in gaps if gap != UNLISTED_GPUS]:
        yield (
            f"This report is partial. The accounting does not give {'; '.join(gaps)}. "
            f"For a full one, make the dump with: {FULL_COMMAND}"
        )
