from typing import Annotated

import typer

from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import Sbatch, Scheduler, SlurmJobs, Sources, Workers
from rankscope.errors import RankscopeError


def replay(
    sources: Sources,
    links: Annotated[str, typer.Option(metavar="K", help="Links K times as fast.")] = "2",
    family: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Kernels to speed up, such as gemm. Default: the largest."
        ),
    ] = None,
    kernels: Annotated[str, typer.Option(metavar="K", help="Those kernels K times as fast.")] = "2",
    format: FormatOption = Format.TEXT,
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Predict the step after a change, such as faster links.

    It also gives the step without stragglers or input stalls, and with faster kernels.

    \b
    rankscope replay study --links 4
    rankscope replay study --family gemm --kernels 2
    """
    from rankscope._analysis.replay.predictions import Question
    from rankscope._analysis.report.formats import as_rows
    from rankscope._analysis.report.sections.replay import accuracy
    from rankscope._analysis.tables.what_if import answers
    from rankscope._base.engine import open_engine
    from rankscope._cli.notes import warn_of_gaps
    from rankscope._cli.quantities import amount
    from rankscope._pipeline.merge.cache import load

    question = Question(
        links=amount("--links", links.strip().removesuffix("x")),
        kernels=amount("--kernels", kernels.strip().removesuffix("x")),
        families=[name.strip().lower() for typed in family or () for name in typed.split(",")],
    )
    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        store = load(sources, engine)
    warn_of_gaps(store)
    rows = answers(store, question)
    if not len(rows):
        raise RankscopeError(
            f"{sources[0]}: there is no trace to replay. Record one with --profiler torch."
        )
    unchanged = as_rows(rows[rows["change"] == "none"])
    show(rows, format, [f"{row['run']}: {accuracy(row)}" for row in unchanged])
