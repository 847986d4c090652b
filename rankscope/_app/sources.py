"""Opens the sources that a command names, as runs or as one table, and warns of what they lack."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

import pandas as pd

from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.graph import compute
from rankscope._analysis.tables.registry import table_named
from rankscope._app.console import Tell
from rankscope._base.engine import Engine
from rankscope._base.wording import listed, printable
from rankscope._pipeline.merge.cache import load
from rankscope._pipeline.store.reader import Store

_MOST_OF_A_KIND, _MOST_NAMED = 10, 9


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
    """Pass on a store's warnings, up to a few of each kind. Files with one fault share a line."""
    seen: Counter[str] = Counter()
    places: dict[tuple[str, str], dict[str, None]] = {}
    for run, note in store.notes:
        if note.level == "warning":
            places.setdefault((note.code, note.message), {})[f"{note.file or run}"] = None
    for (code, message), (first, *others) in places.items():
        seen[code] += 1
        named = [PurePath(other).name for other in others[:_MOST_NAMED]]
        rest = [f"{len(others) - _MOST_NAMED:,} more"] * (len(others) > _MOST_NAMED)
        if seen[code] <= _MOST_OF_A_KIND:
            warn(printable(f"{listed([first, *named, *rest])}: {message}"))
    if more := sum(max(0, count - _MOST_OF_A_KIND) for count in seen.values()):
        warn(f"{more:,} more of these kinds: see `rankscope table notes`")


def table_of(
    name: str, sources: Sequence[Path], site: str | None, engine: Engine, warn: Tell
) -> pd.DataFrame:
    """Return the table of that name. A wrong name or site is refused before anything is read."""
    return compute(table_named(name), open_campaign(sources, engine, warn, site), engine)
