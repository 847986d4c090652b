"""Asks Slurm's controller about jobs and nodes, and cancels jobs."""

import contextlib
import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rankscope.errors import RankscopeError

_ENDED = (
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "REVOKED", "TIMEOUT",
)  # fmt: skip
# Slurm accepts a job that breaks one of these limits, and leaves it pending for ever.
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|DependencyNeverSatisfied|BadConstraints"
    r"|Invalid(Account|QOS)|(QOS|Assoc)(Max\w+Per(Job|Node)(Limit)?|Min\w+)"
)


class UnreachableError(RankscopeError):
    """Slurm does not answer, so nothing can be concluded about any job."""


@dataclass(frozen=True)
class SlurmJob:
    id: str
    state: str
    reason: str
    partition: str
    folder: Path

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def never_starts(self) -> bool:
        return self.state == "PENDING" and bool(_NEVER_STARTS.fullmatch(self.reason))

    @property
    def lacks_nodes(self) -> bool:
        """Whether the job waits for nodes that are down, or perhaps only reserved for a while."""
        return self.state == "PENDING" and bool(re.search("ReqNodeNotAvail|DOWN", self.reason))


def _ask(*command: str) -> str:
    # A user's SQUEUE_PARTITION and its kin would hide jobs, which would then count as lost.
    filters = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnreachableError(f"{command[0]} did not run ({error}).") from error
    if done.returncode:
        complaint = done.stderr.strip().rpartition("\n")[2]
        raise UnreachableError(f"Slurm does not answer ({complaint}).")
    return done.stdout


def jobs(name: str) -> list[SlurmJob]:
    """List the jobs of that name. The controller remembers ended ones for some minutes."""
    listing = _ask("squeue", "-h", "--all", "--states=all", f"--name={name}", "-o%A|%T|%r|%P|%Z")
    rows = (line.split("|", 4) for line in listing.splitlines())
    return [SlurmJob(row[0], row[1], row[2], row[3], Path(row[4])) for row in rows if len(row) == 5]


def live_jobs(name: str) -> list[str]:
    return [job.id for job in jobs(name) if not job.has_ended]


def nodes_up(partition: str) -> int:
    """Count the partition's nodes that are not down. Drained ones are expected back."""
    rows = map(str.split, _ask("sinfo", "-h", f"--partition={partition}", "-o%D %T").splitlines())
    return sum(int(count) for count, state in rows if not state.startswith("down"))


def accounted_states(job_ids: list[str]) -> dict[str, str]:
    """Return the jobs' states from sacct, or none on a cluster without accounting."""
    with contextlib.suppress(UnreachableError):
        if job_ids:
            listing = _ask("sacct", "-nPX", "--format=JobIDRaw,State", "-j", ",".join(job_ids))
            return dict(re.findall(r"^(\d+)\|([A-Z_]+)", listing, re.MULTILINE))
    return {}


def time_left_s(job_id: str) -> float | None:
    """Return the seconds that a job has left. None without a limit, or without an answer."""
    with contextlib.suppress(UnreachableError):
        said = _ask("squeue", "-h", f"--jobs={job_id}", "-o%L").strip()
        if found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", said):
            parts = zip(found.groups("0"), (86400, 3600, 60, 1), strict=True)
            return sum(int(count) * seconds for count, seconds in parts)
    return None


def cancel(job_ids: list[str]) -> None:
    if job_ids:
        _ask("scancel", "--quiet", *job_ids)


def kill_steps(step_ids: list[str]) -> None:
    """Kill job steps, without the SIGTERM on which many trainings save. Ended ones are skipped."""
    _ask("scancel", "--quiet", "--signal=KILL", *step_ids)


def host_names(node_list: str) -> list[str]:
    """Expand a list such as n[1-4]. The result is empty where Slurm does not answer."""
    with contextlib.suppress(UnreachableError):
        return _ask("scontrol", "show", "hostnames", node_list).split()
    return []


def cancel_pending(name: str) -> None:
    cancel([job.id for job in jobs(name) if job.state == "PENDING"])


@functools.cache
def cluster_name() -> str | None:
    with contextlib.suppress(UnreachableError):
        if found := re.search(r"^ClusterName\s*= (\S+)", _ask("scontrol", "show", "config"), re.M):
            return found[1]
    return None


def cpus_per_node(wanted: str | None) -> int | None:
    """Return the CPUs of the smallest node in the `wanted` partition, or in the default one."""
    with contextlib.suppress(UnreachableError):
        rows = re.findall(r"^(\S+?)(\*?) (\d+)", _ask("sinfo", "-ho", "%P %c"), re.MULTILINE)
        counts = [int(n) for name, default, n in rows if (name == wanted if wanted else default)]
        return min(counts, default=None)
    return None
