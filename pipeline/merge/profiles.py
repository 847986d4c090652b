"""Sorts the files that hold only hotspots into runs and ranks. They have no times to go by."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.merge.drafts import Draft, version_in_name
from rankscope._pipeline.merge.processes import (
    Piece,
    ProfiledProcess,
    is_same_program,
    processes_of,
)
from rankscope._pipeline.merge.sources import Unit
from rankscope._pipeline.store.hotspots import SAME_TOTAL
from rankscope._pipeline.store.parts import SourceFile
from rankscope._pipeline.store.plans import Placed
from rankscope._pipeline.store.schema import Note

_MOST_TRIED = 64
"""Of the runs that a process might belong to, so that a folder of unrelated files stays quick."""

_Job = dict[int, ProfiledProcess]


def is_profile(placed: Placed) -> bool:
    return placed.part.profile is not None and not placed.part.header.is_trace


def with_profiles_pooled(
    units: Sequence[Unit], parts: Mapping[SourceFile, list[Placed]]
) -> list[Unit]:
    """Join into one unit the profiles of a folder that were named singly, as by `*`."""
    pooled: list[Unit] = []
    places: dict[Path, int] = {}
    for unit in units:
        found = [placed for file in unit.files for placed in parts.get(file, [])]
        is_loose = not unit.run and not unit.path.is_dir() and any(map(is_profile, found))
        at = places.setdefault(unit.path.parent, len(pooled)) if is_loose else len(pooled)
        if at == len(pooled):
            pooled.append(unit)
        else:
            pooled[at] = Unit(pooled[at].path, unit.path.parent.name, pooled[at].files + unit.files)
    return pooled


def add_profiles(unit: Unit, parts: list[Placed], drafts: list[Draft]) -> None:
    """Add the runs of a unit's profiles to `drafts`, which has those of its other files."""
    by_tool: dict[tuple[str, str], list[Piece]] = defaultdict(list)
    for placed in parts:
        if profile := placed.part.profile:
            by_tool[placed.part.header.format, profile.unit].append(Piece(placed, profile))
    found = [
        draft
        for (tool, _), pieces in by_tool.items()
        for draft in _drafts(unit, pieces, is_one_run=bool(unit.run and unit.run.profiler == tool))
    ]
    runs_of_tool = Counter(draft.profiler for draft in found)
    is_alone = len(found) == 1 and not any(draft.profiler for draft in drafts)
    for draft in found:
        if unit.run and unit.run.profiler == draft.profiler and not drafts[0].profiler:
            drafts[0].absorb(draft)
        elif is_alone and not unit.run and drafts and draft.is_numbered:
            drafts[0].absorb(draft)  # Capture's records, without their campaign.
        else:
            if runs_of_tool[draft.profiler] > 1:
                draft.name = f"{unit.name}/{Path(draft.parts[0].part.source.path).name}"
            elif drafts or len(found) > 1:
                draft.name, draft.config = f"{unit.name}/{draft.profiler}", unit.name
            drafts.append(draft)


def _drafts(unit: Unit, pieces: list[Piece], is_one_run: bool) -> Iterator[Draft]:
    processes = list(_without_node_views(processes_of(pieces)))
    ranked = [process for process in processes if process.rank is not None]
    jobs = [_one_job(ranked)] if is_one_run and ranked else _completed(_by_family(ranked))
    others = [process for process in processes if process.rank is None]
    for job in jobs:
        yield _draft(unit, job, is_numbered=True)
    for job in _by_program(others, may_be_ranks=unit.path.is_dir()):
        yield _draft(unit, job, is_numbered=False)


def _one_job(processes: list[ProfiledProcess]) -> _Job:
    """Join a campaign run's processes by rank. Further processes of a rank are its children."""
    job: _Job = {}
    for process in processes:
        whole = job.setdefault(process.rank or 0, ProfiledProcess([]))
        whole.pieces += process.pieces
        whole.notes += process.notes
    return job


def _by_family(processes: list[ProfiledProcess]) -> list[_Job]:
    families: dict[str, list[_Job]] = defaultdict(list)
    for process in processes:
        jobs, rank = families[process.family], process.rank or 0
        if (job := next((job for job in jobs[-_MOST_TRIED:] if rank not in job), None)) is None:
            jobs.append(job := {})
        job[rank] = process
    return [job for jobs in families.values() for job in jobs]


def _completed(jobs: list[_Job]) -> list[_Job]:
    """Join jobs without a rank in common, such as the results that each node wrote."""
    wholes: list[_Job] = []
    for job in jobs:
        whole = next((own for own in wholes[-_MOST_TRIED:] if own.keys().isdisjoint(job)), None)
        if whole is None:
            wholes.append(job)
        else:
            whole |= job
    return wholes


def _without_node_views(processes: list[ProfiledProcess]) -> Iterator[ProfiledProcess]:
    """Drop a node's summary or tree if a report by process has the same time."""
    by_file = defaultdict(list)
    for process in processes:
        if process.rank is not None and process.counted.profile.view == "functions":
            by_file[process.counted.path].append(process)
    nodes = [
        (ranks[0], sum(own.counted.profile.total or 0 for own in ranks))
        for ranks in by_file.values()
        if len(ranks) > 1
    ]
    for process in processes:
        piece = process.counted
        is_of_a_node = process.rank is None or piece.profile.is_node_wide
        same = (
            first
            for first, total in (
                nodes if is_of_a_node and piece.profile.view != "functions" else []
            )
            if first.counted.stem == piece.stem
            or math.isclose(total, piece.profile.total or 0, rel_tol=SAME_TOTAL)
        )
        if first := next(same, None):
            message = f"has the ranks of {first.counted.path.name} together, and is not counted"
            first.notes.append(Note("same_report", message, file=str(piece.path), level="info"))
        else:
            yield process


def _by_program(processes: list[ProfiledProcess], may_be_ranks: bool) -> list[_Job]:
    jobs: list[_Job] = []
    for process in processes:
        tried = jobs[-_MOST_TRIED:] if may_be_ranks or process.first.placed.part.header.pid else []
        version = version_in_name(process.first.placed)
        alike = (job for job in tried if version_in_name(job[0].first.placed) == version)
        if (job := next((job for job in alike if is_same_program(job[0], process)), None)) is None:
            jobs.append(job := {})
        job[len(job)] = process
    return jobs


def _draft(unit: Unit, job: _Job, is_numbered: bool) -> Draft:
    draft = Draft(replace(unit, run=None), unit.name, None, is_numbered=is_numbered)
    for rank, process in job.items():
        draft.ranks[rank] = [replace(piece.placed, rank=rank) for piece in process.pieces]
        draft.notes += process.notes
    if not is_numbered and len(job) > 1:
        message = (
            f"{counted(len(job), 'profile')} of one program without a rank, numbered in the order "
            "of the file names; put rank0, rank1 and so on in the names, or give each job a folder"
        )
        draft.notes.append(Note("assumed_ranks", message, len(job)))
    return draft
