"""Compares the steps of two sources."""

from pathlib import Path

from rankscope._analysis.scaling.comparison import changes
from rankscope._app.console import Tell
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine
from rankscope._base.wording import printable
from rankscope._pipeline.merge.campaigns import typed_values
from rankscope.errors import RankscopeError


def compare_sources(
    before: Path, after: Path, threshold: float, engine: Engine, warn: Tell
) -> changes.Comparison:
    """Return what changed. `threshold` is the share of a step that a change must exceed."""
    earlier, later = (open_campaign([source], engine, warn) for source in (before, after))
    typed = [typed_values(source) for source in (before, after)]
    try:
        result = changes.compare(earlier, later, engine, threshold, typed)
    except RankscopeError as error:
        raise RankscopeError(f"{before} and {after}: {error}") from error
    for warning in result.warnings:
        warn(printable(warning))
    return result
