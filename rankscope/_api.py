"""The Python API. It imports its machinery when called, since every command imports it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from rankscope._pipeline.store.reader import Store


class Profile:
    """The runs in some sources, as `open` returns them."""

    def __init__(self, store: Store, workers: int | None, scheduler: str | None) -> None:
        self._store, self._workers, self._scheduler = store, workers, scheduler

    def table(self, name: str) -> pd.DataFrame:
        """The table that `rankscope table NAME` prints, such as `findings` or `steps`."""
        from rankscope._analysis.catalogue import analysis_for
        from rankscope._base.engine import open_engine

        with open_engine(self._workers, self._scheduler) as engine:
            return analysis_for(name)(self._store, engine).copy()

    def __repr__(self) -> str:
        return f"<rankscope.Profile of {', '.join(run.info.name for run in self._store.runs)}>"

    def _repr_html_(self) -> str:
        from rankscope._analysis.report.notebook import overview

        return overview(self.table("runs"))


def open(
    source: str | os.PathLike[str],
    *more: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    site: str | os.PathLike[str] | None = None,
) -> Profile:
    """Open stores, campaign folders, traces or folders of traces, side by side.

    `workers` limits the local cores used; `scheduler` is the address of a Dask cluster to use
    instead. `site` names the site whose advice, link rate and peaks replace the campaign's.
    Raises `RankscopeError` for unusable input. Repairs and gaps are in the `notes` table.
    """
    from rankscope._app.sites import at_site, load_site
    from rankscope._base.engine import open_engine
    from rankscope._pipeline.merge.cache import load

    settings = load_site(os.fspath(site)) if site else None
    with open_engine(workers, scheduler) as engine:
        store = load([Path(path).expanduser() for path in (source, *more)], engine)
    return Profile(at_site(store, settings), workers, scheduler)
