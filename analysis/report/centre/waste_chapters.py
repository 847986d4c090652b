"""A chapter on each cause of an account's waste: its users, its jobs and what to write to them."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.centre.allocations import UsageSurvey
from rankscope._analysis.report.centre import phrases, waste_wording
from rankscope._analysis.report.centre.phrases import HOURS_COLUMNS, count
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import (
    Block,
    Chapter,
    Code,
    Column,
    Grid,
    Heading,
    Lead,
    Panel,
    Paragraph,
    grid,
)
from rankscope._base.wording import capitalised, percent, rounded

MOST_USERS, MOST_JOBS = 10, 15
_DETAILS: dict[str, dict[str, Column]] = {
    "idle_gpus": {"held_hours": ("Hours held", rounded), "gpu_use": ("GPU use", str)},
    "idle_cores": {"held_hours": ("Hours held", rounded), "cpu_efficiency": ("CPU use", percent)},
    "findings": {"held_hours": ("Hours held", rounded), "finding": ("Finding", phrases.cause_name)},
    "timed_out": {"gpu_use": ("GPU use", str)},
}


def cause_grid(causes: pd.DataFrame, links: list[str], more: dict[str, Column]) -> Grid:
    """Tabulate the rows of one unit in a summed table of waste."""
    columns: dict[str, Column] = {
        "cause": ("Cause", waste_wording.name),
        "hours": HOURS_COLUMNS[causes["unit"].iloc[0]],
        "certainty": ("How sure", waste_wording.CERTAINTIES.__getitem__),
        "jobs": ("Jobs", count),
    }
    return grid(causes, columns | more, len(causes), links, causes["hours"])


def overview(causes: pd.DataFrame, units: list[str]) -> Iterator[Block]:
    for unit in units:
        own = causes[causes["unit"] == unit]
        yield cause_grid(own, [f"#{waste_wording.anchor(cause)}" for cause in own["cause"]], {})


def chapters(
    causes: pd.DataFrame,
    users: pd.DataFrame,
    jobs: pd.DataFrame,
    units: list[str],
    survey: UsageSurvey,
) -> Iterator[Chapter]:
    """`users` are the rows of `waste.by_user`, each with its `message`."""
    rows = sorted(as_rows(causes), key=lambda row: units.index(row["unit"]))
    of_users, of_jobs = (table.groupby(["cause", "unit"]).indices for table in (users, jobs))
    for cause in dict.fromkeys(row["cause"] for row in rows):
        blocks: list[Block] = [Paragraph(waste_wording.meaning(cause, survey))]
        for at, row in enumerate(row for row in rows if row["cause"] == cause):
            if at:
                blocks.append(
                    Heading("With GPUs" if row["unit"] == "gpu_hours" else "Without GPUs")
                )
            blocks.insert(
                len(blocks) if at else 0, Lead(capitalised(f"{waste_wording.in_jobs(row)}."))
            )
            key = cause, row["unit"]
            blocks += _owners(row, users.iloc[of_users[key]], jobs.iloc[of_jobs[key][:MOST_JOBS]])
            if len(of_jobs[key]) > MOST_JOBS or len(of_users[key]) > MOST_USERS:
                blocks.append(
                    Paragraph(
                        "These are the worst. waste_jobs.csv lists every job, and waste_users.csv "
                        "has the message to every user."
                    )
                )
        yield Chapter(waste_wording.name(cause), blocks, waste_wording.anchor(cause))


def _owners(row: dict[str, Any], users: pd.DataFrame, jobs: pd.DataFrame) -> Iterator[Block]:
    users, hours = users.head(MOST_USERS), HOURS_COLUMNS[row["unit"]]
    if users["user"].any():
        columns: dict[str, Column] = {
            "user": ("User", phrases.name),
            "hours": hours,
            "jobs": ("Jobs", count),
        }
        yield grid(users, columns, bars=users["hours"] if len(users) > 1 else None)
    uses = zip(jobs["gpu_utilisation"], jobs["is_gpu_peak"], strict=True)
    columns = {
        "job_id": ("Job", phrases.name),
        "user": ("User", phrases.name),
        "job_name": ("Name", phrases.name),
        "hours": hours,
        **_DETAILS.get(row["cause"], {}),
        "day": ("Ended", str),
    }
    texts = {
        "user": [user or None for user in jobs["user"]],
        "job_name": [name or None for name in jobs["name"]],
        "gpu_use": [
            None if pd.isna(use) else "up to " * (peak and use > 0) + percent(use)
            for use, peak in uses
        ],
        "day": [None if pd.isna(end) else phrases.day(end) for end in jobs["end"]],
    }
    yield grid(
        jobs.drop(columns="user").join(pd.DataFrame(texts, jobs.index, dtype=object)), columns
    )
    for at, (user, text) in enumerate(zip(users["user"], users["message"], strict=True)):
        yield Panel(f"Message to {phrases.name(user or 'the owner')}", [Code(text)], not at)
