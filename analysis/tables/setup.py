"""How each rank was set up: its cores and threads, its loader, and its environment."""

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.counters import captured
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._base.wording import spans

SCHEMA = {
    "rank": "int64",
    "host": TEXT,
    "cores": TEXT,
    **dict.fromkeys(("core_count", "threads", "loader_workers"), "Int64"),
    **dict.fromkeys(("pin_memory", "persistent_workers"), "boolean"),
    "bucket_bytes": "Int64",
    "find_unused_parameters": "boolean",
}
ENVIRONMENT_SCHEMA = dict.fromkeys(("variable", "value"), TEXT)


@run_table(SCHEMA, captured)
def setup(run: Run) -> Rows:
    for rank, own in captured(run).contexts.items():
        yield {
            "rank": rank,
            "host": run.hosts.get(rank),
            "cores": ",".join(spans(own.cpu_affinity)) or None,
            "core_count": len(own.cpu_affinity) or None,
            "threads": own.torch_threads,
            "loader_workers": own.loader and own.loader.workers,
            "pin_memory": own.loader and own.loader.pin_memory,
            "persistent_workers": own.loader and own.loader.persistent,
            "bucket_bytes": (own.ddp and own.ddp.bucket_bytes) or None,
            "find_unused_parameters": own.ddp and own.ddp.find_unused_parameters,
        }


@run_table(ENVIRONMENT_SCHEMA, captured)
def environment(run: Run) -> Rows:
    """List the variables of the run's lowest rank."""
    for own in list(captured(run).contexts.values())[:1]:
        for variable, value in sorted(own.environment.items()):
            yield {"variable": variable, "value": value}
