"""All tables at once, from one pass over the ranks."""

import pandas as pd

from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import per_campaign
from rankscope._analysis.tables.registry import TABLES, table_named


@per_campaign(*map(table_named, TABLES))
def all_tables(campaign: Campaign) -> dict[str, pd.DataFrame]:
    return {name: table_named(name)(campaign) for name in TABLES}
