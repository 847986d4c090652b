"""Submitting to Slurm through submitit, and asking Slurm what became of the jobs."""

import contextlib
import functools
import io
import math
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from rankscope._pipeline.campaign import inherited
from rankscope._pipeline.campaign.sites import Site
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
_QUEUE_FULL = re.compile(r"Submit\w*Limit|temporarily unable to accept", re.IGNORECASE)
_NO_ANSWER = re.compile(r"timed out|Unable to contact|Zero Bytes", re.IGNORECASE)

# sbatch lets these variables override the lines of a script.
_OVERRIDES = {
    "time": "TIMELIMIT", "job-name": "JOB_NAME", "no-requeue": "REQUEUE", "mem": "MEM_PER_NODE",
}  # fmt: skip


class UnreachableError(RankscopeError):
    """Slurm does not answer, so nothing can be concluded about any job."""


class RefusedError(Exception):
    @property
    def for_now(self) -> bool:
        return bool(_QUEUE_FULL.search(str(self)))


@dataclass(frozen=True)
class Job:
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
        """Perhaps only until a maintenance or another partition's job is over."""
        return self.state == "PENDING" and bool(re.search("ReqNodeNotAvail|DOWN", self.reason))


@dataclass(frozen=True)
class Request:
    folder: Path
    """The job's working folder, which also tells it from the campaign's other jobs."""
    command: str
    options: dict[str, str]
    """By sbatch's long names. An empty value is an option that takes none."""


@dataclass(frozen=True)
class Allocation:
    nodes: int
    cpus: int
    """On its smallest node."""
    ranks_per_node: int | None


class _Executor(submitit.SlurmExecutor):
    """Submits a command, not a pickled function.

    submitit puts the pickle in place only after sbatch returns, so a submitter killed in between
    would leave a job that cannot start.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request.folder)
        self.command = request.command
        options = request.options | {"chdir": str(request.folder), "output": "job.log"}
        self.update_parameters(
            job_name=options.pop("job-name"),
            use_srun=False,
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={name: value or True for name, value in options.items()},
        )

    @classmethod
    def affinity(cls) -> int:
        return 2  # so that a dry run works where Slurm is not installed

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        # submitit's warning of the time limit would kill ranks that have no handler for it.
        text = super()._make_submission_file_text(command, uid)
        return text.replace("#SBATCH --signal=USR2@90\n", "")

    def script(self) -> str:
        return self._make_submission_file_text(self.command, "")

    def send(self) -> str:
        return self._submit_command(self.command).job_id


def script(request: Request) -> str:
    return _Executor(request).script()


def submit(request: Request) -> str:
    # submitit prints sbatch's complaint as well as raising it.
    with _sbatch_environment(request), contextlib.redirect_stderr(io.StringIO()):
        try:
            return _Executor(request).send()
        except (FailedJobError, FailedSubmissionError) as error:
            message = " ".join(str(error).replace("sbatch: error:", "").split())
            if _NO_ANSWER.search(message):
                raise UnreachableError(f"sbatch got no answer ({message}).") from error
            raise RefusedError(message) from error


@contextlib.contextmanager
def _sbatch_environment(request: Request) -> Iterator[None]:
    names = [*request.options, "output", "error", "wait", "array_inx", "clusters"]
    overriding = {f"SBATCH_{_OVERRIDES.get(n, n.upper().replace('-', '_'))}" for n in names}
    before, during = dict(os.environ), inherited.for_sbatch()
    os.environ.clear()
    os.environ.update({name: value for name, value in during.items() if name not in overriding})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def minutes(limit: timedelta) -> int:
    return math.ceil(limit.total_seconds() / 60)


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


def jobs(name: str) -> list[Job]:
    """From the controller, which needs no accounting and remembers ended jobs for minutes."""
    listing = _ask("squeue", "-h", "--all", "--states=all", f"--name={name}", "-o%A|%T|%r|%P|%Z")
    rows = (line.split("|", 4) for line in listing.splitlines())
    return [Job(row[0], row[1], row[2], row[3], Path(row[4])) for row in rows if len(row) == 5]


def live_jobs(name: str) -> list[str]:
    return [job.id for job in jobs(name) if not job.has_ended]


def nodes_up(partition: str) -> int:
    """Drained nodes count, as they are expected back."""
    rows = map(str.split, _ask("sinfo", "-h", f"--partition={partition}", "-o%D %T").splitlines())
    return sum(int(count) for count, state in rows if not state.startswith("down"))


def accounted_states(job_ids: list[str]) -> dict[str, str]:
    """Empty on a cluster without accounting."""
    with contextlib.suppress(UnreachableError):
        if job_ids:
            listing = _ask("sacct", "-nPX", "--format=JobIDRaw,State", "-j", ",".join(job_ids))
            return dict(re.findall(r"^(\d+)\|([A-Z_]+)", listing, re.MULTILINE))
    return {}


def time_left_s(job_id: str) -> float | None:
    """None for a job without a limit, and where Slurm does not answer."""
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
    """Without the SIGTERM on which many trainings save. Steps that have ended are passed over."""
    _ask("scancel", "--quiet", "--signal=KILL", *step_ids)


def host_names(node_list: str) -> list[str]:
    """Of a list such as n[1-4]. Empty where Slurm does not answer."""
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


def cpus_per_node(site: Site) -> int | None:
    """On the smallest node of the site's partition, or of the default one."""
    wanted = site.sbatch.get("partition") or site.partition
    with contextlib.suppress(UnreachableError):
        rows = re.findall(r"^(\S+?)(\*?) (\d+)", _ask("sinfo", "-ho", "%P %c"), re.MULTILINE)
        counts = [int(n) for name, default, n in rows if (name == wanted if wanted else default)]
        return min(counts, default=None)
    return None


def allocation() -> Allocation | None:
    """The allocation that this process is in."""
    env = os.environ
    if "SLURM_JOB_ID" not in env:
        return None
    # Such as 72(x2),36.
    cpus = re.findall(r"(?:^|,)(\d+)", env.get("SLURM_JOB_CPUS_PER_NODE", "1"))
    per_node = env.get("SLURM_GPUS_ON_NODE") or env.get("SLURM_GPUS_PER_NODE") or ""
    count = per_node.rpartition(":")[2]
    return Allocation(
        nodes=int(env.get("SLURM_JOB_NUM_NODES", 1)),
        cpus=min(map(int, cpus)),
        ranks_per_node=int(count) or None if count.isdecimal() else None,
    )
