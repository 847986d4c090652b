"""Compares the steps of two sources."""

from pathlib import Path

from rankscope._analysis.scaling.comparison import changes
from rankscope._app.console import Tell, tell_each
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine
from rankscope._pipeline.merge.campaigns import typed_values
from rankscope.errors import RankscopeError


def compare_sources(
    before: Path, after: Path, threshold: float, workers: int | None, warn: Tell
) -> changes.Comparison:
    """Return what changed. `threshold` is the share of a step that a change must exceed."""
    engine = LocalEngine(workers)
    earlier, later = (open_campaign([source], engine, warn) for source in (before, after))
    typed = [typed_values(source) for source in (before, after)]
    try:
        result = changes.compare(earlier, later, engine, threshold, typed)
    except RankscopeError as error:
        raise RankscopeError(f"{before} and {after}: {error}") from error
    tell_each(warn, result.warnings)
    return result
