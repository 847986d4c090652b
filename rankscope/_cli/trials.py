"""The commands that try a change and measure it: `verify` and `fuse`."""

import re
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rankscope._cli import options, terminal
from rankscope._cli.source_options import Sources, Workers
from rankscope._cli.terminal import Format, FormatOption, show
from rankscope.errors import RankscopeError

_MOST_REPEATS = 100


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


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
    from rankscope._app.verify import agenda_of, hold, plan_of, start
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
    agenda = agenda_of(folder, plan, wishes, int(repeats))
    raise Exit(start(folder, plan, agenda, node_hours, terminal, dry_run=dry_run, detach=detach))


def fuse(
    sources: Sources,
    search: Annotated[
        bool, Option("--search", help="Search for the best tiles of products and convolutions.")
    ] = False,
    top: Annotated[int, Option(min=1, metavar="N", help="Chains or products to try.")] = 3,
    device: Annotated[Device | None, Option(help="Default: a GPU if there is one.")] = None,
    max_gb: Annotated[str, Option(metavar="GB", help="Skip chains whose tensors take more.")] = "2",
    out: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Keep the generated code.")
    ] = None,
    format: FormatOption = Format.TEXT,
    workers: Workers = None,
) -> None:
    """Generate, check and time fused kernels for chains of operators.

    \b
    rankscope fuse traces/ --top 3
    rankscope fuse traces/ --search
    """
    from rankscope._app import fuse as chains
    from rankscope._app import search as products
    from rankscope._app.quantities import amount

    most_bytes = amount("--max-gb", max_gb) * 1e9
    find, attempt, lines = (
        (products.find_products, products.search_products, products.lines)
        if search
        else (chains.find_candidates, chains.try_candidates, chains.lines)
    )
    found = find(sources, workers, terminal)
    with redirect_stdout(sys.stderr):  # The compiler's autotuning prints.
        result = attempt(found, top, device and device.value, most_bytes, out, terminal.say)
    if format is Format.TEXT:
        print(chains.as_sentences(result, lines), end="")
    else:
        show(result, format)
    if result["verdict"].isin(("failed", "wrong")).any():
        raise Exit(1)
