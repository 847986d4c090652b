"""Every repair, gap and assumption behind the other tables."""

import msgspec

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.tables.definition import campaign_table

SCHEMA = {
    "rank": "Int64",
    **dict.fromkeys(("file", "level", "code"), TEXT),
    "count": "int64",
    "message": TEXT,
}


@campaign_table(SCHEMA)
def notes(campaign: Campaign) -> Rows:
    yield from map(msgspec.structs.asdict, campaign.notes)
    for run in campaign.runs:
        yield from ({"run": run.name} | msgspec.structs.asdict(note) for note in run.info.notes)
