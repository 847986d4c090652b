"""Options that several launching commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Folder = Annotated[Path, Argument(metavar="DIR", resolve_path=True, help="The campaign's folder.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The campaign's folder. By default a new one here.")
]
Site = Annotated[
    str | None, Option(metavar="NAME|FILE", help="Where to run; `local` is this machine.")
]
Detach = Annotated[
    bool, Option("--detach", help="Return at once. The report appears with nobody logged in.")
]
Account = Annotated[str | None, Option(metavar="A", help="The project to charge.")]
Partition = Annotated[str | None, Option(metavar="P", help="Slurm's partition.")]
Time = Annotated[
    str | None, Option(metavar="T", help="The limit on one run: 20m, 1:30:00. On Slurm, 30m.")
]
Sbatch = Annotated[
    list[str] | None, Option(metavar="OPTION", help="A further option of sbatch. Repeatable.")
]
ProfiledRanks = Annotated[
    str | None, Option(metavar="0,4-7", help="The ranks to profile. The rest are timed only.")
]
ProfilerOptions = Annotated[
    list[str] | None,
    Option(metavar="NAME=OPTIONS", help="Such as nsys='--trace=cuda,nvtx'. Repeatable."),
]
PROFILERS = "torch, perf, nsys, rocprofv3, vtune, gprof, cprofile, callgrind or none."
Budget = Annotated[
    str | None, Option(metavar="NODE_HOURS", help="Submit nothing that could go past this.")
]


def job_flags(
    account: Account, partition: Partition, time: Time, sbatch: Sbatch, budget: Budget
) -> dict[tuple[str | int, ...], object]:
    """Return the options on where jobs go and what they may cost, by their campaign keys."""
    return {
        ("account",): account,
        ("partition",): partition,
        ("time",): time,
        ("sbatch",): sbatch,
        ("budget", "node_hours"): budget,
    }
