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
    r"Partition(Config|TimeLimit)|DependencyNeverSatisfied|BadConstraints"
    r"|(QOS|Assoc)(Max\w+Per(Job|Node)(Limit)?|Min\w+)"
)
_LACKS_NODES = re.compile("ReqNodeNotAvail|DOWN|PartitionNodeLimit")
_GPU_GRES = re.compile(r"(?:^|[ ,])gpu(?::[^:,(\s]+)?:(\d+)(?![\w.:-])")


class UnreachableError(RankscopeError):
    """Slurm does not answer, so nothing can be concluded about any job."""


@dataclass(frozen=True)
class SlurmJob:
    id: str
    state: str
    reason: str
    partition: str
    nodes: int
    folder: Path

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def never_starts(self) -> bool:
        if self.state == "PENDING" and self.reason == "PartitionNodeLimit":
            # Slurm also says this while nodes are drained.
            return not any(_can_hold(name, self.nodes) for name in self.partition.split(","))
        return self.state == "PENDING" and bool(_NEVER_STARTS.fullmatch(self.reason))

    @property
    def lacks_account(self) -> bool:
        """Whether the job's account or QOS is refused, as may also happen for a moment."""
        if self.state != "PENDING" or self.reason not in ("InvalidAccount", "InvalidQOS"):
            return False
        # Where none is enforced, Slurm 23.11 and 24.05 say so of healthy jobs, until they start.
        return _setting("AccountingStorageEnforce") != "none"

    @property
    def lacks_nodes(self) -> bool:
        """Whether the job waits for nodes that are down, or perhaps only reserved for a while."""
        return self.state == "PENDING" and bool(_LACKS_NODES.search(self.reason))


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
    listing = _ask("squeue", "-h", "--all", "--states=all", f"--name={name}", "-o%A|%T|%r|%P|%D|%Z")
    rows = re.findall(r"^(.*?)\|(.*?)\|(.*?)\|(.*?)\|(\d*).*?\|(.*)", listing, re.MULTILINE)
    return [SlurmJob(r[0], r[1], r[2], r[3], int(r[4] or 1), Path(r[5])) for r in rows]


@dataclass(frozen=True)
class OwnedJob:
    id: str
    """The plain number, also of a task of an array."""
    user_id: int
    state: str
    nodes: int


def job_named(job_id: str) -> list[OwnedJob]:
    """Return the job of that id, or the several of an array. It is empty if Slurm has none."""
    try:
        listing = _ask("squeue", "-h", "--all", "--states=all", f"--jobs={job_id}", "-o%A %U %T %D")
    except UnreachableError as error:
        if "Invalid job id" not in str(error):
            raise
        return []
    rows = re.findall(r"^(\d+) (\d+) (\w+) (\d+)", listing, re.MULTILINE)
    return [OwnedJob(row[0], int(row[1]), row[2], int(row[3])) for row in rows]


def live_jobs(name: str) -> list[str]:
    return [job.id for job in jobs(name) if not job.has_ended]


def nodes_up(partition: str) -> int:
    """Count the partition's nodes that are not down. Drained ones are expected back."""
    rows = map(str.split, _ask("sinfo", "-h", f"--partition={partition}", "-o%D %T").splitlines())
    return sum(int(count) for count, state in rows if not state.startswith("down"))


def _can_hold(partition: str, nodes: int) -> bool:
    """Return whether the partition takes a job of that size when all its nodes are up."""
    said = _ask("scontrol", "--all", "show", "partition", partition)
    limits = {name: int(n) for name, n in re.findall(r"(Min|Max|Total)Nodes=(\d+)", said)}
    return limits.get("Min", 0) <= nodes <= min(limits.get(n, nodes) for n in ("Max", "Total"))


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
def _setting(name: str) -> str | None:
    with contextlib.suppress(UnreachableError):
        if found := re.search(rf"^{name}\s*= (\S+)", _ask("scontrol", "show", "config"), re.M):
            return found[1]
    return None


def cluster_name() -> str | None:
    return _setting("ClusterName")


def cpus_per_node(wanted: str | None) -> int | None:
    """Return the CPUs of the smallest node in the `wanted` partition, or in the default one."""
    return min((cpus for cpus, _ in _node_sizes(wanted)), default=None)


def cpus_per_gpu(wanted: str | None) -> int | None:
    """Return the fewest CPUs that a node of that partition has for each of its GPUs."""
    return min((cpus // gpus for cpus, gpus in _node_sizes(wanted) if gpus), default=None)


def _node_sizes(wanted: str | None) -> list[tuple[int, int]]:
    """Return the CPUs and GPUs of each kind of node in the partitions, or in the default one."""
    with contextlib.suppress(UnreachableError):
        listing = _ask("sinfo", "--exact", "-ho", "%P %c %G")
        return [
            (int(cpus), _gpus(gres))
            for name, default, cpus, gres in re.findall(r"^(\S+?)(\*?) (\d+)(.*)", listing, re.M)
            if (name in wanted.split(",") if wanted else default)
        ]
    return []


def _gpus(gres: str) -> int:
    """Count the GPUs in a list such as `gpu:a100:4(S:0-1),nvme:100`."""
    return sum(map(int, _GPU_GRES.findall(gres)))


@functools.cache
def gpus_of_job(job_id: str) -> int | None:
    """Return the fewest GPUs that a running job has on a node. None without an answer."""
    with contextlib.suppress(UnreachableError):
        said = _ask("scontrol", "--details", "show", "job", job_id)
        return min(map(_gpus, re.findall(r"^\s+Nodes=.* GRES=(.*)", said, re.M)), default=None)
    return None


def would_accept(options: dict[str, str]) -> bool:
    """Return whether sbatch would take a job with these options. None is submitted."""
    words = [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]
    with contextlib.suppress(UnreachableError):
        _ask("sbatch", "--test-only", *words, "--wrap=true")
        return True
    return False
