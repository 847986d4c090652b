"""The tables that `rankscope table` and `Profile.table` offer."""

from collections.abc import Callable
from difflib import get_close_matches

import pandas as pd

from rankscope.analysis.tables.collectives import collectives
from rankscope.analysis.tables.device_time import device_time
from rankscope.analysis.tables.horovod import horovod
from rankscope.analysis.tables.kernels import kernels
from rankscope.analysis.tables.notes import notes
from rankscope.analysis.tables.ranks import ranks
from rankscope.analysis.tables.runs import runs
from rankscope.analysis.tables.scaling import scaling
from rankscope.analysis.tables.steps import steps
from rankscope.engine import Engine
from rankscope.errors import RankscopeError
from rankscope.pipeline.store.reader import Store

Analysis = Callable[[Store, Engine], pd.DataFrame]

TABLES: dict[str, Analysis] = {
    analysis.__name__: analysis
    for analysis in (runs, ranks, device_time, steps, kernels, collectives, scaling, horovod, notes)
}


def analysis_for(name: str) -> Analysis:
    if name not in TABLES:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, TABLES, 1))
        raise RankscopeError(f"there is no table {name!r}.{hint} Tables: {', '.join(TABLES)}.")
    return TABLES[name]
