"""Write the summary that a user shares, and load the studies that users have handed in."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rankscope._analysis.advice.rulebook import Rulebook
from rankscope._analysis.centre import summary
from rankscope._analysis.centre.studies import studies_of
from rankscope._analysis.centre.summary import Study
from rankscope._app.console import Tell, tell_each
from rankscope._app.sources import open_campaign
from rankscope._base import atomic, outputs
from rankscope._base.engine import Engine, LocalEngine
from rankscope._base.wording import counted, printable
from rankscope._pipeline.campaign.folder import is_campaign
from rankscope._pipeline.merge.sources import MAX_FILES, is_hdf5
from rankscope._pipeline.readers.stream import Content, Unreadable, head_of
from rankscope.errors import RankscopeError


def write_summary(
    sources: Sequence[Path], out: Path, workers: int | None, warn: Tell
) -> list[Study]:
    """Write the summary of the sources to `out`, and return its studies."""
    target = outputs.followed(out)
    if os.path.lexists(target) and not outputs.is_ours(target, summary.BEGINNING):
        raise RankscopeError(f"{out}: exists, and is no summary. Name a new file with --out.")
    engine = LocalEngine(workers)
    studies = studies_of(open_campaign(sources, engine, warn), engine)
    if not studies:
        raise RankscopeError(
            f"{sources[0]}: no run has a trace or a timed step, so there is nothing to share. "
            "See `rankscope table runs`."
        )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_bytes(target, summary.encoded(studies))
    except OSError as error:
        raise RankscopeError(f"{out}: {error.strerror}. Choose another --out.") from error
    return studies


def load_studies(
    sources: Sequence[Path], book: Rulebook, workers: int | None, warn: Tell, discreet: bool = False
) -> list[Study]:
    """Return the studies in summaries, campaigns, stores and folders of them.

    If `discreet`, no message names a file, since people name files after themselves.
    """
    if not sources:
        return []
    remedy = "Leave out --anonymize to see which, and why."
    try:
        studies, warnings = _gather(sources, LocalEngine(workers))
    except RankscopeError:
        if discreet:
            raise RankscopeError(f"a source cannot be used. {remedy}") from None
        raise
    if discreet and warnings:
        warnings = [f"{counted(len(warnings), 'file')} skipped among the sources. {remedy}"]
    tell_each(warn, warnings)
    return [_without_disabled(study, book) for study in studies]


def _gather(paths: Sequence[Path], engine: Engine) -> tuple[list[Study], list[str]]:
    """Load the sources. A named one must be usable, but one found in a folder may be skipped."""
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
    if not studies:
        cause = warnings[0].removeprefix("skipped: ") if warnings else "no run has a timed step."
        raise RankscopeError(f"{paths[0]}: nothing to go by: {cause}")
    return _distinct(studies), warnings


def _without_disabled(study: Study, book: Rulebook) -> Study:
    """Drop the findings and trials of the rules that the centre has switched off."""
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
    if _is_summary(path):
        return _read_summary(path)
    return studies_of(open_campaign([path], engine), engine)


def _is_summary(path: Path) -> bool:
    try:
        return path.is_file() and f'"{summary.FORMAT_NAME}"'.encode() in head_of(path)
    except Unreadable:
        return False


def _read_summary(path: Path) -> list[Study]:
    content = b""
    try:
        for block in Content(path):
            if len(content := content + block) > summary.MAX_BYTES:
                raise Unreadable(f"larger than the limit of {summary.MAX_BYTES >> 20} MiB")
        if (version := summary.format_version(content)) > summary.FORMAT_VERSION:
            raise RankscopeError(
                f"{path}: this summary has the newer format version {version}, and this rankscope "
                f"reads up to {summary.FORMAT_VERSION}. Upgrade rankscope."
            )
        return summary.decoded(content)
    except (Unreadable, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RankscopeError(
            printable(f"{path}: a damaged summary ({error}). Have `rankscope share` write it anew.")
        ) from error


def _handed_in(top: Path) -> Iterator[Path]:
    """Yield the campaigns, summaries and stores in a folder, and what cannot be opened there."""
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
            if is_closed or (path.is_file() and (_is_summary(path) or is_hdf5(path))):
                yield path
    yield from (Path(error.filename) for error in closed)


def _distinct(studies: list[Study]) -> list[Study]:
    """Keep only the later state of a campaign that was handed in twice."""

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
