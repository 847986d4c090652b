"""Splits a configuration whose runs did not all have the same command and the same code.

Only the runs of one configuration are ever pooled as repeats, or drawn as one scaling curve.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from rankscope._pipeline.campaign import harmless, labels
from rankscope._pipeline.campaign.origin import Origin
from rankscope._pipeline.merge import commands
from rankscope._pipeline.store.schema import Note, RunInfo

_MOST_IN_A_LABEL = 4
_UNSET = "default"


@dataclass
class TypedRun:
    """A run, with its command as typed."""

    info: RunInfo
    origin: Origin = field(default_factory=Origin)
    began_ns: int | None = None
    """None if no rank has started."""
    details: list[str] | None = None
    """Where the command is a wrapper or a submitter, the words that reached the training."""
    variables: dict[str, str] = field(default_factory=dict)
    typed: dict[str, str] = field(default_factory=dict)
    """The real values of `info.parameters`."""

    @property
    def is_planned(self) -> bool:
        """Whether `rankscope run` made it, by putting a size into the campaign's one command."""
        return bool(self.info.site or self.info.where)

    @cached_property
    def commands(self) -> list[commands.Command]:
        own = commands.parsed([] if self.is_planned else self.info.command, self.info)
        details = [commands.parsed(self.details, self.info)] if self.details else []
        return [commands.Command(self.variables | own.values, self.info), *details]

    def differences(self, other: "TypedRun") -> list[tuple[int, str]]:
        """Return each option that differs, as its place in `commands` and its name."""
        pairs = enumerate(zip(self.commands, other.commands, strict=False))
        return [(at, name) for at, (own, theirs) in pairs for name in own.differences(theirs)]

    def value(self, at: int, name: str) -> str:
        return self.commands[at].values.get(name, _UNSET) if at < len(self.commands) else _UNSET


def split_configs(runs: Sequence[TypedRun]) -> list[RunInfo]:
    """Return a campaign's runs in order, each with its final `config` and its `version`."""
    configs = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.began_ns is None, run.began_ns)):
        configs[run.info.config].append(run)
    for config, own in configs.items():
        groups = _by_command(own)
        if len(groups) > 1:
            _label(groups, config, taken=configs.keys() - {config})
        for group in groups:
            _give_versions(group)
    return [run.info for run in runs]


def _by_command(runs: list[TypedRun]) -> list[list[TypedRun]]:
    counted = commands.counted_variables(
        [run.origin for run in runs], [run.info.ranks for run in runs]
    )
    for run, own in zip(runs, counted, strict=True):
        run.variables = own
    groups: list[list[TypedRun]] = []
    for run in runs:
        group = next((g for g in groups if all(_is_same(run, other) for other in g)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    return groups


def _is_same(one: TypedRun, other: TypedRun) -> bool:
    """Compare commands. Under a user's label, numbers such as a batch may follow the size."""
    differences = one.differences(other)
    if one.is_planned or one.info.config == labels.DEFAULT or one.info.ranks == other.info.ranks:
        return not differences
    return all(
        name != commands.PROGRAM
        and len({re.sub(r"\d[\d.e-]*", "0", run.value(at, name)) for run in (one, other)}) == 1
        for at, name in differences
    )


def _label(groups: list[list[TypedRun]], config: str, taken: set[str]) -> None:
    """Name each group by what differs. The first program keeps the name, and others add theirs."""
    firsts = [max(group, key=lambda run: len(run.commands)) for group in groups]
    programs = [first.value(0, commands.PROGRAM) for first in firsts]
    for program in dict.fromkeys(programs):
        places = [at for at, own in enumerate(programs) if own == program]
        stem = [config] * (config != labels.DEFAULT)
        if program != programs[0]:
            stem += harmless.command([program])
        points = _points([firsts[at] for at in places])
        for at, typed, point in zip(places, points, labels.shown(points), strict=True):
            shown = [f"{name}={value}" for name, value in point.items()][:_MOST_IN_A_LABEL]
            label = ", ".join([*stem, *shown]) or config
            label += f", command {at + 1}" * (label in taken)
            taken.add(label)
            for run in groups[at]:
                run.info = replace(run.info, config=label, parameters=run.info.parameters | point)
                run.typed = run.typed | typed


def _points(runs: list[TypedRun]) -> list[dict[str, str]]:
    """Return, for each run, the names and values of the options in which the runs differ."""
    fullest = max(runs, key=lambda run: len(run.commands))
    places = {name: at for run in runs for at, name in reversed(fullest.differences(run))}
    return [{name: run.value(at, name) for name, at in places.items()} for run in runs]


@dataclass
class _Version:
    files: dict[str, str] = field(default_factory=dict)
    runs: list[TypedRun] = field(default_factory=list)
    digest: str | None = None

    def objections(self, run: TypedRun, files: dict[str, str]) -> Iterator[str]:
        """Name the shared files that differ. Sizes may well import different modules."""
        for name, digest in files.items():
            if self.files.get(name, digest) != digest:
                is_module = name.startswith("import ")
                yield f"the module {name[7:]}" if is_module else harmless.file_name(name)
        # Release 0.1.0 noted nothing. Its run had this code only if that is older than the run.
        for other in self.runs if files else ():
            if other.began_ns and not other.origin.files and other.began_ns < run.origin.edited_ns:
                yield "a file"


def _give_versions(runs: list[TypedRun]) -> None:
    # A file that a run did without is one that the job itself writes.
    completed = (run for run in runs if run.info.state == "completed")
    outputs = {name for run in completed for name, own in run.origin.files.items() if not own}
    versions: list[_Version] = []
    for run in runs:
        files = {name: own for name, own in run.origin.files.items() if own and name not in outputs}
        version = next((v for v in versions if not any(v.objections(run, files))), None)
        if version is None:
            if versions:
                run.info = _with_note(run, versions[-1], files)
            versions.append(version := _Version())
        version.files |= files
        version.runs.append(run)
        if files and not version.digest:
            version.digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:8]
    for version in versions:
        for run in version.runs:
            info = replace(run.info, version=version.digest if run.origin.files else None)
            info = replace(info, commit=run.origin.commit)
            if len(versions) > 1:
                code = {"code": version.digest or "unknown"}
                stem = f"{info.config}, " * (info.config != labels.DEFAULT)
                label = stem + labels.config(code)
                info = replace(info, config=label, parameters=info.parameters | code)
            run.info = info


def _with_note(run: TypedRun, earlier: _Version, files: dict[str, str]) -> RunInfo:
    message = (
        f"{next(earlier.objections(run, files))} has changed since {earlier.runs[-1].info.name}, "
        "so the two are separate configurations. For one curve, measure all sizes with one version"
    )
    return replace(run.info, notes=[*run.info.notes, Note("other_code", message)])
