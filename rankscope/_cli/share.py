from pathlib import Path
from typing import Annotated

from typer import Option

from rankscope._base.wording import counted
from rankscope._cli.source_options import Sources, Workers
from rankscope._cli.terminal import say, warn


def share(
    sources: Sources,
    out: Annotated[Path, Option(metavar="FILE", help="The summary to write, as JSON.")],
    workers: Workers = None,
) -> None:
    """Write a redacted summary for centre staff.

    It holds no command, path, host or name.

    \b
    rankscope share study --out summary.json
    """
    from rankscope._app.summaries import write_summary

    studies = write_summary(sources, out, workers, warn)
    say(
        f"The summary of {counted(len(studies), 'configuration')} holds job ids, the cluster's "
        "name, hardware, sizes, times, and the causes and trials in numbers."
    )
    print(out)
