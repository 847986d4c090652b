from typing import Annotated

from typer import Option

from rankscope._cli import options
from rankscope.errors import RankscopeError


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
    from rankscope._cli import conduct
    from rankscope._pipeline.campaign import driver, plan
    from rankscope._pipeline.trials import verification

    saved = plan.load(folder)
    if saved.verifies:
        raise RankscopeError(f"{folder}: holds trials. Repeat them with `rankscope verify`.")
    verification.refuse_a_second(folder)
    if follow_up:
        conduct.follow(folder, saved)
        return
    corrected = conduct.corrected(saved, account, partition, time, sbatch, budget)
    driver.reopen(folder, corrected)
    conduct.carry_on(folder, corrected, detach)
