"""The nodes of a model that its delegate left to the CPU, and what they cost."""

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import run_table

SCHEMA = {
    **dict.fromkeys(("delegate", "op", "node"), TEXT),
    **dict.fromkeys(("calls_per_step", "step_us", "share"), "float64"),
    "splits": "boolean",
    "reason": TEXT,
}


@run_table(SCHEMA)
def fallbacks(run: Run) -> Rows:
    if not (model := run.info.model):
        return
    total_us = sum(node.time_us for node in model.nodes)
    for node in sorted(model.nodes, key=lambda node: -node.time_us):
        if node.fell_back:
            yield {
                **{"delegate": model.delegate, "op": node.op, "node": node.name},
                **{"calls_per_step": node.calls, "step_us": node.time_us},
                "share": node.time_us / total_us if total_us else None,
                **{"splits": node.splits, "reason": node.reason},
            }
