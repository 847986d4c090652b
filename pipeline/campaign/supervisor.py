"""Runs one attempt, in a batch job or on this machine, and ends it when it stops being useful."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from rankscope._pipeline.campaign import (
    diagnosis,
    disk,
    origin,
    profiles,
    protected_runs,
    redaction,
    stalls,
)
from rankscope._pipeline.campaign.attempt import Attempt, Order
from rankscope._pipeline.campaign.diagnosis import Stop
from rankscope._pipeline.capture.stop import STOPPED
from rankscope._pipeline.protection import sweep
from rankscope._pipeline.protection.overlay import Overlay
from rankscope._pipeline.readers.rank_record import RankRecord
from rankscope._pipeline.slurm import controller

_LINGER_S = 10
"""How long a launch may outlive the crash of one rank, or the early stop of all."""
_KILL_AFTER_S = 5
_LAUNCH_S = 60
"""Launchers and Python itself take a while to start, of which nothing tells."""
_SIGNS = (".progress", ".alive", ".log", ".record.json")


class _Activity:
    """What the ranks have written. Only changes count, since the nodes' clocks may differ."""

    def __init__(self, attempt: Attempt) -> None:
        self._folders = (attempt.ranks, attempt.logs)
        self._ranks = attempt.ranks
        self._seen: dict[Path, tuple[int, int]] = {}
        self.records: dict[Path, RankRecord] = {}
        self.changed_at = self.starting_at = time.monotonic()

    @property
    def has_capture(self) -> bool:
        return bool(self.records) or stalls.has_notes(self._ranks)

    def look(self) -> None:
        for path in (path for folder in self._folders for path in folder.iterdir()):
            if path.name.endswith(_SIGNS) and self._changed(path):
                if path.suffix == ".alive":
                    self.starting_at = time.monotonic()
                # A sampler keeps the record of a hung rank fresh, so that is no sign of life.
                if path.suffix != ".json" or path not in self.records:
                    self.changed_at = time.monotonic()
                if path.suffix == ".json" and (record := diagnosis.read_record(path)):
                    self.records[path] = msgspec.structs.replace(record, steps=[], context={})

    def _changed(self, path: Path) -> bool:
        with suppress(OSError):
            status = path.stat()
            before, self._seen[path] = self._seen.get(path), (status.st_mtime_ns, status.st_size)
            return before != self._seen[path]
        return False

    def is_over(self, order: Order) -> bool:
        records = self.records.values()
        crashed = any(record.outcome == "crashed" for record in records)
        gave_up = order.stops_early and diagnosis.reported(self._ranks) is not None
        stopped = diagnosis.all_stopped(records, order.ranks)
        return crashed or gave_up or (stopped and not profiles.busy_ranks(self._ranks))


def _free_port() -> int:
    """Return a free port below the range from which outgoing connections get theirs."""
    for port in random.sample(range(20000, 30000), 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            break
    return port


def _reason_to_stop(order: Order, activity: _Activity, elapsed_s: float) -> Stop | None:
    if order.limit_s and elapsed_s > order.limit_s:
        return "timeout"
    if not order.patience_s:
        return None
    now, patience_s = time.monotonic(), order.patience_s
    launch_s = patience_s if order.native or activity.has_capture else max(patience_s, _LAUNCH_S)
    if now - activity.changed_at > launch_s:
        return "hang"
    # Without capture nothing would stop the training, which would use up the time limit.
    is_overdue = order.stops_early and now - activity.starting_at > launch_s + patience_s
    return "no_capture" if is_overdue and not activity.records else None


def _watch(
    attempt: Attempt, launch: subprocess.Popen[bytes], family: set[psutil.Process]
) -> Stop | None:
    order, activity, signalled = attempt.order(), _Activity(attempt), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: signalled.set())
    began, over_at = time.monotonic(), None
    while True:
        with suppress(subprocess.TimeoutExpired):
            launch.wait(timeout=1 + order.ranks / 100)  # gentle on a shared file system
        if signalled.is_set() or attempt.cancel_request.exists():
            return "cancelled"
        if launch.returncode is not None:
            return None
        with suppress(psutil.Error):
            family.update(psutil.Process(launch.pid).children(recursive=True))
        with suppress(OSError):  # a file system's hiccup must not end the run
            attempt.claim_file.touch()
            activity.look()
            if Overlay(attempt.folder).refusal():
                return "unsafe_write"
        if disk.is_full(attempt.folder):
            return "disk_full"
        now = time.monotonic()
        over_at = (over_at or now) if activity.is_over(order) else None
        if over_at and now - over_at > _LINGER_S:
            return None
        if diagnosis.mpi_was_refused(attempt):
            return "mpi_refused"
        if stop := _reason_to_stop(order, activity, now - began):
            return stop


def _end(launch: subprocess.Popen[bytes], family: set[psutil.Process]) -> None:
    """Kill the launch and all its descendants."""
    # torchrun and mpirun put ranks in sessions of their own, so the group is not enough.
    if launch.poll() is None:
        family.add(psutil.Process(launch.pid))
    # A wrapper that saw its child die would go on to its next line, so parents are frozen first.
    members, steps = sorted(family, key=lambda each: (each.create_time(), each.pid)), []
    for process in members:
        with suppress(psutil.Error):
            if process.name() == "srun":
                steps.append(process)
            else:
                process.suspend()
            members += [child for child in process.children() if child not in members]
    # srun must live to pass the end on to the nodes. Ranks get no SIGTERM, on which many save a
    # checkpoint over a good one.
    for process in steps:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _KILL_AFTER_S
    while any(map(_runs, steps)) and time.monotonic() < deadline:
        time.sleep(0.05)
    # Children first, since the system wakes a stopped group whose parent has died.
    for process in reversed(members):
        with suppress(psutil.Error):
            process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(launch.pid, signal.SIGKILL)
    launch.wait()


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def _end_job_steps(attempt: Attempt) -> None:
    """Kill the attempt's job steps: a killed srun leaves its tasks running in an allocation."""
    steps = [path.name for path in attempt.folder.glob("steps/*")]
    if steps and attempt.order().where == "allocation":
        with suppress(controller.UnreachableError):
            controller.kill_steps([f"{os.environ['SLURM_JOB_ID']}.{step}" for step in steps])


def supervise(attempt: Attempt) -> int:
    in_batch = attempt.order().where == "batch"
    if not attempt.claim(os.environ["SLURM_JOB_ID"] if in_batch else str(os.getpid())):
        print("rankscope: another job has already taken this run.")
        return 0
    began, overlay = time.monotonic(), protected_runs.begin(attempt)
    origin.note_attempt(attempt)
    disk.reserve(attempt.folder)
    launch = subprocess.Popen(
        ["bash", attempt.launch_script],
        stdin=subprocess.DEVNULL,
        env=os.environ | {"MASTER_PORT": str(_free_port())},
        process_group=0,
    )
    family: set[psutil.Process] = set()
    try:
        stop = _watch(attempt, launch, family)
        status = launch.returncode
    finally:
        _end(launch, family)
        with suppress(OSError):  # Ranks that are beyond our reach may leave now.
            (attempt.ranks / STOPPED).unlink()
        _end_job_steps(attempt)
    if stop != "cancelled" and disk.is_full(attempt.folder):
        stop = "disk_full"
    disk.release(attempt.folder)
    if overlay and stop == "disk_full":
        sweep.remove(overlay.folder)  # The script's own saves may have filled the disk.
    profiles.remove_secrets(attempt.ranks, attempt.order().profiler)
    outcome = diagnosis.of_attempt(attempt, status, stop)
    if overlay:
        protected_runs.end(attempt, overlay, outcome.state == "completed")
    outcome = msgspec.structs.replace(
        outcome,
        elapsed_s=time.monotonic() - began,
        reason=redaction.without_secrets(outcome.reason, os.environ),
        last_lines=redaction.without_secrets(outcome.last_lines, os.environ),
    )
    attempt.write(outcome)
    return 0 if outcome.state == "completed" else 1


if __name__ == "__main__":
    sys.exit(supervise(Attempt(Path(sys.argv[1]))))
