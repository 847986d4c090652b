"""Lists a folder's runs, where the jobs that a recorded command submitted take its place."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from rankscope._pipeline.campaign import diagnosis, labels, logs, origin, privacy, profiles, stalls
from rankscope._pipeline.campaign.attempt import Outcome, failure
from rankscope._pipeline.campaign.folder import RunRecord, ranks_folder, read_runs, run_folder
from rankscope._pipeline.capture.submitted import JOB_FILE
from rankscope._pipeline.readers.rank_record import RankRecord
from rankscope._pipeline.store.stalls.wording import in_brief

SUBMITTED = "submitted"
"""A file in the folder of a run whose command has called sbatch."""

STOPPED = Outcome(state="completed", reason="The job was stopped after steps had been timed.")
NO_JOB_YET = (
    "No job that the recorded command submitted has started Python under capture. If they have "
    "run, check that they keep the environment: no --export=NONE, and no PYTHONPATH of their own."
)

_SILENT_S = 600
"""A job that is killed tells nobody, but one that takes steps keeps touching a file."""
_ONLY_TIMED = "{} cannot follow into a submitted job, which was only timed. Put `record` inside it."


class _Job(msgspec.Struct, frozen=True):
    launcher: str
    job: str
    profiler: str
    tasks: int
    nodes: int
    job_id: str | None
    cluster: str | None


def runs_of(folder: Path) -> list[RunRecord]:
    started, jobs = {run.name: run for run in read_runs(folder)}, _jobs(folder)
    launchers = {job.launcher for job in jobs.values()}
    launchers |= {name for name in started if (run_folder(folder, name) / SUBMITTED).exists()}
    runs = [
        _settled(folder, run)
        for name, run in started.items()
        if name not in launchers or _trains(folder, name)
    ]
    # Beside its training, a job may run any number of helpers in Python.
    training = {job.job for name, job in jobs.items() if _trains(folder, name)}
    for name, job in jobs.items():
        is_helper = job.job in training or name in launchers or _is_a_snippet(folder, name)
        if name not in started and (not is_helper or _trains(folder, name)):
            first = name
            while first in jobs and jobs[first].launcher != first:
                first = jobs[first].launcher
            runs.append(_run_of(folder, name, job, started.get(first)))
    return runs


def has_submitted(folder: Path, name: str) -> bool:
    """Return whether the run's command submitted a job, and took no steps of its own."""
    named = (run_folder(folder, name) / SUBMITTED).exists()
    named = named or any(job.launcher == name for job in _jobs(folder).values())
    return named and not _trains(folder, name)


def _jobs(folder: Path) -> dict[str, _Job]:
    jobs = {}
    for path in sorted(folder.glob(f"runs/*/{JOB_FILE}")):
        with suppress(OSError, ValueError):
            jobs[path.parent.name] = msgspec.json.decode(path.read_bytes(), type=_Job)
    return jobs


def _trains(folder: Path, name: str) -> bool:
    """Return whether the run took steps or joined a group of ranks, which no launcher does."""
    ranks = ranks_folder(folder, name)
    if profiles.size_bytes(ranks) and not origin.read(ranks).words:
        return True  # A compiled program has nothing but its profile.
    return any(
        record.world_size or record.step_source not in (None, "whole")
        for record in diagnosis.read_records(ranks)
    )


def _is_a_snippet(folder: Path, name: str) -> bool:
    commands = origin.read(ranks_folder(folder, name)).words.values()
    return bool(commands) and all("-c" in words[:2] for words in commands)


def _run_of(folder: Path, name: str, job: _Job, launcher: RunRecord | None) -> RunRecord:
    out = ranks_folder(folder, name)
    records, own = diagnosis.read_records(out), origin.read(out)
    ranks = size(records, job.tasks)
    command = launcher.command if launcher else []
    if own.overrides is not None:
        command = [*_without_overrides(command), *own.overrides]
    run = RunRecord(
        name=name,
        config=launcher.config if launcher else labels.DEFAULT,
        command=command,
        ranks=ranks,
        nodes=len({record.host for record in records}) if len(records) == ranks else job.nodes,
        profiler=job.profiler,
        repeat=0,
        state="running",
        job_id=job.job_id,
        cluster=job.cluster,
        launcher=job.launcher,
    )
    if not (outcome := _outcome(out, records, ranks)):
        return _if_stalled(run, out, has_ended=False)
    privacy.close(*out.rglob("*"))
    reason = outcome.reason
    if launcher and launcher.profiler != job.profiler:
        reason = reason or _ONLY_TIMED.format(launcher.profiler)
    return run.but(
        state=outcome.state, cause=outcome.cause, reason=reason, last_lines=outcome.last_lines
    )


def _without_overrides(command: list[str]) -> list[str]:
    """Drop a Hydra sweep's overrides. Before the script, `-m` and `=` mean something else."""
    start = next((at + 1 for at, word in enumerate(command) if word.endswith(".py")), None)
    start = start or (3 if command[1:2] == ["-m"] else 1)
    own = (word for word in command[start:] if word not in ("-m", "--multirun"))
    return [*command[:start], *(word for word in own if "=" not in word or word[0] == "-")]


def _outcome(out: Path, records: list[RankRecord], ranks: int) -> Outcome | None:
    """Return the outcome of a submitted job, or None while it may still be measuring."""
    # Hydra catches what a job raises, so its records do not show that.
    first = origin.first_failure(out)
    was_caught = first is not None and origin.read(out).overrides is not None
    if was_caught or any(record.outcome == "crashed" for record in records):
        if first and ranks > 1:
            crash = diagnosis.of_recorded_failure(first, records, ranks)
            return diagnosis.with_hang(crash, out, ranks)
        return diagnosis.of_failed_task(
            logs.Witness("The job", None, first.traceback if first else "")
        )
    measured = diagnosis.of_records(records, ranks)
    if len(records) == ranks and all(record.outcome != "running" for record in records):
        return (diagnosis.reported(out) if measured.cause else profiles.problem(out)) or measured
    is_timed = not measured.cause and all_timed(records)
    if is_timed and any(record.trace for record in records):
        # The job may be running yet, so a pause is not its end.
        hung = diagnosis.with_hang(measured, out, ranks)
        return hung if hung.cause else measured
    if not _is_silent(out):
        return None
    lost = failure("lost", "The job was killed, or is stuck, before all ranks had timed steps.")
    return diagnosis.with_hang(STOPPED if is_timed else lost, out, ranks)


def all_timed(records: list[RankRecord]) -> bool:
    phases = ("timed", "profiled")
    return all(any(step.phase in phases for step in record.steps) for record in records)


def _settled(folder: Path, run: RunRecord) -> RunRecord:
    """Conclude a recorded run that has fallen silent after timing its steps."""
    # A job that sits out the SIGTERM of its time limit is killed, together with its `record`.
    out = ranks_folder(folder, run.name)
    if run.where or run.state != "running":
        return run
    is_silent = _is_silent(out)
    if (stalled := _if_stalled(run, out, is_silent)) is not run or not is_silent:
        return stalled
    records = diagnosis.read_records(out)
    ranks = size(records, run.ranks)
    if diagnosis.of_records(records, ranks).cause or not all_timed(records):
        return run
    nodes = len({record.host for record in records})
    reason = diagnosis.with_hang(STOPPED, out, ranks).reason
    return run.but(ranks=ranks, nodes=nodes, state=STOPPED.state, reason=reason)


def _if_stalled(run: RunRecord, out: Path, has_ended: bool) -> RunRecord:
    """Say so if the job stands still, or did when it was killed."""
    if not stalls.has_notes(out):
        return run
    ranks = size(diagnosis.read_records(out), run.ranks)
    if not (found := diagnosis.standstill_in(out, ranks, None)):
        return run
    stall = found.stall
    if not found.is_a_hang:
        return run if has_ended else run.but(reason=f"The job pauses. {in_brief(stall)}")
    state, cause = ("failed", "hang") if has_ended else (run.state, None)
    reason = f"The job {'hung' if has_ended else 'stands still'}. {in_brief(stall)}"
    return run.but(ranks=ranks, state=state, cause=cause, reason=reason)


def size(records: list[RankRecord], tasks: int) -> int:
    """Return the number of ranks. A task may be a launcher, so only the records may know it."""
    return max([tasks, *(record.world_size or record.rank + 1 for record in records)])


def _is_silent(out: Path) -> bool:
    times = [0.0]
    for path in (out, *out.glob("*")):
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return time.time() - max(times) > _SILENT_S
