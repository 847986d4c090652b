"""One attempt at a run: the files through which a job and any shell talk to each other.

order.json      what the supervisor must do            (written before submission)
launch.sh       starts the tasks; task.sh is one task; wrap.sh puts a rank under its tool
claim           the job that took the attempt          (so that no other does)
job.log, logs/  output of Slurm and the launcher; of each task, with its exit status
cancel          asks the supervisor to stop
outcome.json    how it ended
"""

import math
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from rankscope._pipeline.campaign import privacy
from rankscope._pipeline.campaign.folder import RunRecord, run_folder
from rankscope.errors import RankscopeError

Where = Literal["batch", "allocation", "local"]


class Order(msgspec.Struct, frozen=True, kw_only=True):
    where: Where
    host: str
    """Where it was submitted, and where the supervisor runs unless it is a batch job."""
    ranks: int
    nodes: int = 1
    limit_s: float | None
    patience_s: float | None
    stops_early: bool
    profiler: str = "none"
    profiled_ranks: list[int] | None = None
    native: bool = False
    launcher: str | None = None
    command: list[str] = []
    workdir: str = "."


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    state: Literal["completed", "failed", "cancelled"]
    cause: str | None = None
    reason: str | None = None
    last_lines: str | None = None
    elapsed_s: float | None = None


Content = TypeVar("Content", Order, Outcome)


def failure(cause: str, reason: str, last_lines: str | None = None) -> Outcome:
    return Outcome(state="failed", cause=cause, reason=reason, last_lines=last_lines)


@dataclass(frozen=True)
class Attempt:
    folder: Path

    @classmethod
    def of(cls, campaign: Path, run: RunRecord) -> "Attempt":
        return cls(run_folder(campaign, run.name) / "attempts" / str(run.attempt))

    @property
    def key(self) -> tuple[str, ...]:
        """Names the attempt even where the campaign folder is mounted under another path."""
        return self.folder.parts[-3:]

    @property
    def ranks(self) -> Path:
        return self.folder.parents[1] / "ranks"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def job_log(self) -> Path:
        return self.folder / "job.log"

    @property
    def launch_script(self) -> Path:
        return self.folder / "launch.sh"

    @property
    def task_script(self) -> Path:
        return self.folder / "task.sh"

    @property
    def wrap_script(self) -> Path:
        return self.folder / "wrap.sh"

    @property
    def hostfile(self) -> Path:
        return self.folder / "hostfile"

    @property
    def cancel_request(self) -> Path:
        return self.folder / "cancel"

    @property
    def claim_file(self) -> Path:
        return self.folder / "claim"

    def claim(self, job_id: str) -> bool:
        try:
            with self.claim_file.open("x") as file:
                file.write(job_id)
        except FileExistsError:
            return False
        return True

    def claimant(self) -> str | None:
        return self.claim_file.read_text() or None if self.claim_file.exists() else None

    def silent_s(self) -> float:
        """Return the seconds since the supervisor last touched its claim, as a live one does."""
        try:
            return time.time() - self.claim_file.stat().st_mtime
        except FileNotFoundError:
            return math.inf

    def age_s(self) -> float:
        return time.time() - (self.folder / "order.json").stat().st_mtime

    def order(self) -> Order:
        return self._read("order.json", Order)

    def outcome(self) -> Outcome | None:
        # NFS remembers that a name was missing, whereas a listing is checked with the server.
        if "outcome.json" not in os.listdir(self.folder):  # noqa: PTH208
            return None
        return self._read("outcome.json", Outcome)

    def close_to_others(self) -> None:
        """Make private what Slurm, shells and profilers wrote, but not the script's own files."""
        privacy.close(*self.folder.glob("*"), *self.logs.glob("*"), *self.ranks.rglob("*"))

    def _read(self, name: str, kind: type[Content]) -> Content:
        path = self.folder / name
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind)
        except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise RankscopeError(
                f"{path}: unreadable ({cause}), so the job cannot be followed. Restore the file. "
                "Without it, `rankscope report` still reads what was measured."
            ) from error

    def write(self, content: Order | Outcome) -> None:
        name = "order.json" if isinstance(content, Order) else "outcome.json"
        privacy.write(self.folder / name, msgspec.json.encode(content))


def this_host() -> str:
    return socket.gethostname()
