from typing import Annotated

from typer import Exit, Option

from rankscope._cli import options, terminal


def resume(
    folder: options.Folder,
    detach: options.Detach = False,
    account: options.Account = None,
    partition: options.Partition = None,
    time: options.Time = None,
    sbatch: options.Sbatch = None,
    budget: options.Budget = None,
    follow_up: Annotated[bool, Option("--follow-up", hidden=True)] = False,
) -> None:
    """Finish a campaign that was cut off or partly failed.

    It waits for its jobs, repeats the runs that have no result, and reports.

    \b
    rankscope resume study
    rankscope resume study --time 0:30:00
    """
    from rankscope._app import run

    if follow_up:
        raise Exit(run.follow(folder, terminal))
    flags = options.job_flags(account, partition, time, sbatch, budget)
    raise Exit(run.resume(folder, flags, detach, terminal))
