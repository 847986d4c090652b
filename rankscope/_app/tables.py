"""Looks up the tables that `table` prints."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rankscope._analysis.model.graph import compute
from rankscope._analysis.tables.registry import table_named
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine


def table_of(
    name: str, sources: Sequence[Path], site: str | None, engine: Engine, warn: Tell
) -> pd.DataFrame:
    """Return the table of that name. A wrong name or site is refused before anything is read."""
    return compute(table_named(name), open_campaign(sources, engine, warn, site), engine)
