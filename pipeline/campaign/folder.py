"""The campaign folder, which is a campaign's only state.

campaign.json            marks the folder, with its `format_version` and the plan
capture/                 the code that runs inside the ranks
runs/.origin.shell       the variables of the shell that last ran or resumed the campaign
runs/NAME/run.json       a `RunRecord`
runs/NAME/ranks/         what capture wrote: rank records and profiles; raw/ is as tools left it
runs/NAME/output/        the command's {run_dir}
runs/NAME/attempts/N/    scripts and logs; once it is repeated, its ranks/ and output/ too
runs/NAME/job.json       in the place of run.json, for a job that a recorded command submitted
runs/NAME/trials.json    what `verify` found out about the run
verify/N/                the runs of one `verify`, as a campaign of their own
store.h5, report/        derived from the above, and safe to delete

Only the last two are made to be passed on. campaign.json, runs/ and verify/ are the owner's alone.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from rankscope._pipeline.campaign import privacy
from rankscope._pipeline.store.schema import Sweep
from rankscope.errors import RankscopeError

FORMAT_VERSION = 1
_ENOTSUPP = 524  # the kernel's own code, which Cray's DVS lets through

Mode = Literal["weak", "strong"]


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One launch: a point of the matrix, one profiler, one repeat."""

    name: str
    config: str
    """The user's own parameters as a label, such as `width=64`; `default` without any."""
    parameters: dict[str, str] = {}
    command: list[str]
    ranks: int
    nodes: int
    profiler: str
    repeat: int
    mode: Mode | None = None
    """As declared. Measured samples take precedence."""
    samples_per_step: int | None = None
    """As declared, over all ranks. Measured samples are used where nothing is declared."""
    state: str = "pending"
    """`pending`, `queued`, `running`, `completed`, `failed`, `cancelled` or `skipped`."""
    cause: str | None = None
    """The kind of failure in one word, such as `crash` or `timeout`."""
    reason: str | None = None
    """A sentence on why the run failed or fell short."""
    last_lines: str | None = None
    """The end of the first failing rank's output."""
    job_id: str | None = None
    cluster: str | None = None
    where: str | None = None
    """`batch` in a job of its own, `allocation` in the user's, or `local`. None under `record`."""
    stops_early: bool = False
    switched_on: list[str] = []
    """The switches of its `window` that were on, such as `with_stack`."""
    site: str | None = None
    gpus: int | None = None
    """As asked of Slurm, over all nodes."""
    link_gb_s: float | None = None
    """What the run's ranks on one node can send, by the site's figures."""
    sweeps: list[Sweep] = []
    charge_per_node_hour: float | None = None
    charge_unit: str | None = None
    exclusive: bool = False
    """Whether its job took whole nodes."""
    peaks: dict[str, float] = {}
    """The limits of one device, as the site states them."""
    advice: dict[str, Any] = {}
    """That section of the site file."""
    latency_limit_ms: float | None = None
    changes: dict[str, Any] = {}
    """What capture alters in a trial. Its `variables` are set, or unset if None, by the launch."""
    attempt: int = 0
    """The number of the latest attempt, from 1."""
    pid: str | None = None
    """Of its supervisor, where that is a plain process and not a batch job."""
    retried: list[str] = []
    """The faults of the machine after which the run was repeated unasked."""
    elapsed_s: float = 0.0
    """Over all attempts that have ended."""
    wall_s: float | None = None
    """Of the last attempt, from its launch until the profiles were saved."""
    output_bytes: int | None = None
    """Of the ranks' profiles."""
    launcher: str | None = None
    """The recorded run whose command submitted this one's job."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def has_ended(self) -> bool:
        return self.state != "pending" and not self.is_active

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def is_campaign(folder: Path) -> bool:
    return (folder / "campaign.json").is_file() and (folder / "runs").is_dir()


class _Marker(msgspec.Struct):
    format_version: int


def users_file_in(folder: Path, names: tuple[str, ...]) -> str | None:
    """Return the first of those names that is there, unless the folder is one of rankscope's."""
    present = set(os.listdir(folder))  # noqa: PTH208  (a link that leads nowhere counts too)
    # The marker is written first and read last, so tasks that start together agree.
    with suppress(OSError, ValueError):
        marker = msgspec.json.decode((folder / "campaign.json").read_bytes(), type=dict)
        if marker.keys() == {"format_version"} or marker.keys() >= {"format_version", "job_name"}:
            return None
    return next((name for name in ("campaign.json", *names) if name in present), None)


def close_to_others(folder: Path) -> None:
    """Make the owner's files private. Release 0.1.0 left them as the umask made them."""
    privacy.close(*(folder / name for name in ("campaign.json", "runs", "verify", "follow-up")))


def check_format(folder: Path) -> None:
    """Refuse a later release's folder, whose records would be misread and rewritten with gaps."""
    path = folder / "campaign.json"
    try:
        version = msgspec.json.decode(path.read_bytes(), type=_Marker).format_version
    except (OSError, msgspec.DecodeError):
        return  # The runs can be read without it.
    if version > FORMAT_VERSION:
        raise RankscopeError(
            f"{path}: has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade rankscope."
        )


def run_folder(folder: Path, name: str) -> Path:
    return folder / "runs" / name


def ranks_folder(folder: Path, name: str) -> Path:
    return run_folder(folder, name) / "ranks"


def trials_file(folder: Path, name: str) -> Path:
    return run_folder(folder, name) / "trials.json"


def capture_folder(folder: Path) -> Path:
    return folder / "capture"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take turns with other shells. The kernel frees the lock of a process that is killed."""
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            # Some parallel file systems have no locks. An attempt still runs only once there,
            # because its job claims it.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, _ENOTSUPP):
                raise
        yield


def write_run(folder: Path, run: RunRecord) -> None:
    privacy.make_folder(folder / "runs")
    run_folder(folder, run.name).mkdir(exist_ok=True)
    privacy.write(run_folder(folder, run.name) / "run.json", msgspec.json.encode(run))


def read_runs(folder: Path) -> list[RunRecord]:
    check_format(folder)
    if is_campaign(folder) and not os.access(folder / "runs", os.R_OK | os.X_OK):
        raise RankscopeError(
            f"{folder}: only its owner can read the runs, which hold commands and their output. "
            f"Give {folder / 'store.h5'} instead, which `rankscope report` leaves there."
        )
    runs = []
    for path in folder.glob("runs/*/run.json"):
        try:
            runs.append(msgspec.json.decode(path.read_bytes(), type=RunRecord))
        except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
            raise RankscopeError(f"{path}: unreadable run record ({error}).") from error
    return sorted(runs, key=lambda run: (run.config, run.ranks, run.profiler, run.repeat))
