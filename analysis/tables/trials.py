"""The changes that `verify` tried or could not try, and the one to keep."""

from collections.abc import Sequence

import msgspec
import pandas as pd

from rankscope._analysis.tables.frames import TEXT, frame
from rankscope._base.engine import Engine
from rankscope._base.speedups import TRAINING_GAIN
from rankscope._pipeline.store.reader import Store
from rankscope._pipeline.store.schema import TrialResult

SCHEMA = {
    **dict.fromkeys(("run", "cause", "trial", "change"), TEXT),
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


def trials(store: Store, engine: Engine) -> pd.DataFrame:
    rows = []
    for info in (run.info for run in store.runs):
        kept = worth_keeping(info.trials)
        for result in sorted(info.trials, key=lambda result: result.verdict == "untested"):
            rows.append(msgspec.structs.asdict(result) | {"run": info.name, "keep": result is kept})
    return frame(SCHEMA, rows)


def worth_keeping(results: Sequence[TrialResult]) -> TrialResult | None:
    """The fastest that is confirmed. Several changes together must clearly beat each alone."""
    handicap = TRAINING_GAIN.measured
    return max(
        (result for result in results if result.verdict == "confirmed"),
        key=lambda result: (result.measured_speedup or 0) / (handicap if result.parts > 1 else 1),
        default=None,
    )
