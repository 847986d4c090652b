"""Turns a function that yields rows into a table that can be asked for by name."""

from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import Any

import pandas as pd

from rankscope._analysis.core.frames import TEXT, Piece, Rows, Schema, frame
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import CampaignFact, Fact, RunFact, Scan
from rankscope._analysis.model.run import Run


class CampaignTable(CampaignFact[pd.DataFrame]):
    """A table with the rows of all runs."""

    @property
    def of_all_runs(self) -> "CampaignTable":
        return self


class RunTable(RunFact[pd.DataFrame]):
    """A table whose rows for one run depend on no other run. Its first column is `run`."""

    def __init__(
        self, rows: Callable[[Run], Iterable[Piece]], schema: Schema, needs: Iterable[RunFact[Any]]
    ) -> None:
        @wraps(rows)
        def table(run: Run) -> pd.DataFrame:
            pieces = [{**piece, "run": run.name} for piece in rows(run)]
            return frame(self._schema, pieces) if pieces else self._empty

        super().__init__(table, needs)
        self._schema = {"run": TEXT, **schema}
        self.of_all_runs = CampaignTable(self._stacked, [self])
        self.of_all_runs.__module__ = self.__module__
        self.of_all_runs.__qualname__ = f"{self.__qualname__}.of_all_runs"

    @cached_property
    def _empty(self) -> pd.DataFrame:
        return frame(self._schema, [])

    def _stacked(self, campaign: Campaign) -> pd.DataFrame:
        tables = [table for run in campaign.runs if len(table := self(run))]
        return pd.concat(tables, ignore_index=True) if tables else self._empty


def run_table(
    schema: Schema, *needs: RunFact[Any]
) -> Callable[[Callable[[Run], Iterable[Piece]]], RunTable]:
    """Define a table by the rows of one run. `schema` leaves out the column `run`."""
    return lambda rows: RunTable(rows, schema, needs)


def rows_of_ranks(found: Scan[Any], run: Run) -> Rows:
    """Yield the pieces that a scan lists for each rank, with the column `rank`."""
    return ({"rank": rank, **piece} for rank, own in found(run).items() for piece in own)


def campaign_table(
    schema: Schema, *needs: Fact[Any, Any], runs: Callable[[Campaign], Iterable[Run]] | None = None
) -> Callable[[Callable[[Campaign], Iterable[Piece]]], CampaignTable]:
    """Define a table that sets runs against each other. `schema` leaves out the column `run`."""

    def define(rows: Callable[[Campaign], Iterable[Piece]]) -> CampaignTable:
        @wraps(rows)
        def table(campaign: Campaign) -> pd.DataFrame:
            return frame({"run": TEXT, **schema}, rows(campaign))

        return CampaignTable(table, needs, runs)

    return define
