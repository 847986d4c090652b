"""The commands for work that has started: `status`, `cancel`, `resume` and `inspect`."""

import json
import sys
import time
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from rankscope._cli import options, terminal

if TYPE_CHECKING:
    from rich.table import Table

    from rankscope._pipeline.campaign.folder import RunRecord

_COLUMNS = ("state", "ranks", "nodes", "job_id", "cause", "reason")
_COLOURS = {"completed": "green", "failed": "red", "running": "cyan"}
_REFRESH_S = 10


class StatusFormat(StrEnum):
    text = "text"
    json = "json"


def status(
    folder: options.Folder,
    once: Annotated[bool, Option("--once", help="Do not keep the table up to date.")] = False,
    form: Annotated[StatusFormat, Option("--format")] = StatusFormat.text,
) -> None:
    """Show what has become of each run.

    In a terminal, the table stays live until Ctrl-C.

    \b
    rankscope status study
    """
    from rich.console import Console
    from rich.live import Live

    from rankscope._app.control import current_runs
    from rankscope._pipeline.campaign.pulse import pulse_of

    runs = current_runs(folder)
    if form == StatusFormat.json:
        rows = [
            {"run": run.name}
            | {key: getattr(run, key) for key in _COLUMNS}
            | pulse_of(folder, run)._asdict()
            for run in runs
        ]
        print(json.dumps(rows))
    elif once or not sys.stdout.isatty():
        Console(width=None if sys.stdout.isatty() else 400).print(_table(folder, runs))
    else:
        with Live(_table(folder, runs), auto_refresh=False) as live:
            while not all(run.has_ended for run in runs):
                time.sleep(_REFRESH_S)
                runs = current_runs(folder)
                live.update(_table(folder, runs), refresh=True)


def _table(folder: Path, runs: "list[RunRecord]") -> "Table":
    from rich.table import Table
    from rich.text import Text

    from rankscope._pipeline.campaign.pulse import pulse_of

    counts = ", ".join(f"{n} {state}" for state, n in Counter(run.state for run in runs).items())
    report = folder / "report" / "index.html"
    if not runs:
        from rankscope._pipeline.campaign.recorded import NO_JOB_YET

        counts = NO_JOB_YET
    elif all(run.has_ended for run in runs):
        counts += f". Report: {report}" if report.exists() else ". There is no report yet."
    elif not any(run.is_active for run in runs):
        counts += ". Unless a follow-up job is in the queue, `rankscope resume` carries on."
    table = Table("run", *_COLUMNS, "steps", box=None, caption=Text(counts), caption_justify="left")
    for run in runs:
        cells = [run.name, *(getattr(run, key) or "" for key in _COLUMNS)]
        cells.append(pulse_of(folder, run).in_words)
        table.add_row(*(Text(str(cell)) for cell in cells), style=_COLOURS.get(run.state))
    return table


def cancel(folder: options.Folder) -> None:
    """Stop a campaign's jobs.

    What was captured stays, and `resume` takes it up again.

    \b
    rankscope cancel study
    """
    from rankscope._app.control import cancel_campaign

    cancel_campaign(folder, terminal)


def snapshot(folder: options.Folder) -> None:
    """Have a job under `record` profile another window.

    The report then says what has changed since the first.

    \b
    rankscope snapshot profile
    """
    from rankscope._app.control import ask_for_snapshots

    ask_for_snapshots(folder, terminal)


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


def inspect(
    job: Annotated[str, Argument(metavar="JOBID", help="One of your running Slurm jobs.")],
    form: Annotated[StatusFormat, Option("--format")] = StatusFormat.text,
) -> None:
    """Show where each rank of a running job is, the odd ones first.

    The job need not have been started with rankscope, and is not paused.

    \b
    rankscope inspect 4711
    """
    from rankscope._app.inspect import inspect_job

    inspect_job(job, form == StatusFormat.json, terminal)
