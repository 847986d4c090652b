"""What all tables share: typed columns, and work split by run and rank."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Rank, Run, Store
from rankscope._pipeline.store.schema import NONE, Array

Job = TypeVar("Job")
Result = TypeVar("Result")

Schema = Mapping[str, str]
"""Column names and pandas types. `Int64` and `boolean` are the ones that may be null."""

TEXT = "object"
MOST_RANKS_IN_DEPTH = 8
_SMALL_STORE_BYTES = 4 << 20


def frame(schema: Schema, pieces: Iterable[Mapping[str, Any] | pd.DataFrame]) -> pd.DataFrame:
    """Stacks pieces, whose values are columns or constants, into a table of exactly that schema."""
    columns: dict[str, list[Array]] = {name: [] for name in schema}
    for piece in pieces:
        values = [np.asarray(piece[name], object) for name in schema]
        for name, column in zip(
            schema, np.broadcast_arrays(*map(np.atleast_1d, values)), strict=True
        ):
            columns[name].append(column)
    table = {}
    for name, dtype in schema.items():
        stacked = np.concatenate([np.empty(0, object), *columns[name]])
        stacked[pd.isna(stacked)] = None
        table[name] = pd.Series(stacked, dtype=dtype)
    return pd.DataFrame(table)


def or_null(counts: Array) -> Array:
    values = counts.astype(object)
    values[counts == NONE] = None
    return values


def has_trace(run: Run) -> bool:
    return bool(run.table("ranks")["events"].any())


def has_device_work(run: Run) -> bool:
    return bool(run.table("ranks")["device_events"].any())


def is_measured(run: Run) -> bool:
    """Whether it has a trace, or any step that capture timed."""
    return has_trace(run) or bool(len(run.table("timings")["step"]))


def preferring_torch(runs: list[Run]) -> list[Run]:
    """Profilers differ in overhead, so those of torch.profiler stand alone where there are any."""
    return [run for run in runs if run.info.profiler == "torch"] or runs


def ranks_in_depth(run: Run) -> list[Rank]:
    """For analyses of every operator: an even sample of the ranks that have a trace."""
    return even_sample(ranks_with(run, "events"))


def ranks_with(run: Run, column: str) -> list[Rank]:
    """Those that have any of what that column of the run's `ranks` counts."""
    table = run.table("ranks")
    numbers = set(table["rank"][table[column] > 0].tolist())
    return [rank for rank in run.ranks() if rank.number in numbers] if numbers else []


def even_sample(ranks: Sequence[Rank]) -> list[Rank]:
    chosen = np.linspace(0, len(ranks) - 1, min(len(ranks), MOST_RANKS_IN_DEPTH))
    return [ranks[round(at)] for at in chosen]


def once_per_store(
    analysis: Callable[[Store, Engine], Result],
) -> Callable[[Store, Engine], Result]:
    """For an analysis that others build on. They must leave its result unchanged."""

    @functools.wraps(analysis)
    def remembered(store: Store, engine: Engine) -> Result:
        if analysis not in store.derived:
            store.derived[analysis] = analysis(store, engine)
        result: Result = store.derived[analysis]
        return result

    return remembered


def once_per_run(analysis: Callable[[Store, Run], Result]) -> Callable[[Store, Run], Result]:
    """Likewise. The result stays in memory, so it must not grow with the run's events."""

    @functools.wraps(analysis)
    def remembered(store: Store, run: Run) -> Result:
        key = (analysis, run.number)
        if key not in store.derived:
            store.derived[key] = analysis(store, run)
        result: Result = store.derived[key]
        return result

    return remembered


def map_ranks(
    store: Store, engine: Engine, task: Callable[[Job], Result], jobs: Sequence[Job]
) -> list[Result]:
    small = store.path.stat().st_size < _SMALL_STORE_BYTES
    return engine.map(task, jobs, "Going through the ranks", small=small)
