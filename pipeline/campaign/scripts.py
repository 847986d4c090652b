"""The scripts of an attempt: what sbatch is asked for, what starts the tasks, and one task."""

import shlex
import sys
from datetime import timedelta
from pathlib import Path

from rankscope._pipeline.campaign import launchers, placeholders, slurm, templates
from rankscope._pipeline.campaign.attempt import Attempt, Where
from rankscope._pipeline.campaign.folder import RunRecord, capture_folder, ranks_folder
from rankscope._pipeline.campaign.plan import Plan, placeholder_values
from rankscope._pipeline.campaign.sites import Site
from rankscope._pipeline.campaign.spec import Launcher
from rankscope._pipeline.campaign.wrapping import Wrapping
from rankscope._pipeline.capture import deploy, wrapped
from rankscope._pipeline.capture.settings import Settings

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}


def own_command(module: str, *arguments: str | Path) -> list[str]:
    # -P keeps the working folder, where a user may have a `random.py`, off the import path.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def supervisor_command(attempt: Attempt) -> list[str]:
    return own_command("rankscope._pipeline.campaign.supervisor", attempt.folder)


def _tasks(plan: Plan, run: RunRecord, style: Launcher) -> tuple[int, int | None]:
    """Tasks on a node, and the CPUs of each."""
    per_node, cpus = run.ranks // run.nodes, plan.cpus_per_rank
    return (1, per_node * (cpus or 1)) if style == "node" else (per_node, cpus)


def _placement(site: Site) -> dict[str, str]:
    named = {
        "account": site.account,
        "partition": site.partition,
        "qos": site.qos,
        "constraint": site.constraint,
    }
    return {name: value for name, value in named.items() if value} | site.sbatch


def run_request(folder: Path, plan: Plan, run: RunRecord) -> slurm.Request:
    site, attempt = plan.site, Attempt.of(folder, run)
    tasks, cpus = _tasks(plan, run, plan.program.style)
    shifter = site.container if site.container and site.container.kind == "shifter" else None
    wanted = {
        "job-name": plan.job_name,
        "comment": run.name,
        "nodes": run.nodes,
        "ntasks-per-node": tasks,
        "cpus-per-task": cpus,
        "gpus-per-node": None if site.gpus_by_option else site.gpus,
        "mem": site.memory,
        "time": slurm.minutes(site.time or timedelta()),
        "image": shifter and shifter.image,
        "export": "ALL",
    }
    options = {name: str(value) for name, value in wanted.items() if value}
    # Slurm's own requeue would run a second time into the first attempt's files.
    options |= _placement(site) | {"no-requeue": ""}
    if plan.one_at_a_time:
        options["dependency"] = ",".join(filter(None, [options.get("dependency"), "singleton"]))
    return slurm.Request(attempt.folder, f"exec {shlex.join(supervisor_command(attempt))}", options)


def follow_up_name(plan: Plan) -> str:
    return f"{plan.job_name}-follow-up"


def follow_up_command(folder: Path) -> list[str]:
    return own_command("rankscope", "resume", folder, "--follow-up")


def follow_up_request(folder: Path, plan: Plan, after: list[str]) -> slurm.Request:
    site = plan.site
    options = _placement(site)
    if site.follow_up.sbatch is not None:
        options = {k: v for k, v in options.items() if k == "account"} | site.follow_up.sbatch
    options |= {
        "job-name": follow_up_name(plan),
        "ntasks": "1",
        "time": str(slurm.minutes(site.follow_up.time)),
        "export": "ALL",
    }
    if cpus := site.follow_up.cpus or plan.cpus_per_rank:
        options["cpus-per-task"] = str(cpus)
    if after:
        # Not afterok, which would pend for ever behind a run that failed.
        options["dependency"] = f"afterany:{':'.join(after)}"
    command = f"exec {shlex.join(follow_up_command(folder))}"
    return slurm.Request(folder / "follow-up", command, options)


def _container(folder: Path, plan: Plan) -> tuple[list[str], list[str]]:
    """Options for srun, and the words that go before a task."""
    site, container = plan.site, plan.site.container
    if container is None:
        return [], []
    mounts = [str(folder), str(plan.workdir), *container.mounts]
    if container.kind == "pyxis":
        pairs = ",".join(mount if ":" in mount else f"{mount}:{mount}" for mount in mounts)
        return [
            f"--container-image={container.image}",
            f"--container-mounts={pairs}",
            *container.options,
        ], []
    if container.kind == "shifter":
        # Shifter shows a centre's file systems by itself, and refuses to mount over them.
        volumes = [f"--volume={mount}" for mount in container.mounts if ":" in mount]
        return [], ["shifter", f"--image={container.image}", *volumes, *container.options]
    binds = [word for mount in dict.fromkeys(mounts) for word in ("--bind", mount)]
    gpus = site.container_gpu_options if site.gpus else []
    return [], [container.kind, "exec", *gpus, *binds, *container.options, container.image]


def _srun(plan: Plan, run: RunRecord, where: Where, style: Launcher) -> list[str]:
    site, (tasks, cpus) = plan.site, _tasks(plan, run, style)
    words = [
        f"--nodes={run.nodes}",
        f"--ntasks={run.nodes * tasks}",
        f"--ntasks-per-node={tasks}",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--export=ALL",
    ]
    if cpus:
        words.append(f"--cpus-per-task={cpus}")  # since Slurm 22.05, not inherited from sbatch
    if site.cpu_bind and style != "node":
        words.append(f"--cpu-bind={site.cpu_bind}")
    if site.mpi:
        words.append(f"--mpi={site.mpi}")
    if where == "allocation":
        words.append("--overlap")  # the user's shell may itself be a step that holds the CPUs
    return [*words, *site.srun]


def _capture_variables(
    folder: Path, plan: Plan, run: RunRecord, wrapping: Wrapping
) -> dict[str, str]:
    window = plan.campaign.window
    settings = Settings(
        out_dir=str(ranks_folder(folder, run.name)),
        profiler=run.profiler,
        warmup_steps=window.warmup,
        timed_steps=window.timed,
        profiled_steps=window.profiled,
        stop=window.stop,
        step_source=window.step_source,
        traced_ranks=wrapping.ranks,
        native=wrapping.native,
        sole_script=wrapping.sole_script,
        staging_dir=plan.site.staging_dir,
        record_shapes=window.record_shapes,
        modules=window.modules,
        with_stack=window.with_stack,
        profile_memory=window.profile_memory,
        horovod_timeline=window.horovod_timeline,
        probe=plan.campaign.probe,
        changes=run.changes,
    )
    return deploy.environment(capture_folder(folder), settings, {})


def render(folder: Path, plan: Plan, run: RunRecord, where: Where) -> dict[Path, str]:
    attempt, values = Attempt.of(folder, run), placeholder_values(folder, run)
    command = launchers.complete(plan.campaign.command, run.nodes, attempt.hostfile)
    srun_options, prefix = _container(folder, plan)
    wrapping = plan.wrapping(run.profiler, run.ranks)
    capture = _capture_variables(folder, plan, run, wrapping)
    env = ({} if plan.campaign.trackers else _TRACKERS_OFF) | plan.site.env
    # An image may lack bash. Elsewhere dash would drop exported functions, such as `module`.
    shell = "/bin/sh" if plan.site.container else "bash"
    words = [placeholders.for_shell(word, values) for word in command]
    wrapper = shlex.quote(str(attempt.wrap_script))
    facts = {
        "plan": plan,
        "run": run,
        "attempt": attempt,
        "where": where,
        "style": wrapping.program.style,
        "hides_launcher": launchers.tool(command) is None,
        "program": placeholders.fill(command[0], values),
        "command": " ".join(wrapping.command(words, shell, wrapper)),
        "env": {name: placeholders.for_shell(text, values) for name, text in env.items()},
        "capture_path": capture.pop("PYTHONPATH"),
        "capture": capture | wrapping.variables(shell, attempt.wrap_script),
        "wrapping": wrapping,
        "place_names": wrapped.PLACE_NAMES,
        "needs_hostfile": str(attempt.hostfile) in command,
        "srun": shlex.join([*_srun(plan, run, where, wrapping.program.style), *srun_options]),
        "task": shlex.join([*prefix, shell, str(attempt.task_script)]),
    }
    scripts = {
        path: templates.render(path.name, facts)
        for path in (attempt.launch_script, attempt.task_script)
    }
    if wrapping.placement != "nowhere":
        scripts[attempt.wrap_script] = wrapping.script(
            attempt.ranks, shell, plan.site.staging_dir, plan.campaign.window.stop, must_run=False
        )
    return scripts
