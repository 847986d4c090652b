from typing import Annotated

import typer

from rankscope._cli.output import Format, FormatOption, show
from rankscope._cli.source_options import Sbatch, Scheduler, SlurmJobs, Sources, Workers
from rankscope._cli.terminal import warn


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
    from rankscope._app.replay import replay_changes
    from rankscope._base.engine import open_engine
    from rankscope._cli.quantities import amount

    link_factor = amount("--links", links.strip().removesuffix("x"))
    kernel_factor = amount("--kernels", kernels.strip().removesuffix("x"))
    families = [name.strip().lower() for typed in family or () for name in typed.split(",")]
    with open_engine(workers, scheduler, slurm_jobs, sbatch or ()) as engine:
        rows, conclusions = replay_changes(
            sources, engine, warn, links=link_factor, kernels=kernel_factor, families=families
        )
    show(rows, format, conclusions)
