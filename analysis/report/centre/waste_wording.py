"""Words for the causes of waste, and the message that staff can send about each."""

from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

import pandas as pd

from rankscope._analysis.advice.rulebook import Rulebook, filled
from rankscope._analysis.centre import waste
from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.core.listings import listing
from rankscope._analysis.report.centre import phrases
from rankscope._analysis.report.centre.guidelines import guideline
from rankscope._analysis.report.centre.phrases import UNITS, hours
from rankscope._base.wording import counted, listed, percent, rounded
from rankscope._pipeline.store.accounting import UNKNOWN_ACCOUNT

CERTAINTIES = {
    waste.CERTAIN: "Lost for certain",
    waste.ESTIMATED: "Estimated",
    waste.UNSURE: "May have checkpointed",
}
_FATES = {
    waste.CERTAIN: "{} were lost for certain",
    waste.ESTIMATED: "an estimated {} could be won back",
    waste.UNSURE: "{} went to stopped jobs that may have checkpointed",
}
_AMOUNTS = {
    waste.CERTAIN: "{} lost for certain",
    waste.ESTIMATED: "an estimated {}",
    waste.UNSURE: "{} that checkpoints may have saved",
}
_CHECKPOINTS = "If you go on from checkpoints, little was lost and you can ignore this."
_IDLE = (
    "The GPUs were idle for about {} of those hours. Please end a session when you have finished, "
    "and check whether a job hung."
)
_MUCH_IDLE = 0.25
_GPU_SOURCES = {
    False: "Jobstats gives the share of time in which any kernel ran, as a mean over the job and "
    "its GPUs.",
    True: "Slurm's gres/gpuutil is no mean: it is each task's highest sample. Here each step is "
    "taken to have stayed at that peak, so the true use is lower and idle hours are missed. Before "
    "Slurm 24.05.1 it saw only one GPU of a node. Where that shows, larger jobs are left out.",
}


def of_cause(cause: str) -> Mapping[str, str]:
    return dict(listing("report/centre/causes.yaml")[cause])


def name(cause: str) -> str:
    return of_cause(cause)["name"]


def noun(cause: str) -> str:
    return of_cause(cause)["noun"]


def anchor(cause: str) -> str:
    return cause.replace("_", "-")


def meaning(cause: str, survey: UsageSurvey) -> str:
    return filled(of_cause(cause)["meaning"], {"idle_below": percent(survey.idle_below)})


def units_in(table: pd.DataFrame, first: str) -> list[str]:
    """Return the units of a table of waste, with the main one first."""
    present = set(table["unit"])
    return [unit for unit in dict.fromkeys((first, *UNITS)) if unit in present]


def overall(by_cause: pd.DataFrame, unit: str, jobs: pd.DataFrame) -> str:
    """Say how many of the hours of `jobs` in one unit were lost, and how surely."""
    held = waste.held(jobs)[waste.units(jobs) == unit].sum()
    sums = by_cause[by_cause["unit"] == unit].groupby("certainty")["hours"].sum()
    fates = [
        wording.format(f"{rounded(sums[certainty])} ({percent(sums[certainty] / held)})")
        for certainty, wording in _FATES.items()
        if certainty in sums
    ]
    which = " of jobs without GPUs" * (unit != "gpu_hours" and bool((jobs["gpu_hours"] > 0).any()))
    return f"Of the {hours(held, unit)}{which}, {listed(fates)}."


def amount(row: Mapping[str, Any]) -> str:
    """Return the hours of a row of a summed table, with how sure they are."""
    return _AMOUNTS[row["certainty"]].format(hours(row["hours"], row["unit"]))


def message(row: Mapping[str, Any], survey: UsageSurvey, book: Rulebook) -> str:
    """Return a letter on a row of `waste.by_user`."""
    words, jobs = of_cause(row["cause"]), row["jobs"]
    which = "It is job" if jobs == 1 else "They are" if jobs <= waste.WORST else "The largest are"
    worst = listed([name for name in row["worst_jobs"].split(";") if name])
    facts = {
        "jobs": "one of your jobs" if jobs == 1 else f"{jobs:,} of your jobs",
        "hours": hours(row["hours"], row["unit"]),
        "held": rounded(row["held_hours"]),
        "which": f"{which} {worst}." * bool(worst),
        "unless": _IDLE.format(rounded(row["idle_gpu_hours"]))
        if row["idle_gpu_hours"] > _MUCH_IDLE * row["hours"]
        else _CHECKPOINTS,
    }
    when = f" {phrases.days(survey.span)}" if survey.span else ""
    whose = f" of the account {phrases.name(row['account'])}" * (row["account"] != UNKNOWN_ACCOUNT)
    told = " ".join(filled(words["message"], facts).split())
    parts = [
        f"Hello {phrases.name(row['user'])}," if row["user"] else "Hello,",
        f"We looked at the jobs{whose}{when}, and saw that {told}",
    ]
    if row["finding"]:
        own = guideline(row["finding"], row["rule"], book)
        parts += [f"{own.title}. {own.advice}".strip().replace("`", ""), indent(own.change, "    ")]
    return "\n\n".join(
        filter(None, [*parts, f"{words['advice']} Write back if you would like help."])
    )


def method(jobs: pd.DataFrame) -> Iterator[str]:
    """Explain the counting of waste, and what the sources of GPU use in `jobs` measure."""
    yield (
        "No hour counts for two causes. A job that failed or was stopped counts whole, for its "
        "ending. A job with GPUs counts in GPU-hours, and any other in CPU-hours. Cancelled jobs "
        "count only if they were idle, and jobs of under five minutes are never called idle."
    )
    on_gpus = jobs.loc[jobs["gpu_hours"] > 0, ["gpu_hours", "gpu_utilisation", "is_gpu_peak"]]
    known = on_gpus[on_gpus["gpu_utilisation"].notna()]
    if len(known):
        share = percent(known["gpu_hours"].sum() / on_gpus["gpu_hours"].sum())
        sources = (_GPU_SOURCES[is_peak] for is_peak in sorted(set(known["is_gpu_peak"])))
        yield (
            f"GPU use is known for {share} of the GPU-hours. {' '.join(sources)} A GPU whose "
            "kernel only waits for another rank reads as busy, so a high use proves little."
        )
    elif len(on_gpus):
        yield (
            "Idle GPUs are not counted, since the accounting has no GPU use for these jobs: "
            "neither gres/gpuutil in the steps' TRESUsageInTot, nor Jobstats' AdminComment."
        )


def in_jobs(row: Mapping[str, Any]) -> str:
    return f"{amount(row)}, in {counted(row['jobs'], 'job')}"
