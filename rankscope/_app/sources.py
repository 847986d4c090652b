"""Opens the sources that a command names, as runs or as one table, and warns of what they lack."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.graph import compute
from rankscope._analysis.tables.registry import table_named
from rankscope._app.console import Tell
from rankscope._base.engine import Engine
from rankscope._base.wording import printable
from rankscope._pipeline.merge.cache import load
from rankscope._pipeline.store.reader import Store

_MOST_OF_A_KIND = 10


def open_campaign(
    sources: Sequence[Path],
    engine: Engine,
    warn: Tell = lambda _: None,
    site: str | None = None,
) -> Campaign:
    """Merge the sources if need be, and return their runs. A wrong `site` is refused first."""
    if site:
        # Site files are slow to import, and most commands name none.
        from rankscope._app.sites import at_site, load_site

        settings = load_site(site)
    store = load(sources, engine)
    warn_of_gaps(store, warn)
    return Campaign.of(at_site(store, settings) if site else store)


def warn_of_gaps(store: Store, warn: Tell) -> None:
    """Pass on a store's warnings, up to a few of each kind."""
    seen: Counter[str] = Counter()
    # The ranks of one file may all have the same fault.
    for code, line in dict.fromkeys(
        (note.code, f"{note.file or run}: {note.message}")
        for run, note in store.notes
        if note.level == "warning"
    ):
        seen[code] += 1
        if seen[code] <= _MOST_OF_A_KIND:
            warn(printable(line))
    if more := sum(max(0, count - _MOST_OF_A_KIND) for count in seen.values()):
        warn(f"{more:,} more of these kinds: see `rankscope table notes`")


def table_of(
    name: str, sources: Sequence[Path], site: str | None, engine: Engine, warn: Tell
) -> pd.DataFrame:
    """Return the table of that name. A wrong name or site is refused before anything is read."""
    return compute(table_named(name), open_campaign(sources, engine, warn, site), engine)
