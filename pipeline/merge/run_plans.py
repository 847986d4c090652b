"""Decides which parts make up a run, and which rank each is."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec

from rankscope._base.wording import counted
from rankscope._pipeline.merge.drafts import (
    SAME_JOB_NS,
    Draft,
    rank_of,
    span_of,
    version_in_name,
)
from rankscope._pipeline.merge.profiles import add_profiles, is_profile, with_profiles_pooled
from rankscope._pipeline.merge.sessions import by_session, with_hosts_pooled
from rankscope._pipeline.merge.sources import Unit
from rankscope._pipeline.merge.stated import stated_runs
from rankscope._pipeline.merge.system import add_system, system_files
from rankscope._pipeline.store.parts import SourceFile
from rankscope._pipeline.store.plans import Placed, RunPlan
from rankscope._pipeline.store.schema import Note, RunInfo

_FOLDER_OF_ONE_RANK = re.compile(
    r"(?<![^/])(?:rank|worker|node|gpu)[-_ ]?\d+(?![^/])", re.IGNORECASE
)


def plan_runs(
    units: Sequence[Unit],
    parts: Mapping[SourceFile, list[Placed]],
    skipped: Mapping[SourceFile, Note],
) -> tuple[list[RunPlan], list[Note]]:
    """Return the runs, and the notes on files that belong to none."""
    drafts: list[Draft] = []
    siblings: dict[tuple[object, ...], list[Draft]] = defaultdict(list)
    loose: list[Note] = []
    stated: list[Placed] = []
    system: list[tuple[Unit, list[Placed]]] = []
    for unit in with_hosts_pooled(with_profiles_pooled(units, parts), parts):
        notes = [skipped[file] for file in unit.files if file in skipped]
        own = [placed for file in unit.files for placed in parts.get(file, [])]
        stated += [placed for placed in own if placed.part.header.stated]
        apart = {id(placed) for file in system_files(unit, own) for placed in file}
        kept = _without_copies([placed for placed in own if id(placed) in apart], notes)
        system += [(unit, file) for file in system_files(unit, list(kept))]
        found = _split(unit, [p for p in own if not p.part.header.stated and id(p) not in apart])
        (found[0].notes if found else loose).extend(notes)
        for draft in found:
            place = _FOLDER_OF_ONE_RANK.sub("*", str(unit.path.parent))
            others = siblings[place, draft.world_size, _tool(draft.profiler)]
            whole = next((other for other in others if _completes(other, draft)), None)
            if whole is None:
                drafts.append(draft)
                others.append(draft)
                continue
            whole.absorb(draft)
            shared = Path(os.path.commonpath([whole.unit.path, unit.path])).name
            whole.name = os.path.commonpath([whole.name, draft.name]) or shared
            whole.config = None
            if len(found) > 1 and any(map(is_profile, draft.parts)):
                whole.name, whole.config = f"{whole.name}/{draft.profiler}", whole.name
    add_system(system, drafts)
    return [*map(_plan, drafts), *stated_runs(_without_copies(stated, loose))], loose


def with_unique_names(plans: Sequence[RunPlan]) -> list[RunPlan]:
    """Rename runs and configurations so that those of several campaigns stay apart."""
    several = len({plan.info.campaign for plan in plans} - {None}) > 1
    taken: Counter[str] = Counter()
    renamed = []
    for plan in plans:
        info = plan.info
        name, config = info.name, info.config
        if several and info.campaign and not name.startswith(f"{info.campaign}/"):
            name, config = f"{info.campaign}/{name}", f"{info.campaign}/{config}"
        taken[name] += 1
        if taken[name] > 1:
            name, config = (f"{text} ({taken[name]})" for text in (name, config))
        renamed.append(RunPlan(msgspec.structs.replace(info, name=name, config=config), plan.parts))
    return renamed


def _split(unit: Unit, parts: list[Placed]) -> list[Draft]:
    """Make one run of a unit, and further ones of files that cannot be from the same job."""
    notes: list[Note] = []
    parts = list(_without_copies(parts, notes))
    timed = _with_bases([placed for placed in parts if not is_profile(placed)])
    drafts = [draft for first, own in by_session(unit, timed) for draft in _of_job(first, own)]
    add_profiles(unit, list(filter(is_profile, parts)), drafts)
    for first in drafts[:1]:
        first.notes[:0] = notes
    return drafts


def _of_job(first: Draft, parts: list[Placed]) -> list[Draft]:
    drafts, unit = [first], first.unit
    for placed in sorted(_with_ranks(parts, first), key=span_of):
        world_size = placed.part.header.world_size
        draft = first if unit.run else next((d for d in drafts if _has_room(d, placed)), None)
        if draft is None:
            draft = Draft(unit, first.name, None, is_numbered=first.is_numbered)
            message = "cannot be from the same job as the files beside it, and is a run of its own"
            draft.notes.append(Note("separate_run", message, file=placed.part.source.path))
            drafts.append(draft)
        draft.world_size = draft.world_size or world_size
        draft.ranks.setdefault(placed.rank, []).append(placed)
    return drafts


def _without_copies(parts: list[Placed], notes: list[Note]) -> Iterator[Placed]:
    def key(placed: Placed) -> tuple[object, ...]:
        checksum = placed.part.header.checksum
        return checksum or placed.part.source.path, rank_of(placed), span_of(placed)

    seen: dict[tuple[object, ...], Path] = {}
    # rocprofv3's CSV lacks the host, and the sizes of copies, that its other formats have.
    for placed in sorted(parts, key=lambda placed: placed.part.header.host is None):
        seen.setdefault(key(placed), Path(placed.part.source.path))
    for placed in parts:
        if (original := seen[key(placed)]) == (path := Path(placed.part.source.path)):
            yield placed
        else:
            notes.append(Note("skipped", f"skipped: a copy of {original.name}", file=str(path)))


def _with_bases(parts: list[Placed]) -> list[Placed]:
    """Set each part's time base. A file cut off before its own takes that of its neighbours."""
    headers = [placed.part.header for placed in parts]
    usual = next((header.base_ns for header in headers if header.is_trace and header.base_ns), 0)
    return [
        replace(placed, base_ns=usual * h.is_cut if h.base_ns is None else h.base_ns)
        for placed, h in zip(parts, headers, strict=True)
    ]


def _with_ranks(parts: list[Placed], draft: Draft) -> Iterator[Placed]:
    """Set each part's rank: from capture, the header or the name, or else the lowest free."""
    headers = [placed.part.header for placed in parts]
    recorded = {h.capture.trace: h.rank for h in headers if h.capture}
    ranks = []
    for placed in parts:
        path = Path(placed.part.source.path)
        known = (recorded.get(path.name), rank_of(placed))
        ranks.append(next((rank for rank in known if rank is not None), None))
    taken = set(ranks) - {None}
    free = (rank for rank in count() if rank not in taken)
    given: dict[int, list[Placed]] = {}
    of_process: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for placed, rank in zip(parts, ranks, strict=True):
        if rank is None:
            earlier = of_process[placed.part.header.host, placed.part.header.pid]
            rank = next((r for r in earlier if _is_another_window(given[r], placed)), None)
            if rank is None:
                earlier.append(rank := next(free))
            given.setdefault(rank, []).append(placed)
        yield replace(placed, rank=rank)
    draft.is_numbered = not given
    if given and len(taken) + len(given) > 1:
        order = (
            "the file names; put rank0, rank1 and so on in the names, or give each job a folder"
            if len({placed.part.source for placed in parts}) > 1
            else "their GPUs, and then of their process ids"
        )
        message = (
            f"{counted(len(given), 'trace')} without a rank, taken for ranks of one job and "
            f"numbered in the order of {order}"
        )
        draft.notes.append(Note("assumed_ranks", message, len(given)))


def _overlap(first: Placed, second: Placed) -> bool:
    """Return whether either part's middle lies in the other. Windows may share their edges."""
    (a, b), (c, d) = span_of(first), span_of(second)
    return a <= (c + d) // 2 <= b or c <= (a + b) // 2 <= d


def _is_another_window(own: list[Placed], placed: Placed) -> bool:
    first, header = own[0].part.header, placed.part.header
    return (
        (first.host, first.pid) == (header.host, header.pid)
        and not any(_overlap(other, placed) for other in own)
        and _is_same_version(own[0], placed)
    )


def _is_same_version(first: Placed, second: Placed) -> bool:
    return version_in_name(first) == version_in_name(second)


def _tool(profiler: str | None) -> str:
    """Name a draft's profiler. A trace cut off before its header is taken for PyTorch's."""
    return "torch" if profiler in ("chrome", None) else str(profiler)


def _has_room(draft: Draft, placed: Placed) -> bool:
    header = placed.part.header
    if len({draft.world_size, header.world_size} - {None}) > 1:
        return False
    own = draft.ranks.get(placed.rank, [])
    if header.flight and any(other.part.header.flight for other in own):
        return False
    others = [other for other in own if other.part.header.is_trace]
    return not header.is_trace or not any(
        _overlap(other, placed) or _is_a_rerun(other, placed) for other in others
    )


def _is_a_rerun(first: Placed, second: Placed) -> bool:
    """Return whether `second` is of another process, which does not go on with the next steps."""
    a, b = first.part, second.part
    goes_on = a.steps and b.steps and a.steps[-1].step < b.steps[0].step
    # In containers, jobs have the same pid.
    signs = ((a.header.pid, b.header.pid), (a.header.host, b.header.host))
    is_another = any(None not in pair and pair[0] != pair[1] for pair in signs)
    return (is_another and not goes_on) or not _is_same_version(first, second)


def _completes(whole: Draft, draft: Draft) -> bool:
    if whole.unit.run or draft.unit.run or whole.unit is draft.unit:
        return False
    if not (whole.is_numbered and draft.is_numbered):
        return False
    are_files = not (whole.unit.path.is_dir() or draft.unit.path.is_dir())
    if are_files and not any(map(is_profile, draft.parts)):
        # As a shell's `*` gives them. A rank that comes again must be the same process, later.
        return all(
            rank not in whole.ranks or all(_is_another_window(whole.ranks[rank], p) for p in own)
            for rank, own in draft.ranks.items()
        )
    starts = [min(span_of(p) for p in next(iter(d.ranks.values())))[0] for d in (whole, draft)]
    return whole.ranks.keys().isdisjoint(draft.ranks) and abs(starts[0] - starts[1]) < SAME_JOB_NS


def _plan(draft: Draft) -> RunPlan:
    name, config = (
        text.encode(errors="replace").decode() or "root"
        for text in (draft.name, draft.config or draft.name)
    )
    sampled_by = (placed.part.header.format for placed in draft.parts if placed.part.profile)
    profiler = "+".join(dict.fromkeys([draft.profiler or "none", *sampled_by]))
    info = draft.unit.run or RunInfo(name=name, config=config, profiler=profiler)
    notes = [*info.notes, *draft.notes, *_mixed_gpus(draft)]
    return RunPlan(msgspec.structs.replace(info, notes=notes), draft.parts)


def _mixed_gpus(draft: Draft) -> Iterator[Note]:
    named = (
        {str(device["name"]) for device in placed.part.header.devices if device.get("name")}
        for placed in draft.parts
    )
    of_parts = list(filter(None, named))
    if of_parts and not set.intersection(*of_parts) and not draft.unit.run:
        message = (
            f"its ranks ran on different GPUs ({', '.join(sorted(set.union(*of_parts))[:4])}): "
            "if the files are of different jobs, give each job a folder"
        )
        yield Note("mixed_gpus", message)
