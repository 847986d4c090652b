"""The changes that `verify` tried or could not try, and the one to keep."""

from collections.abc import Sequence

import msgspec

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table
from rankscope._base.speedups import TRAINING_GAIN
from rankscope._pipeline.store.schema import TrialResult

SCHEMA = {
    **dict.fromkeys(("cause", "trial", "change"), TEXT),
    **dict.fromkeys(
        ("predicted_speedup", "measured_speedup", "speedup_low", "speedup_high"), "float64"
    ),
    "verdict": TEXT,
    "changes_numerics": "boolean",
    "keep": "bool",
    **dict.fromkeys(("rule", "basis", "compared"), TEXT),
    **dict.fromkeys(("baseline_step_us", "trial_step_us"), "float64"),
    "repeats": "int64",
    "note": TEXT,
}


@run_table(SCHEMA)
def trials(run: Run) -> Rows:
    kept = worth_keeping(run.info.trials)
    for result in sorted(run.info.trials, key=lambda result: result.verdict == "untested"):
        yield msgspec.structs.asdict(result) | {"keep": result is kept}


def worth_keeping(results: Sequence[TrialResult]) -> TrialResult | None:
    """Choose the fastest confirmed trial. Several changes together must clearly beat each one."""
    handicap = TRAINING_GAIN.measured
    return max(
        (result for result in results if result.verdict == "confirmed"),
        key=lambda result: (result.measured_speedup or 0) / (handicap if result.parts > 1 else 1),
        default=None,
    )
