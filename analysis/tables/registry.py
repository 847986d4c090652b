"""Every table, by name. Its module is imported on use, so that help and completion stay quick."""

from __future__ import annotations

from difflib import get_close_matches
from importlib import import_module
from typing import TYPE_CHECKING

from rankscope.errors import RankscopeError

if TYPE_CHECKING:
    from rankscope._analysis.tables.definition import CampaignTable, RunTable

TABLES = {
    "findings": "What to change, and what that would save",
    "checks": "Which causes were ruled out, and which could not be checked",
    "runs": "What became of each run",
    "coverage": "The ranks and steps that traces show, and the records that they lost",
    "stacks": "Where the ranks of a hung run stood",
    "ranks": "The host and clock of each rank",
    "scaling": "Step time, throughput and efficiency at each size",
    "losses": "Where the time goes that larger sizes lose",
    "efficiencies": "The POP efficiencies",
    "forecast": "Step time and cost at sizes not run",
    "job_time": "A whole job's start-up, training, evaluation, checkpoints and stalls",
    "snapshots": "What changed from a job's first window to its later ones",
    "mean_step": "The mean step and its parts, without the profiler where that was timed",
    "steps": "Each rank's steps: compute, waiting, transfer, copies, input and host",
    "pauses": "Input, garbage collection and checkpoints in steps without the profiler",
    "stragglers": "Who is late, and why",
    "critical_path": "What the step has to wait for",
    "what_if": "The step after a change, by replay",
    "trials": "The speed-ups that verify measured",
    "groups": "The role, ranks and traffic of each process group",
    "collectives": "Each collective, across its ranks",
    "bandwidth": "Bus bandwidth by collective and size",
    "links": "Latency and bandwidth, fitted for each group",
    "node_links": "The rate of each node's link",
    "overlap": "How much communication is hidden by compute",
    "horovod": "The phases of Horovod's timeline",
    "device_time": "Each GPU's compute, communication and idle time",
    "kernels": "Time by kernel, or without a GPU by operator",
    "kernel_origins": "The Python line and the operator behind each costly kernel",
    "families": "Time by family of kernels",
    "roofline": "Operators against the hardware's limits",
    "utilisation": "The share of the peak FLOP rate that each run reaches",
    "launches": "Occupancy and waves of each launch shape",
    "idle": "Why the GPU is idle",
    "thread_states": "How long each thread ran, waited for a core, and was blocked",
    "system_calls": "Time in system calls, waits for locks and requests to disks",
    "fusion": "Chains of operators that could be fused",
    "memory": "Each rank's peak of memory",
    "memory_timeline": "Memory over time",
    "memory_holders": "What was live at the peak",
    "inference": "Latency and throughput by batch size",
    "operator_latency": "The latency of each operator in inference",
    "fallbacks": "The operators that a delegate left to the CPU",
    "drilldown": "From Python function down to kernel",
    "hotspots": "Cost by rank and function",
    "profilers": "The overhead, output and reach of each profiler",
    "setup": "Each rank's cores, threads, loader and buckets",
    "environment": "The recorded variables",
    "notes": "Repairs, gaps and assumptions",
}
"""What each table holds. It is defined in the module of its name, or in that of `_MODULES`."""

_MODULES = {
    **dict.fromkeys(("findings", "checks"), "advice.findings"),
    **dict.fromkeys(("collectives", "bandwidth", "links", "node_links"), "tables.network"),
    **dict.fromkeys(("memory_timeline", "memory_holders"), "tables.memory"),
    "pauses": "tables.steps",
    "environment": "tables.setup",
}
MEASURED = [name for name in TABLES if _MODULES.get(name) != "advice.findings"]
"""The tables on which advice can rest."""


def definition_of(name: str) -> RunTable | CampaignTable:
    if name not in TABLES:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, TABLES, 1))
        raise RankscopeError(f"there is no table {name!r}.{hint} Tables: {', '.join(TABLES)}.")
    module = import_module(f"rankscope._analysis.{_MODULES.get(name, f'tables.{name}')}")
    definition: RunTable | CampaignTable = getattr(module, name)
    return definition


def table_named(name: str) -> CampaignTable:
    """Return the table with the rows of all runs."""
    return definition_of(name).of_all_runs
