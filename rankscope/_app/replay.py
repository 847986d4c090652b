"""Predicts the step after a change, by replaying the traces."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rankscope._analysis.replay.predictions import Question
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.sections.replay import accuracy
from rankscope._analysis.tables.what_if import answers
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine
from rankscope.errors import RankscopeError


def replay_changes(
    sources: Sequence[Path],
    engine: Engine,
    warn: Tell,
    *,
    links: float,
    kernels: float,
    families: Sequence[str],
) -> tuple[pd.DataFrame, list[str]]:
    """Return the predictions for those speed-ups, and how well each run's replay fits its trace."""
    rows = answers(open_campaign(sources, engine, warn), Question(links, kernels, families), engine)
    if not len(rows):
        raise RankscopeError(
            f"{sources[0]}: there is no trace to replay. Record one with --profiler torch."
        )
    unchanged = as_rows(rows[rows["change"] == "none"])
    return rows, [f"{row['run']}: {accuracy(row)}" for row in unchanged]
