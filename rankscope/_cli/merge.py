from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from rankscope._cli.source_options import Sbatch, Scheduler, SlurmJobs, Sources, Workers
from rankscope._cli.terminal import warn


def merge(
    sources: Sources,
    out: Annotated[Path, typer.Option(metavar="STORE.h5", help="The store to write.")],
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm_jobs: SlurmJobs = None,
    sbatch: Sbatch = None,
) -> None:
    """Merge traces into one HDF5 store.

    Under mpirun or srun, the ranks share the files.

    \b
    rankscope merge traces/ --out job.h5
    """
    from rankscope._app.sources import warn_of_gaps
    from rankscope._base.engine import Mapper, open_engine
    from rankscope._base.mpi import MpiEngine, launched_tasks
    from rankscope._pipeline.merge.cache import merge_into

    with ExitStack() as stack:
        engine: Mapper
        if launched_tasks() > 1:
            engine = ranks = MpiEngine()
            if not ranks.is_leader:
                ranks.serve()
                return
            stack.callback(ranks.close)
        else:
            engine = stack.enter_context(open_engine(workers, scheduler, slurm_jobs, sbatch or ()))
        warn_of_gaps(merge_into(sources, out, engine), warn)
    print(out)
