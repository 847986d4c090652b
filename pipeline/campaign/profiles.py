"""Checks that the profiler left what it should in a run's `ranks/`. Its status does not say."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from rankscope._base.wording import named_ranks
from rankscope._pipeline.campaign import privacy
from rankscope._pipeline.campaign.attempt import Outcome, failure
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.capture.recorders import WORK_VARIABLE
from rankscope._pipeline.readers.rank_record import RankRecord

CAUSES = ("missing_tool", "no_profile")
"""Failures that say nothing against a run under another profiler."""


def _names(folder: Path) -> set[str]:
    # NFS remembers that a name was missing, whereas a listing is checked with the server.
    with suppress(OSError):
        return set(os.listdir(folder))  # noqa: PTH208
    return set()


def busy_ranks(folder: Path) -> set[int]:
    """Return the ranks whose wrapper has yet to save its profile."""
    names = (name for name in _names(folder) if name.endswith(".busy"))
    return {int(name.removeprefix(".rank").removesuffix(".busy")) for name in names}


def wrapped_program(folder: Path, rank: int) -> psutil.Process | None:
    """Return the program that runs under this rank's tool. Ask on the rank's own node."""
    with suppress(OSError, ValueError, psutil.Error):
        work = os.fsdecode((folder / f".rank{rank}.busy").read_bytes())
        program = psutil.Process(int(Path(work, "pid").read_text()))
        if program.environ().get(WORK_VARIABLE) == work:  # Its id may have been given out again.
            return program
    return None


def problem(folder: Path, before_start: bool = False) -> Outcome | None:
    """Return the failure that a rank's wrapper stated. A later one may be a crash's effect."""
    endings = (".unstarted",) if before_start else (".unstarted", ".empty")
    for name in sorted(name for name in _names(folder) if name.endswith(endings)):
        cause, _, reason = (folder / name).read_text(errors="replace").partition("\n")
        if cause in CAUSES:
            return failure(cause, reason.strip())
    return None


def shortfall(
    folder: Path, name: str, chosen: Sequence[int], records: list[RankRecord]
) -> Outcome | None:
    """Return a failure if a chosen rank left no profile."""
    # A torch run without traces has still timed its steps, and its record says why.
    name = PROFILERS[name].parts[-1]
    profiler, present = PROFILERS[name], _names(folder)
    if profiler.suffix is None or name == "torch":
        return None
    if not (missing := [rank for rank in chosen if profiler.file_name(rank) not in present]):
        return None
    said = next((r.reason for r in records if r.rank in missing and r.reason), None)
    if said and "before the profiled window" in said:
        said += " Shorten the window with `window.warmup` and `window.timed`."
    elif not said and busy_ranks(folder):
        said = "The run was ended while the profile was being saved. Raise `time` or `hang_after`."
    elif not said and profiler.tool:
        said = "The rank was not started under it. Check `launcher`."
    reason = f"{name} left no profile of {named_ranks(missing)}. {said or ''}"
    return problem(folder) or failure("no_profile", reason.strip())


def remove_secrets(folder: Path, name: str) -> None:
    """Strip other processes' environments from the profiles, and make all of them private."""
    profiler = PROFILERS[name]
    if profiler.tool and (clean := profiler.tool.without_secrets):
        for path in folder.glob(f"rank*.{profiler.suffix}"):
            with suppress(OSError):
                clean(path)
    privacy.close(*folder.rglob("*"))


def size_bytes(folder: Path) -> int | None:
    """Return the size of the profiles that are read, without the records and `raw/`."""
    files = (path for path in folder.glob("rank*") if not path.name.endswith(".record.json"))
    with suppress(OSError):
        return sum(path.stat().st_size for path in files)
    return None
