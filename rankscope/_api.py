"""The Python API. It imports its machinery when called, since every command imports it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from rankscope._analysis.model.campaign import Campaign


class Profile:
    """The runs in some sources, as `open` returns them."""

    def __init__(self, campaign: Campaign, workers: int | None, scheduler: str | None) -> None:
        self._campaign, self._workers, self._scheduler = campaign, workers, scheduler

    def table(self, name: str) -> pd.DataFrame:
        """The table that `rankscope table NAME` prints, such as `findings` or `steps`."""
        from rankscope._analysis.model.graph import compute
        from rankscope._analysis.tables.registry import table_named
        from rankscope._base.engine import open_engine

        with open_engine(self._workers, self._scheduler) as engine:
            return compute(table_named(name), self._campaign, engine).copy()

    def __repr__(self) -> str:
        return f"<rankscope.Profile of {', '.join(run.name for run in self._campaign.runs)}>"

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
    from rankscope._app.sources import open_campaign
    from rankscope._base.engine import open_engine

    paths = [Path(path).expanduser() for path in (source, *more)]
    with open_engine(workers, scheduler) as engine:
        campaign = open_campaign(paths, engine, site=os.fspath(site) if site else None)
    return Profile(campaign, workers, scheduler)
