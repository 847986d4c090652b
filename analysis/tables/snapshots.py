"""What changed from a recorded job's first window to each later one."""

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.run import Run
from rankscope._analysis.scaling.comparison import changes
from rankscope._analysis.scaling.comparison.samples import per_step
from rankscope._analysis.tables.definition import campaign_table

SCHEMA = {"run": changes.SCHEMA["run"], "step": "int64"} | {
    name: kind for name, kind in changes.SCHEMA.items() if name not in ("run", "before_run")
}
_THRESHOLD = 0.05


def _pairs(campaign: Campaign) -> list[tuple[Run, Run]]:
    pairs = ((run, later) for run in campaign.runs for later in campaign.snapshots_of(run))
    return [pair for pair in pairs if all(run.steps.are_profiled for run in pair)]


@campaign_table(SCHEMA, per_step, runs=lambda own: [run for pair in _pairs(own) for run in pair])
def snapshots(campaign: Campaign) -> Rows:
    for first, later in _pairs(campaign):
        for row in changes.between_traces(first, later, _THRESHOLD):
            yield row | {"run": first.name, "step": later.info.snapshot_step}
