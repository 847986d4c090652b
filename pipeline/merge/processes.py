"""Finds which profiles are of one process, and which processes ran the same program."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rankscope._pipeline.merge.drafts import rank_of
from rankscope._pipeline.store.handover import CostProfile
from rankscope._pipeline.store.hotspots import VIEWS
from rankscope._pipeline.store.plans import Placed
from rankscope._pipeline.store.schema import Note

_NAME_OF_A_VIEW = re.compile(r"hotspots?|top.?down|summary|\.(?:csv|tsv|txt|gz)\b", re.IGNORECASE)
_SHOWN_IN_A_SUMMARY = 5
_ROUNDING_S = 0.002
"""VTune's text has three decimals, and functions of one name add their errors up."""


@dataclass(frozen=True)
class Piece:
    """A part that holds only hotspots."""

    placed: Placed
    profile: CostProfile

    @cached_property
    def path(self) -> Path:
        return Path(self.placed.part.source.path)

    @cached_property
    def rank(self) -> int | None:
        return rank_of(self.placed)

    @cached_property
    def stem(self) -> str:
        """The file's name, without the words that tell the reports of one result apart."""
        return _NAME_OF_A_VIEW.sub("", self.path.name).strip("._- ")


@dataclass
class ProfiledProcess:
    pieces: list[Piece]
    notes: list[Note] = field(default_factory=list)

    @property
    def first(self) -> Piece:
        return self.pieces[0]

    @property
    def counted(self) -> Piece:
        return min(self.pieces, key=lambda piece: VIEWS.index(piece.profile.view))

    @property
    def rank(self) -> int | None:
        return next((piece.rank for piece in self.pieces if piece.rank is not None), None)

    @property
    def family(self) -> str:
        """The name that the files of a job's ranks have in common."""
        return re.sub(r"\d+", "#", self.first.stem)


def processes_of(pieces: list[Piece]) -> list[ProfiledProcess]:
    """Gather one profiler's pieces into processes, in the order of their files' names."""
    found: list[ProfiledProcess] = []
    by_sign: dict[tuple[object, ...], list[ProfiledProcess]] = {}
    for piece in sorted(pieces, key=lambda piece: _naturally(piece.path.name)):
        candidates = (own for sign in _signs(piece) for own in by_sign.get(sign, [])[-8:])
        process = next((own for own in candidates if _joins(own, piece)), None)
        if process is None:
            found.append(process := ProfiledProcess([]))
        _add(process, piece)
        for sign in _signs(piece):
            by_sign.setdefault(sign, []).append(process)
    return found


def is_same_program(first: ProfiledProcess, second: ProfiledProcess) -> bool:
    names = [set(process.first.profile.costliest) for process in (first, second)]
    return 2 * len(names[0] & names[1]) >= min(map(len, names))


def _naturally(name: str) -> list[str]:
    return [text.zfill(20) if text.isdigit() else text for text in re.split(r"(\d+)", name)]


def _signs(piece: Piece) -> list[tuple[object, ...]]:
    """Return the keys of a piece. Two pieces of one process share at least one."""
    pid, costliest = piece.placed.part.header.pid, next(iter(piece.profile.costliest), None)
    return (
        [(piece.rank, "pid", pid)]
        if pid
        else [(piece.rank, piece.stem), (piece.rank, costliest, 0)]
    )


def _joins(process: ProfiledProcess, piece: Piece) -> bool:
    first = process.first
    if piece.profile.dump is not None:
        is_new = all(own.profile.dump != piece.profile.dump for own in process.pieces)
        return bool(piece.placed.part.header.pid) and is_new
    if piece.placed.part.header.format != "vtune":  # The others have one report of a process.
        return False
    alike = [own for own in process.pieces if own.profile.view == piece.profile.view]
    if not alike:
        return first.stem == piece.stem or _has_same_costs(first, piece)
    # Ranks may happen to have the same costs, but their reports are saved in the same way.
    is_saved_otherwise = alike[0].path.suffix != piece.path.suffix and alike[0].stem == piece.stem
    return (is_saved_otherwise or piece.rank is not None) and _has_same_costs(alike[0], piece)


def _has_same_costs(first: Piece, second: Piece) -> bool:
    few, many = sorted((piece.profile.costliest for piece in (first, second)), key=len)
    return all(
        math.isclose(cost, many.get(name, 0), abs_tol=_ROUNDING_S)
        for name, cost in list(few.items())[:_SHOWN_IN_A_SUMMARY]
    )


def _add(process: ProfiledProcess, piece: Piece) -> None:
    kind = (piece.profile.view, piece.profile.dump)
    same = next(
        (own for own in process.pieces if (own.profile.view, own.profile.dump) == kind), None
    )
    if same is None:
        process.pieces.append(piece)
        return
    kept, left = sorted((same, piece), key=_rounded_costs)
    process.pieces[process.pieces.index(same)] = kept
    message = f"the same report as {kept.path.name}, so it is counted once"
    process.notes.append(Note("same_report", message, file=str(left.path), level="info"))


def _rounded_costs(piece: Piece) -> int:
    return sum(cost == round(cost, 3) for cost in piece.profile.costliest.values())
