"""Submits a command to Slurm through submitit."""

import contextlib
import io
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from rankscope._pipeline.slurm import environment
from rankscope._pipeline.slurm.controller import UnreachableError

_QUEUE_FULL = re.compile(r"Submit\w*Limit|temporarily unable to accept", re.IGNORECASE)
_NO_ANSWER = re.compile(r"timed out|Unable to contact|Zero Bytes", re.IGNORECASE)

# sbatch lets these variables override the lines of a script.
_OVERRIDES = {
    "time": "TIMELIMIT", "job-name": "JOB_NAME", "no-requeue": "REQUEUE", "mem": "MEM_PER_NODE",
}  # fmt: skip


class RefusedError(Exception):
    @property
    def for_now(self) -> bool:
        return bool(_QUEUE_FULL.search(str(self)))


@dataclass(frozen=True)
class JobRequest:
    folder: Path
    """The job's working folder, which also tells it from the campaign's other jobs."""
    command: str
    options: dict[str, str]
    """By sbatch's long names. An empty value is an option that takes none."""


class _Executor(submitit.SlurmExecutor):
    """Submits a command, not a pickled function.

    submitit puts the pickle in place only after sbatch returns, so a submitter killed in between
    would leave a job that cannot start.
    """

    def __init__(self, request: JobRequest) -> None:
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


def script(request: JobRequest) -> str:
    return _Executor(request).script()


def submit(request: JobRequest) -> str:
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
def _sbatch_environment(request: JobRequest) -> Iterator[None]:
    names = [*request.options, "output", "error", "wait", "array_inx", "clusters"]
    overriding = {f"SBATCH_{_OVERRIDES.get(n, n.upper().replace('-', '_'))}" for n in names}
    before, during = dict(os.environ), environment.for_sbatch()
    os.environ.clear()
    os.environ.update({name: value for name, value in during.items() if name not in overriding})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def minutes(limit: timedelta) -> int:
    return math.ceil(limit.total_seconds() / 60)
