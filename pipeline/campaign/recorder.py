"""Runs capture inside a job script that the user already has.

Under srun or mpirun every task runs this at once. None may fail or delay the job on our account.
"""

import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rankscope._pipeline.campaign import (
    diagnosis,
    inherited,
    logs,
    origin,
    privacy,
    profiles,
    recorded,
    submitters,
)
from rankscope._pipeline.campaign.attempt import Outcome, this_host
from rankscope._pipeline.campaign.folder import (
    FORMAT_VERSION,
    RunRecord,
    capture_folder,
    check_format,
    close_to_others,
    ranks_folder,
    run_folder,
    users_file_in,
    write_run,
)
from rankscope._pipeline.campaign.programs import Program
from rankscope._pipeline.campaign.wrapper import Wrapping, traced_ranks
from rankscope._pipeline.capture import deploy, wrapped
from rankscope._pipeline.capture.identity import launched_as
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.capture.settings import Settings
from rankscope._pipeline.capture.submitted import NO_STEP, current_job
from rankscope._pipeline.readers.rank_record import RankRecord

_WAIT_FOR_RANKS_S = 30
_WAIT_FOR_CULPRIT_S = 3
_OUR_NAMES = ("runs", "capture", "store.h5")
# The job gets the PATH that it would have had.
_SBATCH = """#!/bin/sh
rs_path=:$PATH:
case $rs_path in *:{own}:*)
    rs_path=${{rs_path%%:{own}:*}}:${{rs_path#*:{own}:}}
    rs_path=${{rs_path#:}}
    PATH=${{rs_path%:}}
    sbatch "$@" || exit
    touch {mark} 2>/dev/null
    exit 0
esac
exec {real} "$@"
"""


def _run_name(tasks: int) -> str:
    """Return a name that all the tasks of one launch share, and no other launch has."""
    env = os.environ
    job = f"job{env['SLURM_JOB_ID']}" if "SLURM_JOB_ID" in env else this_host()
    if restarts := env.get("SLURM_RESTART_COUNT"):
        job += f"-restart{restarts}"
    if tasks == 1:
        return f"{job}-{_birth(os.getpid())}"
    if "OMPI_COMM_WORLD_RANK" in env and (world := env.get("PMIX_NAMESPACE")):
        return f"mpi-{hashlib.sha256(world.encode()).hexdigest()[:8]}"
    if int(env.get("SLURM_STEP_ID", NO_STEP)) < NO_STEP:
        return f"{job}.{env['SLURM_STEP_ID']}"
    return f"{job}-{_birth(os.getppid())}"


def _birth(pid: int) -> str:
    """Return a process's id with its start, since ids come round again, in a container always."""
    return f"{pid}-{psutil.Process(pid).create_time():.0f}"


def _claim(folder: Path) -> None:
    """Make the folder one of rankscope's. Every task does so before it writes anything else."""
    folder.mkdir(parents=True, exist_ok=True)
    if name := users_file_in(folder, _OUR_NAMES):
        raise ValueError(f"it holds {name}, which rankscope did not write")
    check_format(folder)
    if not (folder / "campaign.json").exists():
        marker = json.dumps({"format_version": FORMAT_VERSION}).encode()
        privacy.write(folder / "campaign.json", marker)
    privacy.make_folder(folder / "runs")
    close_to_others(folder)


def begin(folder: Path, command: list[str], profiler: str, config: str) -> RunRecord:
    env, place = os.environ, launched_as(os.environ)
    as_text = [os.fsencode(word).decode(errors="replace") for word in command]
    run = RunRecord(
        name=_run_name(place.size),
        config=config,
        command=as_text,
        ranks=place.size,
        nodes=int(env.get("SLURM_STEP_NUM_NODES") or env.get("SLURM_JOB_NUM_NODES") or 1),
        profiler=profiler,
        repeat=0,
        state="running",
        job_id=env.get("SLURM_JOB_ID"),
        cluster=env.get("SLURM_CLUSTER_NAME"),
    )
    _claim(folder)
    ranks_folder(folder, run.name).mkdir(parents=True, exist_ok=True)
    deploy.deploy(capture_folder(folder))
    if place.rank == 0:
        origin.note_variables(ranks_folder(folder, run.name), env)
        origin.note_launch(ranks_folder(folder, run.name), command, Path.cwd())
        write_run(folder, run)
    return run


def _only_submits(program: Program) -> bool:
    if Path(program.command[0]).name == "sbatch" or submitters.how(program.command, Path.cwd()):
        return True
    runs_more = program.executable or program.shows_python() or program.in_script()
    return not runs_more and program.shows("sbatch ")


def wrapping_for(
    command: list[str], profiler: str, options: list[str], chosen: list[int] | None, cap: int
) -> Wrapping:
    here, path, tasks = Path.cwd(), os.environ.get("PATH"), launched_as(os.environ).size
    # A launcher's ranks cannot be counted beforehand, so the first ones are profiled.
    ranks = chosen or traced_ranks(tasks, cap) or [*range(cap)]
    program = Program(command, here, path)
    if _only_submits(program):
        # As behind any launcher, each Python that it starts puts itself under the tool.
        program = Program(command, here, path, "once", declared_native=False)
    return Wrapping(program, PROFILERS[profiler], options, ranks)


def _watching_sbatch(folder: Path) -> dict[str, str]:
    """Return the PATH on which `sbatch` is a script that calls the real one and leaves a mark."""
    # The mark keeps the time of a command that only submits from being taken for a run.
    if not (real := shutil.which("sbatch")):
        return {}
    own = privacy.make_folder(folder / "bin")
    paths = {"own": own, "mark": folder / recorded.SUBMITTED, "real": real}
    text = _SBATCH.format(**{name: shlex.quote(str(path)) for name, path in paths.items()})
    privacy.write(own / "sbatch", os.fsencode(text))
    (own / "sbatch").chmod(0o700)
    return {"PATH": f"{own}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}


def prepare(folder: Path, run: RunRecord, wrapping: Wrapping) -> tuple[list[str], dict[str, str]]:
    """Return the command to execute, and the variables to add."""
    out, command = ranks_folder(folder, run.name), wrapping.program.command
    settings = Settings(
        out_dir=str(out),
        profiler=run.profiler,
        tool_options=wrapping.options if wrapping.profiler.attached else [],
        stop=False,
        snapshots=wrapping.profiler.uses_torch,
        traced_ranks=wrapping.ranks,
        native=wrapping.native,
        sole_script=wrapping.sole_script,
        programs=inherited.own_programs(),
        job=current_job(os.environ),
    )
    variables = deploy.environment(capture_folder(folder), settings, os.environ)
    if run.ranks == 1:
        variables |= _watching_sbatch(run_folder(folder, run.name))
    if wrapping.placement == "nowhere":
        return command, variables
    # One for each task: their commands may differ, and none may replace a script that is running.
    script = run_folder(folder, run.name) / "wrappers" / f"{launched_as(os.environ).rank}.sh"
    script.parent.mkdir(exist_ok=True)
    shell = shutil.which("bash") or "/bin/sh"
    text = wrapping.script(out, shell, staging_dir=None, stops=False, must_run=True)
    privacy.write(script, text.encode(errors="surrogateescape"))
    variables |= wrapping.variables(shell, script) | {wrapped.TASK_VARIABLE: wrapped.place_marks()}
    return wrapping.command(command, shell, str(script)), variables


def _to_signal(child: psutil.Process, command: list[str], out: Path | None) -> list[psutil.Process]:
    """Return the processes to signal: not the wrapper, a shell that would sit on the signal."""
    if out is None or command[1] not in child.cmdline():
        return [child]
    # nsys passes on SIGTERM, but dies of the others.
    program = profiles.wrapped_program(out, launched_as(os.environ).rank)
    return [program] if program else child.children() or [child]


def execute(command: list[str], extra: dict[str, str], wrapper_out: Path | None = None) -> int:
    """Run the command, and return its status as a shell gives it."""
    # `wrapper_out` is the `ranks/` of a command that is wrapped.
    # MPI reaches its launcher through an inherited descriptor, so none may be closed.
    child = subprocess.Popen(command, env=os.environ | extra, close_fds=False)

    def pass_on(number: int, _: object) -> None:
        with suppress(psutil.Error):
            for process in _to_signal(psutil.Process(child.pid), command, wrapper_out):
                with suppress(psutil.Error):  # One may have ended since it was listed.
                    process.send_signal(number)

    # A terminal, and Slurm in a step, signal every process, and a second signal can do harm.
    in_step = int(os.environ.get("SLURM_STEP_ID", NO_STEP)) < NO_STEP
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN if in_step else pass_on)
    status = child.wait()
    return status if status >= 0 else 128 - status


def _measured(out: Path, records: list[RankRecord], ranks: int, wrapping: Wrapping) -> Outcome:
    if unstarted := profiles.problem(out, before_start=True):
        return unstarted
    outcome = diagnosis.of_records(records, ranks, wrapping.native)
    if outcome.cause:
        return diagnosis.reported(out) or outcome
    # A rank that is still saving its profile is not waited for.
    due = set(wrapping.ranks or ()) & set(range(ranks)) - profiles.busy_ranks(out)
    lacking = profiles.shortfall(out, wrapping.profiler.name, sorted(due), records)
    return lacking or outcome


def _outcome(
    measured: Outcome, out: Path, records: list[RankRecord], status: int, tasks: int
) -> Outcome:
    if not status:
        return measured
    first, timed = origin.first_failure(out), recorded.all_timed(records)
    # The usual end of a long training is its time limit, hours after the measurement.
    is_told = status - 128 in (signal.SIGTERM, signal.SIGINT) or origin.was_signalled(out)
    is_stopped = is_told and (not first or first.is_echo)
    if is_stopped and timed and not measured.cause:
        outcome = recorded.STOPPED
    elif first and not is_stopped:
        outcome = diagnosis.of_recorded_failure(first, records, tasks)
    else:
        who = f"Task {launched_as(os.environ).rank} on {this_host()}"
        outcome = diagnosis.of_failed_task(
            logs.Witness(who, status, first.traceback if first else "")
        )
    return diagnosis.with_hang(outcome, out, recorded.size(records, tasks))


def _await_the_culprit(out: Path) -> None:
    """Give the task that failed first a moment to say so, if this one only lost its peer."""
    deadline = time.monotonic() + _WAIT_FOR_CULPRIT_S
    while time.monotonic() < deadline:
        first = origin.first_failure(out)
        if not (first and first.is_echo and first.traceback):
            return
        time.sleep(0.2 + launched_as(os.environ).size / 100)


def finish(folder: Path, run: RunRecord, status: int, wrapping: Wrapping) -> Outcome | None:
    """Write and return the run's verdict, in the first task to fail or else in task 0."""
    task, verdict = launched_as(os.environ).rank, run_folder(folder, run.name) / "verdict"
    out = ranks_folder(folder, run.name)
    if status and not verdict.exists():
        origin.note_exit(out, status)
        if run.ranks > 1:
            _await_the_culprit(out)
    if (task and not status) or verdict.exists():
        return None
    deadline = time.monotonic() + (0 if status else _WAIT_FOR_RANKS_S)
    while True:
        records = diagnosis.read_records(out)
        ranks = recorded.size(records, run.ranks)
        ended = sum(record.outcome != "running" for record in records)
        done = ended >= ranks and not profiles.busy_ranks(out)
        if not records or done or verdict.exists() or time.monotonic() > deadline:
            break
        time.sleep(0.2 + ranks / 100)
    outcome = _outcome(_measured(out, records, ranks, wrapping), out, records, status, run.ranks)
    wall_s = time.time() - psutil.Process().create_time()
    run = run.but(
        wall_s=wall_s, output_bytes=profiles.size_bytes(out), last_lines=outcome.last_lines
    )
    run = run.but(ranks=ranks, state=outcome.state, cause=outcome.cause, reason=outcome.reason)
    if len(records) == ranks:
        run = run.but(nodes=len({record.host for record in records}))
    with suppress(FileExistsError):
        verdict.touch(exist_ok=False)
        write_run(folder, run)
        profiles.remove_secrets(out, run.profiler)
        return outcome
    return None
