"""Takes users' private values out of trials, ranks and paths before a store is written."""

import dataclasses
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from msgspec.structs import replace

from rankscope._pipeline.campaign import excerpts, harmless
from rankscope._pipeline.store.plans import Placed, RunPlan
from rankscope._pipeline.store.schema import RunInfo, TrialResult

_SETTING = re.compile(r"export (\w+)=(.*)|\{([\w-]+)\} = (.*)")


def redact_plan(plan: RunPlan) -> RunPlan:
    info = plan.info
    notes = [replace(note, file=note.file and _path(note.file, info)) for note in info.notes]
    info = replace(info, trials=_trials(info.trials), notes=notes)
    return RunPlan(info, [_part(placed, info) for placed in plan.parts])


def redact_old_plans(plans: Sequence[RunPlan]) -> list[RunPlan]:
    """Redact the runs of release 0.1.0, which hid only what looked secret."""
    from rankscope._pipeline.merge.campaigns import publishable  # Slow to import.
    from rankscope._pipeline.merge.variants import TypedRun

    infos = [plan.info for plan in plans]
    for campaign in {info.campaign for info in infos} - {None}:
        places = [at for at, info in enumerate(infos) if info.campaign == campaign]
        for at, info in zip(
            places, publishable([TypedRun(infos[at]) for at in places]), strict=True
        ):
            infos[at] = info
    return [redact_plan(RunPlan(info, plan.parts)) for info, plan in zip(infos, plans, strict=True)]


def _path(path: str, info: RunInfo) -> str:
    """Rename a run's folder in a path. Release 0.1.0 may have named it after any value."""
    if not info.campaign:
        return path
    name = PurePath(info.name).name
    return re.sub(r"(?<=/runs/)[^/]+(?=/(ranks/)?[^/]+$)", lambda _: name, path)


def _part(placed: Placed, info: RunInfo) -> Placed:
    source, header = placed.part.source, placed.part.header
    if (path := _path(source.path, info)) != source.path:
        source = replace(source, path=path, path_bytes=os.fsencode(path))
    if capture := header.capture:
        header = replace(
            header, capture=replace(capture, reason=excerpts.of_reason(capture.reason))
        )
    return dataclasses.replace(placed, part=replace(placed.part, source=source, header=header))


def _setting(line: str) -> tuple[str, str] | None:
    """Return the name and the value in a line that --env or --try has made."""
    if not (found := _SETTING.fullmatch(line)):
        return None
    if found[3]:
        return found[3], found[4]
    with suppress(ValueError):
        return found[1], "".join(shlex.split(found[2]))
    return found[1], found[2]


def _trials(results: list[TrialResult]) -> list[TrialResult]:
    """Hide the values of the user's trials. rankscope's own have a rule, and only its values."""
    values = defaultdict(list)
    for result in results:
        if not result.rule and result.parts == 1:
            for name, value in filter(None, map(_setting, result.change.split("\n"))):
                values[name].append(value)
    shown = {
        (name, value): label
        for name, own in values.items()
        for value, label in harmless.numbered(own, name).items()
        if label != value
    }
    return [_trial(result, shown) for result in results]


def _trial(result: TrialResult, shown: dict[tuple[str, str], str]) -> TrialResult:
    title, lines = result.trial, []
    for line in result.change.split("\n"):
        if (setting := _setting(line)) and setting in shown:
            (name, value), label = setting, shown[setting]
            title = title.replace(f"{name}={value}", f"{name}={label}")
            line = f"{{{name}}} = {label}" if line[0] == "{" else f"export {name}={label}"
        lines.append(line)
    quotes_a_run = result.verdict == "failed" or "did not work" in (result.note or "")
    note = excerpts.of_reason(result.note) if quotes_a_run else result.note
    return replace(result, trial=title, change="\n".join(lines), note=note)
