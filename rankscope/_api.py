"""The Python API. It imports its machinery when called, since every command imports it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from rankscope._analysis.model.campaign import Campaign
    from rankscope._analysis.report.notebook import Answer


class Profile:
    """The runs in some sources, as `open` returns them."""

    def __init__(
        self, sources: list[Path], campaign: Campaign, workers: int | None, scheduler: str | None
    ) -> None:
        self._sources, self._campaign = sources, campaign
        self._workers, self._scheduler = workers, scheduler

    def table(self, name: str) -> pd.DataFrame:
        """The table that `rankscope table NAME` prints, such as `findings` or `steps`."""
        from rankscope._analysis.model.graph import compute
        from rankscope._analysis.tables.registry import table_named
        from rankscope._base.engine import open_engine

        with open_engine(self._workers, self._scheduler) as engine:
            return compute(table_named(name), self._campaign, engine).copy()

    def forecast(
        self,
        *,
        ranks: int | Iterable[int] | None = None,
        nodes: int | Iterable[int] | None = None,
        ranks_per_node: int | None = None,
        batch: float | None = None,
        min_efficiency: float | None = None,
        deadline: str | None = None,
        budget: float | None = None,
        samples: float | str | None = None,
        tokens: float | str | None = None,
        steps: float | str | None = None,
    ) -> Answer:
        """What `rankscope forecast` prints with these options: a table with its `conclusions`."""
        given = dict(locals())
        from rankscope._analysis.report.notebook import forecast_answer
        from rankscope._app.forecast import outlooks, request_of
        from rankscope._base.engine import open_engine

        request = request_of(given, spelt=str)
        with open_engine(self._workers, self._scheduler) as engine:
            found = outlooks(self._campaign, engine, request)
        return forecast_answer(found.asked, found.conclusions, found.whole)

    def compare(self, after: Profile | str | os.PathLike[str], threshold: float = 0.05) -> Answer:
        """What `rankscope compare` prints for these runs and later ones, with its `conclusions`.

        `threshold` is the least change of a step that counts.
        """
        from rankscope._analysis.report.notebook import comparison_answer
        from rankscope._app.compare import compare_campaigns
        from rankscope._app.quantities import share
        from rankscope._base.engine import open_engine

        least = share("threshold", str(threshold))
        if not isinstance(after, Profile):
            after = open(after, workers=self._workers, scheduler=self._scheduler)
        sides = [(side._sources, side._campaign) for side in (self, after)]
        with open_engine(self._workers, self._scheduler) as engine:
            result = compare_campaigns(sides, least, engine)
        return comparison_answer(result.table, [*result.conclusions, *result.warnings])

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
    return Profile(paths, campaign, workers, scheduler)
