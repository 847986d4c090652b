"""The commands that launch a training under a profiler: `run` and `record`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rankscope._cli import options, terminal
from rankscope.errors import RankscopeError


def run(
    words: Annotated[
        list[str] | None, Argument(metavar="CAMPAIGN.yaml | JOB.sbatch | -- COMMAND")
    ] = None,
    ranks: Annotated[str | None, Option(metavar="1,2,4", help="Numbers of ranks.")] = None,
    nodes: Annotated[str | None, Option(metavar="1,2", help="Numbers of nodes.")] = None,
    ranks_per_node: Annotated[
        str | None, Option(metavar="K", help="By default one for each GPU.")
    ] = None,
    profiler: Annotated[
        str | None,
        Option(
            metavar="torch,nsys", help=f"A run of each, but one for torch,perf: {options.PROFILERS}"
        ),
    ] = None,
    profiled_ranks: options.ProfiledRanks = None,
    profiler_options: options.ProfilerOptions = None,
    repeats: Annotated[str | None, Option(metavar="N", help="Runs of each size.")] = None,
    launcher: Annotated[
        str | None, Option(metavar="tasks|mpi|node|once", help="By default from the command.")
    ] = None,
    finish: Annotated[
        bool, Option("--finish", help="Let the training run on after the profiled steps.")
    ] = False,
    writable: Annotated[
        list[str] | None, Option(metavar="PATH", help="Let the runs change this for real.")
    ] = None,
    probe: Annotated[
        bool, Option("--probe", help="Also time collectives and links on the run's nodes.")
    ] = False,
    out: options.Out = None,
    site: options.Site = None,
    account: options.Account = None,
    partition: options.Partition = None,
    time: options.Time = None,
    gpus_per_node: Annotated[str | None, Option(metavar="G", help="GPUs on each node.")] = None,
    cpus_per_task: Annotated[str | None, Option(metavar="C", help="CPUs for one rank.")] = None,
    sbatch: options.Sbatch = None,
    budget: options.Budget = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the scripts and the cost, and start nothing.")
    ] = False,
    detach: options.Detach = False,
) -> None:
    """Profile a training at several sizes, and write a report.

    \b
    rankscope run --ranks 1,2,4 -- python train.py
    rankscope run --nodes 1,2,4 job.sbatch
    rankscope run campaign.yaml --site perlmutter --account m1234 --detach
    """
    from rankscope._app.run import start
    from rankscope._pipeline.campaign import batch_script, documents, overrides, sites

    words = words or []
    if ranks and nodes:
        raise RankscopeError("Give --ranks or --nodes, not both. --ranks-per-node links them.")
    is_yaml = bool(words) and words[0].endswith((".yaml", ".yml"))
    if words and not (ranks or nodes or is_yaml) and batch_script.has_directives(Path(words[0])):
        raise RankscopeError(f"Give the sizes to run: rankscope run --nodes 1,2,4 {words[0]}")
    suffix = Path(words[0]).suffix if len(words) == 1 else None
    if suffix in (".yaml", ".yml") or (suffix not in (None, ".py", ".sh") and not (ranks or nodes)):
        document, home = documents.read(Path(words[0])), Path(words[0]).parent
    elif words and (ranks or nodes):
        document, home = documents.Document("", {"command": words}), Path()
    else:
        raise RankscopeError(
            "Give a campaign file, or sizes and a command: "
            "rankscope run --ranks 1,2 -- python train.py"
        )
    flags: dict[documents.Key, object] = {
        ("matrix", "ranks"): ranks,
        ("matrix", "nodes"): nodes,
        ("ranks_per_node",): ranks_per_node,
        ("profilers",): profiler,
        ("profiled_ranks",): profiled_ranks,
        ("profiler_options",): profiler_options,
        ("repeats",): repeats,
        ("launcher",): launcher,
        ("window", "stop"): False if finish else None,
        ("writable",): writable and [str(Path(path).absolute()) for path in writable],
        ("probe",): probe or None,
        ("site",): site and sites.as_typed_here(site),
        ("gpus_per_node",): gpus_per_node,
        ("cpus_per_task",): cpus_per_task,
        **options.job_flags(account, partition, time, sbatch, budget),
    }
    document = overrides.with_flags(document, flags)
    raise Exit(start(document, home, out, terminal, dry_run=dry_run, detach=detach))


def record(
    command: Annotated[list[str], Argument(metavar="-- COMMAND")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets one run for each launch.")],
    profiler: Annotated[str, Option(metavar="NAME", help=options.PROFILERS)] = "torch",
    profiled_ranks: options.ProfiledRanks = None,
    profiler_options: options.ProfilerOptions = None,
    config: Annotated[
        str, Option(metavar="LABEL", help="Names the runs, and lets numbers follow the size.")
    ] = "default",
    max_traced_ranks: Annotated[int, Option(min=1, help="The rest are timed only.")] = 64,
) -> None:
    """Profile a command inside your own job script.

    It runs to its end, with its own status. Each job that it submits becomes a run.

    \b
    srun rankscope record --out DIR -- python train.py
    rankscope report DIR --out DIR/report
    """
    from rankscope._app.quantities import parsed
    from rankscope._app.record import record_command
    from rankscope._pipeline.campaign import profiler_values

    profiler = parsed("--profiler", profiler_values.single, profiler)
    ranks = (
        parsed("--profiled-ranks", profiler_values.ranks, profiled_ranks)
        if profiled_ranks
        else None
    )
    further = parsed("--profiler-options", profiler_values.options, profiler_options or [])
    for other in further.keys() - set(profiler.split("+")):
        raise RankscopeError(f"--profiler-options: the profiler is {profiler}, not {other}.")
    own = next(iter(further.values()), [])
    raise Exit(
        record_command(command, out, profiler, own, ranks, max_traced_ranks, config, terminal)
    )
