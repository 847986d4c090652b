"""Which threads ran, waited for a core, or were blocked."""

from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.model.threads import main_threads, waiting
from rankscope._analysis.report.page import (
    Block,
    Column,
    Panel,
    Paragraph,
    grid,
    leads,
    panels_or_blocks,
    section,
)
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import timeline
from rankscope._base.wording import capitalised, duration, percent
from rankscope._pipeline.store.context import CROWDED

_COLUMNS: dict[str, Column] = {
    "rank": ("Rank", str),
    "label": ("Thread", str),
    "running_us": ("Running", duration),
    "waiting_us": ("Waiting for a core", duration),
    "blocked_us": ("Blocked", duration),
    "waiting_share": ("Share waiting", percent),
    "holder": ("Mostly waiting behind", str),
}
_EXPLANATION = (
    "A thread waits for a core when it could run, but another has the core. It is blocked when it "
    "sleeps: on a lock, on a file or socket, or for another thread. One that spins is running. "
    "Threads that slept throughout may be missing."
)
_HIDES = (
    "No wake-ups were recorded, so a thread's wait for a core after it has slept counts as "
    "blocked. `rankscope run --profiler perf` measures that too, in a Python program."
)


def in_brief(results: Results) -> list[str]:
    shown = results.main_runs_in("thread_states")[:1]
    return [text for run in shown for text in results.about(run, _waits(results, run))]


def draw(results: Results) -> list[Block]:
    shown = results.main_runs_in("thread_states")
    panels = [Panel(results.label(run), _of_run(results, run), run == shown[0]) for run in shown]
    return section("Threads and their cores", panels_or_blocks(panels), _EXPLANATION)


def _waits(results: Results, run: str) -> Iterator[str]:
    mains = main_threads(own := results.campaign.run(run))
    for rank in mains[mains["waiting_share"] >= CROWDED].nlargest(1, "waiting_share").index:
        yield waiting(own, rank, mains.loc[rank])


def _of_run(results: Results, run: str) -> list[Block]:
    rows = results.of_run("thread_states", run)
    blocks: list[Block] = [*leads(map(capitalised, _waits(results, run)))]
    if run not in results.with_steps["run"].to_numpy():  # Else the timeline has the lanes.
        blocks += timeline.of_threads(results.campaign.run(run), rows)
    ordered = rows.sort_values(["is_main", "waiting_us"], ascending=False, kind="stable")
    blocks.append(grid(ordered.assign(label=_labels(ordered)), _COLUMNS, most_rows=12))
    return [*blocks, Paragraph(_HIDES)] if rows["hides_waits"][rows["is_main"]].any() else blocks


def _labels(rows: pd.DataFrame) -> "pd.Series[str]":
    names = rows["name"].fillna("thread").astype(str) + " " + rows["thread"].astype(str)
    return names.mask(rows["is_main"], names + " (main)")
