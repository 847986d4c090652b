"""Whether a run without findings can be called healthy."""

import pandas as pd

from rankscope._analysis.model.run import Run

_JUDGED_BY = {
    "compute_us": ["precision", "fusion"],
    "wait_us": ["straggler", "pipeline_imbalance", "pipeline_bubble"],
    "transfer_us": ["communication", "pipeline_bubble"],
    "copy_us": ["memory_copy"],
    "input_us": ["input_pipeline"],
    "host_us": ["host_overhead"],
}
_LARGE = 0.2


def unjudged_parts(run: Run, checks: pd.DataFrame) -> list[tuple[str, float, str]]:
    """List each part of a step that no check judged, with its share and the remedy.

    The list is empty unless those parts together are large. `checks` are the run's own rows.
    """
    steps = run.steps.parts
    remedies = checks[checks["status"] == "unchecked"].set_index("cause")["remedy"]
    parts = [
        (part, float(steps[part].sum() / steps["step_us"].sum()), str(own.iloc[0]))
        for part, causes in _JUDGED_BY.items()
        if len(own := remedies.filter(causes)) and steps[part].any()
    ]
    is_large = sum(share for _, share, _ in parts) >= _LARGE
    return sorted(parts, key=lambda part: -part[1]) if is_large else []
