"""Wording that the pages for staff share."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from rankscope._analysis.advice.rulebook import Rulebook, filled
from rankscope._analysis.centre.jobs import Period
from rankscope._analysis.centre.recommendations import Recommendation
from rankscope._analysis.centre.usage import UNLISTED_GPUS
from rankscope._analysis.report.page import Column
from rankscope._base.wording import counted, percent, printable, rounded, shortened, spaced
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
    "poor_scaling": "Too many ranks for the work",
}
LOST_ROWS = "Some rows of the accounting could not be read, so these figures may be too low."
_VERDICTS = {
    "confirmed": "confirmed",
    "no_effect": "without effect",
    "worse": "worse",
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
# For the rules whose wording is filled in from one run's own facts.
_IN_GENERAL = {
    "compression": "model.register_comm_hook(None, default_hooks.bf16_compress_hook)  # DDP\n"
    "hvd.DistributedOptimizer(..., compression=hvd.Compression.fp16)  # Horovod",
    "fewer_messages": "DistributedDataParallel(model, bucket_cap_mb=<megabytes>)\n"
    "export HOROVOD_FUSION_THRESHOLD=<bytes>",
    "faster_feed": "DataLoader(..., num_workers=8)  # or more threads for DALI or your own queue",
    "fewer_launches": 'model = torch.compile(model, mode="reduce-overhead")',
    "unblocked": "total += loss.detach()  # not .item(), .cpu() or `if tensor:` in every step",
    "pinned": "DataLoader(..., pin_memory=True); batch.to(device, non_blocking=True)",
    "switch_off": "torch.autograd.set_detect_anomaly(False)  # or Trainer(detect_anomaly=False)",
    "culprits": "A rank",
    "move": "Move layers from that stage to the others.",
    "less_bubble": "Cut the batch into more micro-batches, or use an interleaved schedule.",
    "new_split": "# give the longest stage fewer layers, and the others more",
    "fuller_pipeline": "Schedule1F1B(stage, n_microbatches=<several times the stages>)",
    "layout": "channels_last",
    "interface_variable": "NCCL_SOCKET_IFNAME",
    "regrouping": 'init_device_mesh("cuda", (<nodes>, <GPUs a node>), mesh_dim_names=("dp", "tp"))',
    "fewer_gathers": "fully_shard(layer, reshard_after_forward=False)  # if memory allows",
    "narrower": "fully_shard(layer, mesh=<nodes by GPUs>)  # or DDP, if the model fits one GPU",
    "half": "bfloat16",
    "suggestion": "",
    "new_shape": "",
}


class _Blanks(dict[str, str]):
    def get(self, name: str, default: Any = None) -> str:
        return _IN_GENERAL.get(name, f"<{name}>")


def in_general(wording: str) -> str:
    return filled(wording, _Blanks())


def symptom(found: Recommendation, book: Rulebook) -> str:
    """Return a rule's title, or its cause's name if only the user's site file has the rule."""
    rule = book.get(found.rule or "")
    return in_general(rule.title) if rule else cause_name(found.cause)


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


def between(least: float, most: float, text: Callable[[Any], str]) -> str:
    return text(least) if text(least) == text(most) else f"{text(least)} to {text(most)}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def recoverable(found: Recommendation, unit: str) -> str:
    if not found.has_hours or math.isnan(found.hours[unit]):
        return "not known"
    text = f"{hours(found.hours[unit], unit)} in profiled jobs"
    more = found.estimated_hours[unit]
    return f"{text}, and an estimated {rounded(more)} in others" if more > 0 else text


def costliest(found: Recommendation, unit: str) -> str:
    cause = cause_name(found.cause)
    return f"The largest loss is to {cause[:1].lower()}{cause[1:]}: {recoverable(found, unit)}."


def predicted(found: Recommendation) -> str:
    if not found.shares:
        return "not known"
    text = f"{between(min(found.shares), max(found.shares), percent)} of a step"
    return f"{text}, at most" if found.is_bound else text


def measured(row: Mapping[str, Any]) -> str:
    """Sum up the trials in a row of the table of rules or of trials."""
    if not row["trials"]:
        return "not tried"
    verdicts = ", ".join(f"{row[key]} {text}" for key, text in _VERDICTS.items() if row[key])
    text = f"{counted(row['trials'], 'trial')}: {verdicts}"
    if row["speedup"] is None:
        return text
    spread = between(row["least_speedup"], row["most_speedup"], times)
    if spread == times(row["speedup"]):
        return f"{spread} in {text}"
    return f"{times(row['speedup'])} at the median, from {spread}, in {text}"


def grant_notes(since: float | None, until: float | None) -> Iterator[str]:
    if since:
        yield f"No job of the dump ended before {day(since)}, so earlier use may be missing."
    if until:
        yield f"The dump ends on {day(until)}, so any later use is missing."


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
