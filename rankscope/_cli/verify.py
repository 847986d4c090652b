import re
from typing import Annotated

from typer import Exit, Option

from rankscope._cli import options, terminal
from rankscope.errors import RankscopeError

_MOST_REPEATS = 100


def verify(
    folder: options.Folder,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the trials and their cost, and start nothing.")
    ] = False,
    budget: Annotated[
        str | None, Option(metavar="NODE_HOURS", help="The most that these trials may use.")
    ] = None,
    detach: options.Detach = False,
    repeats: Annotated[str, Option(metavar="N", help="Rounds of baseline and trials.")] = "4",
    numerics: Annotated[
        bool, Option("--numerics", help="Also try the changes that alter the arithmetic.")
    ] = False,
    parameters: Annotated[
        list[str] | None,
        Option("--try", metavar="NAME=VALUE", help="Try a value of a parameter. Repeatable."),
    ] = None,
    env: Annotated[
        list[str] | None, Option(metavar="VAR=VALUE", help="Try a variable. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Just these trials, rules or causes.")
    ] = None,
    run: Annotated[
        str | None, Option(metavar="NAME", help="Try them on this run of the campaign.")
    ] = None,
    account: options.Account = None,
    partition: options.Partition = None,
    time: options.Time = None,
    sbatch: options.Sbatch = None,
    inside: Annotated[bool, Option("--inside", hidden=True)] = False,
) -> None:
    """Try a campaign's advice on the unchanged script, and measure it.

    \b
    rankscope verify study --dry-run
    rankscope verify study --budget 2 --detach
    rankscope verify study --env NCCL_ALGO=Tree
    """
    from rankscope._app.verify import hold, plan_of, start
    from rankscope._pipeline.trials import own_trials, selection

    if inside:
        hold(folder, terminal)
        return
    if not (re.fullmatch(r"[0-9]{1,9}", repeats) and 2 <= int(repeats) <= _MOST_REPEATS):
        raise RankscopeError(f"--repeats: give a whole number from 2 to {_MOST_REPEATS}.")
    plan = plan_of(folder, options.job_flags(account, partition, time, sbatch, budget))
    wishes = selection.Wishes(
        own=[
            *(own_trials.of_parameter(text, plan) for text in parameters or ()),
            *map(own_trials.of_variable, env or ()),
        ],
        only=re.findall(r"[^\s,;]+", " ".join(only or ())),
        numerics=numerics,
        run=run,
    )
    node_hours = None if budget is None else plan.campaign.budget.node_hours
    status = start(
        folder,
        plan,
        wishes,
        terminal,
        repeats=int(repeats),
        node_hours=node_hours,
        dry_run=dry_run,
        detach=detach,
    )
    raise Exit(status)
