"""The scripts of an attempt: what sbatch is asked for, what starts the tasks, and one task."""

import math
import re
import shlex
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

from rankscope._pipeline.campaign import inherited, job_shape, launchers, placeholders, templates
from rankscope._pipeline.campaign.attempt import Attempt, Where
from rankscope._pipeline.campaign.folder import RunRecord, capture_folder, ranks_folder
from rankscope._pipeline.campaign.plan import Plan, placeholder_values
from rankscope._pipeline.campaign.protected_runs import is_protected
from rankscope._pipeline.campaign.spec import Launcher
from rankscope._pipeline.campaign.wrapper import Wrapping
from rankscope._pipeline.capture import deploy, lightning_sizes, protected, wrapped
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.capture.settings import Settings
from rankscope._pipeline.slurm import binding, controller, environment, sbatch, syntax

_OF_TASKS = re.compile("TASKS|NPROCS|PER_TASK")
_WITH_CAPTURE = 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"'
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
    """Return tasks on a node, and the CPUs of each."""
    per_node, cpus = run.ranks // run.nodes, plan.cpus_per_rank
    is_launcher = style == "once" and plan.job_script and not plan.job_script.task_per_rank
    return (1, per_node * (cpus or 1)) if style == "node" or is_launcher else (per_node, cpus)


def _places_ranks(plan: Plan) -> bool:
    """Return whether each rank is a task of srun, to which the site's binding applies."""
    by_script = bool(plan.job_script and plan.job_script.sets_rank)
    return not plan.is_local and (by_script or plan.program.style in ("tasks", "mpi"))


def _cpu_bind(plan: Plan, run: RunRecord) -> str | None:
    if plan.site.cpu_bind and _places_ranks(plan):
        return binding.for_tasks(plan.site.cpu_bind, run.ranks // run.nodes)
    return None


def _masks(plan: Plan) -> str | None:
    """Return the binding of a task for each rank, if it names the CPUs. `srun` may give it too."""
    chosen = syntax.parse(plan.site.srun, "srun")[0].get("cpu-bind", plan.site.cpu_bind)
    return chosen if binding.entries(chosen) and _places_ranks(plan) else None


def _threads(plan: Plan) -> int:
    """Return the threads of one rank, which are the same at every size."""
    bound = binding.cpus_per_task(_masks(plan))
    return min(filter(None, [plan.cpus_per_rank, bound]), default=1)


def run_request(folder: Path, plan: Plan, run: RunRecord) -> sbatch.JobRequest:
    site, attempt = plan.site, Attempt.of(folder, run)
    tasks, cpus = _tasks(plan, run, plan.program.style)
    shifter = site.container if site.container and site.container.kind == "shifter" else None
    wanted = {
        "job-name": plan.job_name,
        "comment": run.name,
        "nodes": run.nodes,
        "ntasks-per-node": tasks,
        "cpus-per-task": cpus,
        **site.node_options,
        "time": sbatch.minutes(site.time or timedelta()),
        "image": shifter and shifter.image,
        "export": "ALL",
    }
    options = {name: str(value) for name, value in wanted.items() if value}
    if _masks(plan) and "oversubscribe" not in site.sbatch:
        options["exclusive"] = ""  # A task cannot be bound to CPUs that its job lacks.
    # Slurm's own requeue would run a second time into the first attempt's files.
    options |= site.placement | {"no-requeue": ""}
    if plan.job_script and (hosts := options.get("nodelist")):
        # Slurm refuses a list of more nodes than the job has.
        options["nodelist"] = ",".join(controller.host_names(hosts)[: run.nodes]) or hosts
    if plan.one_at_a_time:
        options["dependency"] = ",".join(filter(None, [options.get("dependency"), "singleton"]))
    return sbatch.JobRequest(
        attempt.folder, f"exec {shlex.join(supervisor_command(attempt))}", options
    )


def follow_up_name(plan: Plan) -> str:
    return f"{plan.job_name}-follow-up"


def follow_up_command(folder: Path) -> list[str]:
    return own_command("rankscope", "resume", folder, "--follow-up")


def follow_up_request(folder: Path, plan: Plan, after: list[str]) -> sbatch.JobRequest:
    site = plan.site
    options = site.placement
    if plan.job_script:
        options.pop("nodelist", None)
    if site.follow_up.sbatch is not None:
        options = {k: v for k, v in options.items() if k == "account"} | site.follow_up.sbatch
    options |= {
        "job-name": follow_up_name(plan),
        "ntasks": "1",
        "time": str(sbatch.minutes(site.follow_up.time)),
        "export": "ALL",
    }
    if cpus := site.follow_up.cpus or plan.cpus_per_rank:
        options["cpus-per-task"] = str(cpus)
    if after:
        # Not afterok, which would pend for ever behind a run that failed.
        options["dependency"] = f"afterany:{':'.join(after)}"
    command = f"exec {shlex.join(follow_up_command(folder))}"
    return sbatch.JobRequest(folder / "follow-up", command, options)


def _container(folder: Path, plan: Plan) -> tuple[list[str], list[str]]:
    """Return options for srun, and the words that go before a task."""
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
    # It confines the step to that many CPUs, even with --whole, and masks name others.
    if cpus and not _masks(plan):
        words.append(f"--cpus-per-task={cpus}")  # since Slurm 22.05, not inherited from sbatch
    if cpu_bind := _cpu_bind(plan, run):
        words.append(f"--cpu-bind={cpu_bind}")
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
        tool_options=wrapping.options if wrapping.profiler.attached else [],
        warmup_steps=window.warmup,
        timed_steps=window.timed,
        profiled_steps=window.profiled,
        traced_ranks=wrapping.ranks,
        native=wrapping.native,
        sole_script=wrapping.sole_script,
        staging_dir=plan.site.staging_dir,
        probe=plan.campaign.probe,
        changes=run.changes,
        programs=inherited.own_programs(),
        overtime_s=_overtime_s(plan, run),
        **window.model_dump(exclude={"warmup", "timed", "profiled", "overtime_s"}),
    )
    return deploy.environment(capture_folder(folder), settings, {})


def _overtime_s(plan: Plan, run: RunRecord) -> float:
    """Return none for a trial, a window that the user chose, or a profiler that stays loaded."""
    window = plan.campaign.window
    if plan.verifies or window.timed or not PROFILERS[run.profiler].is_only_in_window:
        return 0
    limit_s = 60 * sbatch.minutes(plan.site.time) if plan.site.time else math.inf
    return min(window.overtime_s, limit_s / 10)


def _setting(plan: Plan, run: RunRecord, style: Launcher) -> dict[str, Any]:
    """Return what a task is shown of the job: size, GPUs, and stand-ins for Slurm's commands."""
    script, site, per_node = plan.job_script, plan.site, run.ranks // run.nodes
    gpus = job_shape.gpus_in_use(plan, per_node)
    variables = job_shape.variables(plan, run.ranks, run.nodes)
    visible = gpus if gpus < site.gpus else None
    # Alone under accelerate, Hugging Face's Trainer would take a batch for every GPU in sight.
    is_alone = run.ranks == 1 < plan.sizes[-1][0] and _tool(plan) == "accelerate"
    if is_alone and plan.is_local and site.gpus_per_node is None:
        visible = 1
    # An image may lack bash, in which the stand-ins are written.
    in_container = site.container and not (script and style == "once")
    stand_ins = ["srun", "scontrol", "scancel"] if script else ["srun"] * is_protected(plan)
    stand_ins += [] if plan.campaign.window.stop else ["sbatch"]
    return {
        "script": script,
        "job": job_shape.shape(plan, run.ranks, run.nodes),
        "job_variables": variables,
        # Slurm counts the tasks of a step itself.
        "step_variables": {k: v for k, v in variables.items() if not _OF_TASKS.search(k)},
        "sizes_variable": lightning_sizes.VARIABLE,
        "protection_variables": (protected.SETTINGS_VARIABLE, protected.SCRATCH_VARIABLE),
        "visible_gpus": visible,
        "gpu_variables": environment.VISIBLE_GPUS,
        "stand_ins": [] if in_container else stand_ins,
        "options_with_value": syntax.WITH_VALUE,
        "letters_with_value": "".join(syntax.SHORT),
        "of_a_job": environment.OF_A_JOB.pattern.replace(r"\w", "[A-Za-z0-9_]"),
        "finds_the_cluster": environment.FINDS_THE_CLUSTER,
        "own_defaults": [
            name
            for name in ("PYTHONUNBUFFERED", "OMP_NUM_THREADS", *_trackers_off(plan))
            if name not in plan.variables | site.env
        ],
    }


def _tool(plan: Plan) -> str | None:
    return found[0] if (found := launchers.tool(plan.campaign.command)) else None


def _step_gpus(plan: Plan, where: Where) -> int:
    """Return the GPUs that steps in an allocation ask for on a node, or 0 to leave it to Slurm."""
    allocation = environment.allocation() if where == "allocation" else None
    return min(plan.site.gpus, allocation.gpus or 0) if allocation else 0


def _for_shell(words: list[str], values: dict[str, str]) -> list[str]:
    return [
        '"$rs_slots"' if word == launchers.VISIBLE_SLOTS else placeholders.for_shell(word, values)
        for word in words
    ]


def _trackers_off(plan: Plan) -> dict[str, str]:
    return {} if plan.campaign.trackers else _TRACKERS_OFF


def render(folder: Path, plan: Plan, run: RunRecord, where: Where) -> dict[Path, str]:
    attempt, values = Attempt.of(folder, run), placeholder_values(folder, run)
    horovod = plan.horovodrun
    typed = horovod.program if horovod else plan.campaign.command
    command = launchers.complete(typed, run.ranks, run.nodes, attempt.hostfile)
    srun_options, prefix = _container(folder, plan)
    wrapping = plan.wrapping(run.profiler, run.ranks)
    capture = _capture_variables(folder, plan, run, wrapping)
    env = _trackers_off(plan) | plan.site.env
    # An image may lack bash. Elsewhere dash would drop exported functions, such as `module`.
    shell = "/bin/sh" if plan.site.container else "bash"
    # A batch script stays outside the container, and the tasks of its srun go in.
    starts_tasks = plan.job_script is not None and wrapping.program.style == "once"
    task = ["bash"] if starts_tasks else [*prefix, shell]
    capture_path = capture.pop("PYTHONPATH")
    # An image may replace PYTHONPATH, so capture is put back inside it.
    inside = [*prefix, "/bin/sh", "-c", _WITH_CAPTURE, capture_path] if prefix else []
    setting = _setting(plan, run, wrapping.program.style)
    words = _for_shell(command, values)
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
        "capture_path": capture_path,
        "capture": capture | wrapping.variables(shell, attempt.wrap_script),
        "wrapping": wrapping,
        "place_names": wrapped.PLACE_NAMES,
        "names_slots": launchers.VISIBLE_SLOTS in command,
        "horovod_python": horovod and " ".join(_for_shell(horovod.python, values)),
        "horovod_options": horovod and " ".join(_for_shell(horovod.options, values)),
        "threads": _threads(plan),
        "cpu_bind": _cpu_bind(plan, run),
        "names_cpus": bool(_masks(plan)),
        "step_gpus": _step_gpus(plan, where),
        "default_env": {
            name: templates.with_variables(text, required=False)
            for name, text in plan.site.default_env.items()
        },
        "needs_hostfile": str(attempt.hostfile) in command,
        "srun": shlex.join([*_srun(plan, run, where, wrapping.program.style), *srun_options]),
        "task": shlex.join([*task, str(attempt.task_script)]),
        "campaign_folder": folder,
        "starts_tasks": starts_tasks,
        "site_srun": shlex.join([*plan.site.srun, *srun_options] if starts_tasks else []),
        "in_container": shlex.join(inside if starts_tasks else []),
    } | setting
    paths = [attempt.launch_script, attempt.task_script]
    stand_ins = setting["stand_ins"]
    paths += [attempt.folder / "slurm.sh"] if stand_ins else []
    paths += [attempt.folder / "prolog.sh"] if "srun" in stand_ins else []
    paths += [attempt.folder / "leave.sh"] if "sbatch" in stand_ins else []
    scripts = {path: templates.render(path.name, facts) for path in paths}
    if wrapping.placement != "nowhere":
        scripts[attempt.wrap_script] = wrapping.script(
            attempt.ranks, shell, plan.site.staging_dir, plan.campaign.window.stop, must_run=False
        )
    return scripts
