"""All that the sections of a report read: the tables of a store, and its runs in detail."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from rankscope._analysis.core.frames import frame
from rankscope._analysis.core.groups import grouped
from rankscope._analysis.model.campaign import Campaign, main_repeats
from rankscope._analysis.model.graph import compute
from rankscope._analysis.model.rank_trace import trace_of
from rankscope._analysis.model.step_parts import PARTS
from rankscope._analysis.report.page import Block, Panel
from rankscope._analysis.scaling.forecast.choice import SCHEMA as FORECAST
from rankscope._analysis.scaling.forecast.choice import Goal
from rankscope._analysis.scaling.forecast.request import Request, answer
from rankscope._analysis.tables.all_tables import all_tables
from rankscope._base.engine import Engine, LocalEngine
from rankscope._base.wording import capitalised, counted
from rankscope._pipeline.store.handover import Hotspots

MOST_RUNS_IN_DETAIL = 40
_MOST_CONFIGS_IN_DETAIL = 12

_OfRun = Callable[["Results", str], list[Block]]


@dataclass(frozen=True)
class Results:
    campaign: Campaign
    tables: dict[str, pd.DataFrame]
    engine: Engine = field(default_factory=lambda: LocalEngine(1))
    goal: Goal = field(default_factory=Goal)
    _rows_by_run: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def of_run(self, table: str, run: str) -> pd.DataFrame:
        rows = self.tables[table]
        if table not in self._rows_by_run:
            self._rows_by_run[table] = rows.groupby("run", sort=False).indices
        return rows.take(self._rows_by_run[table].get(run, []))

    @cached_property
    def traced(self) -> pd.DataFrame:
        """The rows of `runs` for the main run of each configuration and size that has a trace."""
        runs = self.tables["runs"]
        with_data = pd.concat(
            [self.tables[name]["run"] for name in ("kernels", "steps", "horovod")]
        )
        runs = runs[runs["run"].isin(with_data)]
        sizes = runs.groupby(["config", "ranks", "nodes"], dropna=False)["run"]
        return runs[runs["run"].isin([self._main_of(names) for _, names in sizes])]

    @cached_property
    def with_steps(self) -> pd.DataFrame:
        """The rows of `traced` whose trace marks steps."""
        return self.traced[self.traced["run"].isin(self.tables["steps"]["run"].unique())]

    @cached_property
    def main_run(self) -> str | None:
        return self._main_of(self.traced["run"]) if len(self.traced) else None

    def _main_of(self, names: Iterable[str]) -> str:
        return main_repeats(map(self.campaign.run, names))[0].name

    def main_runs_in(self, table: str, most: int = 3) -> list[str]:
        """Return the main run of each configuration, among those with rows in a table."""
        names = self.tables[table]["run"].unique()
        by_config = grouped(names, lambda name: self.campaign.run(name).info.config)
        return [self._main_of(own) for own in by_config.values()][:most]

    @cached_property
    def main_config(self) -> str | None:
        return self.campaign.run(self.main_run).info.config if self.main_run else None

    @cached_property
    def advised_config(self) -> str | None:
        """That of the first finding."""
        runs = self.tables["findings"]["run"]
        return self.campaign.run(runs.iloc[0]).info.config if len(runs) else None

    @cached_property
    def sized_config(self) -> str | None:
        """The configuration to advise a size for: one with several, if possible that in view."""
        sizes = self.tables["scaling"]
        ranked = sizes.assign(
            has_several=sizes["config"].duplicated(keep=False),
            is_main=sizes["config"] == (self.main_config or self.advised_config),
        ).sort_values(["has_several", "is_main", "ranks"], ascending=False, kind="stable")
        return next(iter(ranked["config"]), None)

    def of_config(self, table: str, config: str | None) -> pd.DataFrame:
        rows = self.tables[table]
        return rows[rows["config"] == config]

    def about(self, run: str, sentences: Iterable[str]) -> list[str]:
        """Capitalise sentences on a run. Where there are several runs, the first names it."""
        texts = list(sentences)
        if texts and len(self.tables["runs"]) > 1:
            texts[0] = f"in the run of {self.label(run)}, {texts[0]}"
        return list(map(capitalised, texts))

    def size(self, run: str) -> str:
        """Return a run's ranks and nodes in words, or its name if it came without a campaign."""
        info = self.campaign.run(run).info
        if info.campaign is None or info.ranks is None:
            return run
        on_nodes = f" on {info.nodes} nodes" if info.nodes and info.nodes > 1 else ""
        return counted(info.ranks, "rank") + on_nodes

    def label(self, run: str) -> str:
        size = self.size(run)
        is_enough = size == run or not self.has_configs
        return size if is_enough else f"{self.campaign.run(run).info.config}, {size}"

    @cached_property
    def has_configs(self) -> bool:
        """Whether there are several configurations, so that a text must name its own."""
        return self.tables["runs"]["config"].nunique() > 1

    def with_config(self, title: str, config: str | None, link: str = "of") -> str:
        return f"{title} {link} {config}" if self.has_configs else title

    def mean_step(self, run: str) -> "pd.Series[float]":
        """Return the times in the run's row of `mean_step`, which are NaN without steps."""
        return self.of_run("mean_step", run)[["step_us", "low_us", "high_us", *PARTS]].mean()

    def is_timed(self, run: str) -> bool:
        """Tell whether the run's mean step is without the profiler."""
        return bool((self.of_run("mean_step", run)["basis"] == "timed").any())

    def lacks_ranks(self, run: str) -> bool:
        codes = self.of_run("notes", run)["code"]
        return bool(codes.isin(("missing_ranks", "untraced_ranks")).any())

    def hotspots(self, run: str, rank: int) -> Hotspots | None:
        with trace_of(self.campaign.run(run).rank(rank)) as trace:
            return trace.events.hotspots()

    def versions(self) -> list[str]:
        """Return the libraries that the runs used, each with its version."""
        contexts = (rank.context for run in self.campaign.runs for rank in run.ranks[:1])
        pairs = (pair for own in contexts for pair in own.versions.items())
        found = (f"{'Linux' if name == 'kernel' else name} {number}" for name, number in pairs)
        return list(dict.fromkeys(found))

    def per_run(self, blocks_of: _OfRun, with_rows_in: str = "runs") -> list[Block]:
        """Return a panel for each traced run that has blocks, or the only run's bare blocks.

        A run without rows in the table `with_rows_in` has none.
        """
        runs = list(self.traced["run"])
        runs = [
            run for at, run in enumerate(runs) if at < MOST_RUNS_IN_DETAIL or run == self.main_run
        ]
        with_rows = (run for run in runs if len(self.of_run(with_rows_in, run)))
        found = {run: blocks for run in with_rows if (blocks := blocks_of(self, run))}
        if len(runs) == 1:
            return found.get(runs[0], [])
        opened = self.main_run if self.main_run in found else next(iter(found), None)
        return [Panel(self.label(run), blocks, run == opened) for run, blocks in found.items()]

    def per_config(
        self, table: pd.DataFrame, blocks_of: Callable[[pd.DataFrame], list[Block]]
    ) -> list[Block]:
        """Return a panel for each configuration in a table, with `sized_config` first and open."""
        found = [(str(config), rows) for config, rows in table.groupby("config", sort=False)]
        found.sort(key=lambda one: one[0] != self.sized_config)
        if len(found) == 1 and not self.has_configs:
            return blocks_of(found[0][1])
        return [
            Panel(config, blocks_of(rows), at == 0)
            for at, (config, rows) in enumerate(found[:_MOST_CONFIGS_IN_DETAIL])
        ]


def analyse(campaign: Campaign, engine: Engine, request: Request) -> Results:
    tables = compute(all_tables, campaign, engine)
    if request != Request():
        asked = frame(FORECAST, (answer(series, request)[0] for series in campaign.series))
        tables = tables | {"forecast": asked}
    return Results(campaign, tables, engine, request.goal)
