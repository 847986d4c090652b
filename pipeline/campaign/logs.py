"""Finds, in the tasks' output, the rank that failed first and what it said last."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rankscope._pipeline.capture.echoes import LOST_PEER

LAST_LINES = 20
_TAIL_BYTES = 1 << 17

_RANK_PREFIX = re.compile(r"^\[rank(\d+)\]: ?(.*)", re.MULTILINE)
_TORCHRUN_SUMMARY = re.compile(r"^[WE]\d{4} .*elastic/multiprocessing", re.MULTILINE)
_TORCHRUN_CULPRIT = re.compile(r"Root Cause.*?rank +: (\d+).*?exitcode +: (-?\d+)", re.DOTALL)
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Witness:
    who: str
    """Such as `Rank 1 on n2`."""
    status: int | None
    last_lines: str


def tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    # A progress bar redraws its line, of which only the last state was seen.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROL.sub("", "\n".join(lines))


def last_lines(text: str) -> str:
    return "\n".join(line[:500] for line in text.strip("\n").splitlines()[-LAST_LINES:])


def _name(log: Path) -> str:
    return re.sub(r"(\d+)", r" \1", log.stem).capitalize().replace("Launcher", "The launcher")


def _witnesses(log: Path, crashed: Mapping[int, str]) -> list[Witness]:
    failed = tail(log.with_suffix(".failed")).split()
    status, place = (int(failed[0]), f" on {failed[1]}") if len(failed) == 2 else (None, "")
    text = tail(log)

    def rank_named(rank: str, place: str = "") -> str:
        return f"Rank {rank}" + (f" on {host}" if (host := crashed.get(int(rank))) else place)

    if own := re.fullmatch(r"rank(\d+)", log.stem):
        return [Witness(rank_named(own[1], place), status, last_lines(text))]
    # A launcher mixes its ranks' output, and ends it with a traceback of its own.
    own_words = _TORCHRUN_SUMMARY.split(text)[0] or text
    by_rank: dict[str, str] = {}
    for rank, line in _RANK_PREFIX.findall(own_words):
        by_rank[rank] = f"{by_rank.get(rank, '')}{line}\n"
    found = [Witness(rank_named(rank), None, last_lines(said)) for rank, said in by_rank.items()]
    if culprit := _TORCHRUN_CULPRIT.search(text):
        code = int(culprit[2])
        said = last_lines(by_rank.get(culprit[1], own_words))
        found.append(Witness(rank_named(culprit[1], place), code if code > 0 else 128 - code, said))
    return found or [Witness(_name(log) + place, status, last_lines(own_words))]


def lost_its_peer(said: str) -> bool:
    return LOST_PEER.search(said) is not None


def first_to_fail(logs: Path, crashed: Mapping[int, str]) -> Witness | None:
    """Return the task that failed first.

    `crashed` gives the host of each rank that raised an exception. Its task may have left no
    status: it may hang in MPI's exit handler, or have been ended with the others.
    """
    failed = sorted(logs.glob("*.failed"), key=lambda path: path.stat().st_mtime_ns)
    paths = [path.with_suffix(".log") for path in failed]
    if crashed:
        own = [path for rank in crashed if (path := logs / f"rank{rank}.log").exists()]
        paths += own or sorted(logs.glob("*.log"))
    witnesses = [witness for path in dict.fromkeys(paths) for witness in _witnesses(path, crashed)]
    return min(witnesses, key=lambda found: lost_its_peer(found.last_lines), default=None)


def last_to_speak(logs: Path) -> Witness | None:
    spoken = [path for path in logs.glob("*.log") if path.stat().st_size]
    latest = max(spoken, key=lambda path: path.stat().st_mtime_ns, default=None)
    return Witness(_name(latest), None, last_lines(tail(latest))) if latest else None
