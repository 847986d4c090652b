"""Looks up the tables that `table` prints."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rankscope._analysis.catalogue import analysis_for
from rankscope._app.console import Tell
from rankscope._app.sites import at_site, load_site
from rankscope._app.sources import open_store
from rankscope._base.engine import Engine


def table_of(
    name: str, sources: Sequence[Path], site: str | None, engine: Engine, warn: Tell
) -> pd.DataFrame:
    """Return the table of that name. A wrong name or site is refused before anything is read."""
    analysis, settings = analysis_for(name), load_site(site) if site else None
    return analysis(at_site(open_store(sources, engine, warn), settings), engine)
