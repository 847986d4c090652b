"""The studies in summaries, campaigns and stores, and in folders of those."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre import summary
from rankscope._analysis.centre.summarising import studies_of
from rankscope._analysis.centre.summary import Study
from rankscope._base.engine import Engine
from rankscope._pipeline.campaign.folder import is_campaign
from rankscope._pipeline.merge.cache import load
from rankscope._pipeline.merge.sources import MAX_FILES, is_hdf5
from rankscope.errors import RankscopeError


@dataclass(frozen=True)
class Gathered:
    studies: list[Study]
    warnings: list[str]


def gather(paths: Sequence[Path], engine: Engine) -> Gathered:
    """A source that was named must be usable. One found in a folder is skipped if it is not."""
    studies: list[Study] = []
    warnings = []
    for path in paths:
        found = list(_handed_in(path)) if path.is_dir() and not is_campaign(path) else []
        # Without a summary or a campaign in it, a folder holds traces.
        if all(map(is_hdf5, found)):
            studies += _studies(path, engine)
            continue
        for each in found:
            try:
                studies += _studies(each, engine)
            except RankscopeError as error:
                warnings.append(f"skipped: {error}")
    if paths and not studies:
        cause = warnings[0].removeprefix("skipped: ") if warnings else "no run has a timed step."
        raise RankscopeError(f"{paths[0]}: nothing to go by: {cause}")
    return Gathered(_distinct(studies), warnings)


def without_disabled(study: Study, book: Rulebook) -> Study:
    """A centre that has switched a rule off does not want to recommend it."""
    off = {name for name, rule in book.items() if not rule.enabled}
    sizes = [
        replace(
            size,
            findings=size.findings and [one for one in size.findings if one.rule not in off],
            trials=[trial for trial in size.trials if trial.rule not in off],
        )
        for size in study.sizes
    ]
    return replace(study, sizes=sizes)


def _studies(path: Path, engine: Engine) -> list[Study]:
    if summary.is_summary(path):
        return summary.read(path)
    return studies_of(load([path], engine), engine)


def _handed_in(top: Path) -> Iterator[Path]:
    """With what cannot be looked into, so that it is reported."""
    closed: list[OSError] = []
    seen = 0
    for folder, folders, files in os.walk(top, onerror=closed.append):
        if (seen := seen + len(files)) > MAX_FILES:
            raise RankscopeError(
                f"{top}: more than the limit of {MAX_FILES:,} files. Name the folder of summaries."
            )
        visible = [Path(folder, name) for name in sorted(folders) if not name.startswith(".")]
        campaigns = [path for path in visible if os.access(path, os.X_OK) and is_campaign(path)]
        folders[:] = [path.name for path in visible if path not in campaigns]
        yield from campaigns
        for path in (Path(folder, name) for name in sorted(files) if not name.startswith(".")):
            is_closed = not os.access(path, os.R_OK)
            if is_closed or (path.is_file() and (summary.is_summary(path) or is_hdf5(path))):
                yield path
    yield from (Path(error.filename) for error in closed)


def _distinct(studies: list[Study]) -> list[Study]:
    """Of a campaign that was handed in twice, the later state counts."""

    def run_ids(study: Study) -> set[str]:
        return {run.id for size in study.sizes for run in size.runs}

    def progress(study: Study) -> tuple[int, int]:
        verdicts = [trial.verdict for size in study.sizes for trial in size.trials]
        return len(run_ids(study)), len(verdicts) - verdicts.count("untested")

    kept: list[Study] = []
    taken: set[str] = set()
    for study in sorted(studies, key=progress, reverse=True):
        if taken.isdisjoint(run_ids(study)):
            kept.append(study)
            taken |= run_ids(study)
    return kept
