"""Compares the steps of two sources."""

from collections.abc import Sequence
from pathlib import Path

from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.scaling.comparison import changes
from rankscope._app.console import Tell, tell_each
from rankscope._app.sources import open_campaign
from rankscope._base.engine import Engine, LocalEngine
from rankscope._pipeline.merge.campaigns import typed_values
from rankscope.errors import RankscopeError


def compare_sources(
    before: Path, after: Path, threshold: float, workers: int | None, warn: Tell
) -> changes.Comparison:
    """Return what changed. `threshold` is the share of a step that a change must exceed."""
    engine = LocalEngine(workers)
    sides = [([source], open_campaign([source], engine, warn)) for source in (before, after)]
    result = compare_campaigns(sides, threshold, engine)
    tell_each(warn, result.warnings)
    return result


def compare_campaigns(
    sides: Sequence[tuple[Sequence[Path], Campaign]], threshold: float, engine: Engine
) -> changes.Comparison:
    """Compare the earlier side with the later. Each has its sources, and their runs."""
    (before, earlier), (after, later) = sides
    typed = [typed_values(paths[0]) if len(paths) == 1 else {} for paths in (before, after)]
    try:
        return changes.compare(earlier, later, engine, threshold, typed)
    except RankscopeError as error:
        raise RankscopeError(f"{before[0]} and {after[0]}: {error}") from error
