import os
from pathlib import Path
from typing import Annotated

from typer import Option

from rankscope._base.wording import counted
from rankscope._cli.source_options import Sources, Workers
from rankscope._cli.terminal import say
from rankscope.errors import RankscopeError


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
    from rankscope._analysis.centre import summary
    from rankscope._analysis.centre.summarising import studies_of
    from rankscope._base import atomic, outputs
    from rankscope._base.engine import open_engine
    from rankscope._cli.notes import warn_of_gaps
    from rankscope._pipeline.merge.cache import load

    target = outputs.followed(out)
    if os.path.lexists(target) and not outputs.is_ours(target, summary.BEGINNING):
        raise RankscopeError(f"{out}: exists, and is no summary. Name a new file with --out.")
    with open_engine(workers) as engine:
        store = load(sources, engine)
        warn_of_gaps(store)
        studies = studies_of(store, engine)
    if not studies:
        raise RankscopeError(
            f"{sources[0]}: no run has a trace or a timed step, so there is nothing to share. "
            "See `rankscope table runs`."
        )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_bytes(target, summary.encoded(studies))
    except OSError as error:
        raise RankscopeError(f"{out}: {error.strerror}. Choose another --out.") from error
    say(
        f"The summary of {counted(len(studies), 'configuration')} holds job ids, the cluster's "
        "name, hardware, sizes, times, and the causes and trials in numbers."
    )
    print(out)
