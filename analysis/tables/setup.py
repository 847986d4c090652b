"""How each rank was set up: its cores and threads, its loader, and its environment."""

import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame, once_per_run
from rankscope._base.engine import Engine
from rankscope._base.wording import spans
from rankscope._pipeline.store.context import Context, context_of
from rankscope._pipeline.store.reader import Run, Store

SCHEMA = {
    "run": TEXT,
    "rank": "int64",
    "host": TEXT,
    "cores": TEXT,
    **dict.fromkeys(("core_count", "threads", "loader_workers"), "Int64"),
    **dict.fromkeys(("pin_memory", "persistent_workers"), "boolean"),
    "bucket_bytes": "Int64",
    "find_unused_parameters": "boolean",
}
ENVIRONMENT_SCHEMA = dict.fromkeys(("run", "variable", "value"), TEXT)


@once_per_run
def setups(store: Store, run: Run) -> dict[int, Context]:
    """By rank, for those that ran under capture."""
    captures = ((rank.number, rank.capture()) for rank in run.ranks())
    return {rank: context_of(own) for rank, own in captures if own}


def hosts_of(run: Run) -> dict[int, str]:
    table = run.table("ranks")
    return {int(r): host for r, host in zip(table["rank"], table["host"], strict=True) if host}


def setup(store: Store, engine: Engine) -> pd.DataFrame:
    rows = []
    for run in store.runs:
        hosts = hosts_of(run)
        rows += [
            {
                "run": run.info.name,
                "rank": rank,
                "host": hosts.get(rank),
                "cores": ",".join(spans(own.cpu_affinity)) or None,
                "core_count": len(own.cpu_affinity) or None,
                "threads": own.torch_threads,
                "loader_workers": own.loader and own.loader.workers,
                "pin_memory": own.loader and own.loader.pin_memory,
                "persistent_workers": own.loader and own.loader.persistent,
                "bucket_bytes": (own.ddp and own.ddp.bucket_bytes) or None,
                "find_unused_parameters": own.ddp and own.ddp.find_unused_parameters,
            }
            for rank, own in setups(store, run).items()
        ]
    return frame(SCHEMA, [pd.DataFrame(rows, columns=list(SCHEMA), dtype=object)])


def environment(store: Store, engine: Engine) -> pd.DataFrame:
    """Of each run's lowest rank."""
    return frame(
        ENVIRONMENT_SCHEMA,
        (
            {"run": run.info.name, "variable": variable, "value": value}
            for run in store.runs
            for own in list(setups(store, run).values())[:1]
            for variable, value in sorted(own.environment.items())
        ),
    )
