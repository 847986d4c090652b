"""Tells from what the ranks left in `ranks/.stalls/` whether a run hung, and who held it up."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from rankscope._pipeline.capture.stall_watch import FOLDER, LONGEST_PAUSE_S, STILL_S
from rankscope._pipeline.readers import py_spy
from rankscope._pipeline.readers.flight_recorder import flight_of
from rankscope._pipeline.readers.rank_record import RankRecord
from rankscope._pipeline.store.context import convert_context
from rankscope._pipeline.store.stalls.frames import stack_of
from rankscope._pipeline.store.stalls.states import Flight, Frame, RankState, Sign, Stall
from rankscope._pipeline.store.stalls.verdict import judge

_LEAST_S, _LEAST_IF_BUSY_S = 9.0, 60.0
"""How long a job must have stood still when something else ends it. A save may take a while."""
_SAVERS = ("torch/serialization.py", "torch/distributed/checkpoint/", "safetensors/")
_NAMES_A_PAUSE = re.compile(r"(?<![a-z])(eval(uat|_|$)|val(idat|_|$)|save|ckpt)|_checkpoint")
_FILE = re.compile(r"rank(\d+)\.(json|held)")


class _Note(msgspec.Struct, frozen=True):
    host: str
    steps: int
    idle_s: float
    longest_s: float
    stack: list[tuple[str, int, str]]
    waits: bool
    sign: Sign | None
    flights: list[Any] = []


@dataclass(frozen=True)
class _Seen:
    state: RankState
    written_at: float
    idle_s: float
    steps: int | None = None
    longest_s: float = 0.0


class Standstill(NamedTuple):
    stall: Stall
    is_a_hang: bool
    """Else it may be a pause, after which the job would have gone on."""


Ending = Literal["hang", "time_out", "outside"]
"""What ended a job: `hang_after`, a collective's time-out, or anything else, if it has ended."""


def has_notes(ranks: Path) -> bool:
    return any((ranks / FOLDER).glob("rank*"))


def standstill_of(
    ranks: Path, records: Sequence[RankRecord], size: int, ending: Ending
) -> Standstill | None:
    """Return where the ranks stood, if the job as a whole had stopped taking steps."""
    if not (seen := _seen(ranks / FOLDER)):
        return None
    states = {rank: one.state for rank, one in seen.items()}
    newest = max(one.written_at for one in seen.values())
    for record in records:
        # A script that leaves on the signal that ends the job was stuck until then.
        left_at = _changed_at(ranks / f"rank{record.rank}.record.json")
        if record.outcome == "finished" and (record.rank not in seen or left_at < newest - 1):
            states[record.rank] = RankState(rank=record.rank, host=record.host, sign="ended")
            seen.pop(record.rank, None)
        states.setdefault(record.rank, RankState(rank=record.rank, host=record.host))
    # A rank that holds the GIL cannot keep its note up to date.
    timed = [one for one in seen.values() if one.steps is not None]
    idle_s = min((one.idle_s for one in timed), default=None)
    steps = max([0, *(one.steps or 0 for one in timed)]) if timed else None
    if not (stall := judge(list(states.values()), size, idle_s, steps)):
        return None
    if ending == "hang":
        return Standstill(stall, True)
    still = list(seen.values())
    if (still_s := _still_s(stall, still, ranks, records)) is None:
        return None
    least_s = _least_s(stall, still, records, ending)
    return Standstill(stall, still_s >= least_s) if still_s >= _LEAST_S else None


def _still_s(
    stall: Stall, seen: Sequence[_Seen], ranks: Path, records: Sequence[RankRecord]
) -> float | None:
    """Return for how long the job had stood still, or None if it was at work."""
    if not seen or any(one.state.sign == "working" for one in seen):
        return None
    began_at = max(one.written_at - one.idle_s for one in seen)
    if any(_changed_at(path) > began_at + STILL_S for path in ranks.glob(".rank*.progress")):
        return None  # Some rank takes steps, so those without any are its helpers.
    # A program without steps may pass through one call of MPI again and again.
    in_torch = any(
        party.call or (party.stack and party.stack[-1].file.startswith("torch/distributed/"))
        for party in stall.waiting
    )
    is_moving = any(party.sign == "moving" for party in stall.culprits)
    if not (in_torch or _has_stepped(stall, records)) or (is_moving and not stall.waiting):
        return None
    ended_at = _changed_at(ranks.parent / "verdict") or time.time()
    return ended_at - began_at if stall.idle_s is None else stall.idle_s


def _least_s(
    stall: Stall, seen: Sequence[_Seen], records: Sequence[RankRecord], ending: Ending
) -> float:
    """Return from when on a standstill is a hang. A job earns patience by having trained."""
    # No wait resolves another call than the rest, a rank that has left, or a time-out.
    is_final = all(party.role == "mismatch" or party.sign == "ended" for party in stall.culprits)
    if (stall.culprits and is_final) or ending == "time_out":
        return _LEAST_S
    is_busy = not _has_stepped(stall, records) or any(
        party.sign == "moving" or any(map(_is_of_a_pause, party.stack)) for party in stall.culprits
    )
    return max(
        _LEAST_IF_BUSY_S if is_busy else _LEAST_S,
        2 * max(one.longest_s for one in seen),
        min(_trained_s(records), LONGEST_PAUSE_S),
    )


def _has_stepped(stall: Stall, records: Sequence[RankRecord]) -> bool:
    return bool(stall.steps) or any(record.steps for record in records)


def _is_of_a_pause(frame: Frame) -> bool:
    is_named = _NAMES_A_PAUSE.search(frame.function) and not frame.file.startswith("torch/")
    return bool(is_named) or frame.file.startswith(_SAVERS)


def _trained_s(records: Sequence[RankRecord]) -> float:
    """Return the time of the first rank's ordinary steps."""
    journals = (convert_context(record.context)[0].journal for record in records)
    journal = next(filter(None, journals), None)
    return sum(journal.blocks.get("plain_ns", ())) / 1e9 if journal else 0


def _changed_at(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0.0


def _seen(folder: Path) -> dict[int, _Seen]:
    """Return the latest that is known of each rank."""
    found: dict[int, _Seen] = {}
    for path in sorted(folder.glob("rank*"), key=_changed_at):
        with suppress(OSError, ValueError, msgspec.DecodeError):
            if name := _FILE.fullmatch(path.name):
                read = _of_a_note if name[2] == "json" else _of_the_lookout
                found[int(name[1])] = read(int(name[1]), path)
    return found


def _of_a_note(rank: int, path: Path) -> _Seen:
    note = msgspec.json.decode(path.read_bytes(), type=_Note)
    state = RankState(
        rank=rank,
        host=note.host,
        stack=stack_of(note.stack),
        flight=_joined([flight_of(dump) for dump in note.flights]),
        waits=note.waits,
        sign=note.sign,
    )
    return _Seen(state, _changed_at(path), note.idle_s, note.steps, note.longest_s)


def _of_the_lookout(rank: int, path: Path) -> _Seen:
    host, _, dump = path.read_bytes().partition(b"\n")
    state = py_spy.state_of(rank, host.decode(errors="replace"), py_spy.threads_in(dump), True)
    return _Seen(state, _changed_at(path), STILL_S)


def _joined(flights: Sequence[Flight]) -> Flight | None:
    """Join the recorders of NCCL and gloo. A group with both numbers their calls apart."""
    if len(flights) < 2:
        return next(iter(flights), None)
    first, second = flights[:2]
    name = "{} on CPUs".format
    return Flight(
        open=[*first.open, *(replace(call, group=name(call.group)) for call in second.open)],
        finished=[*first.finished, *(replace(c, group=name(c.group)) for c in second.finished)],
        completed=first.completed,
        groups=first.groups | {name(key): group for key, group in second.groups.items()},
        on_device=first.on_device,
    )
