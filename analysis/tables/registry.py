"""The tables that `rankscope table` and `Profile.table` offer."""

from collections.abc import Callable
from difflib import get_close_matches

import pandas as pd

from rankscope.analysis.tables.bandwidth import bandwidth
from rankscope.analysis.tables.collectives import collectives
from rankscope.analysis.tables.critical_path import critical_path
from rankscope.analysis.tables.device_time import device_time
from rankscope.analysis.tables.drilldown import drilldown
from rankscope.analysis.tables.efficiencies import efficiencies
from rankscope.analysis.tables.families import families
from rankscope.analysis.tables.forecast import forecast
from rankscope.analysis.tables.fusion import fusion
from rankscope.analysis.tables.horovod import horovod
from rankscope.analysis.tables.hotspots import hotspots
from rankscope.analysis.tables.idle import idle
from rankscope.analysis.tables.inference import inference
from rankscope.analysis.tables.kernels import kernels
from rankscope.analysis.tables.launches import launches
from rankscope.analysis.tables.links import links
from rankscope.analysis.tables.losses import losses
from rankscope.analysis.tables.memory import memory, memory_holders, memory_timeline
from rankscope.analysis.tables.node_links import node_links
from rankscope.analysis.tables.notes import notes
from rankscope.analysis.tables.operator_latency import operator_latency
from rankscope.analysis.tables.overlap import overlap
from rankscope.analysis.tables.profilers import profilers
from rankscope.analysis.tables.ranks import ranks
from rankscope.analysis.tables.roofline import roofline
from rankscope.analysis.tables.runs import runs
from rankscope.analysis.tables.scaling import scaling
from rankscope.analysis.tables.steps import steps
from rankscope.analysis.tables.stragglers import stragglers
from rankscope.analysis.tables.trials import trials
from rankscope.analysis.tables.utilisation import utilisation
from rankscope.analysis.tables.what_if import what_if
from rankscope.engine import Engine
from rankscope.errors import RankscopeError
from rankscope.pipeline.store.reader import Store

Analysis = Callable[[Store, Engine], pd.DataFrame]

TABLES: dict[str, Analysis] = {
    analysis.__name__: analysis
    for analysis in (
        runs,
        ranks,
        scaling,
        losses,
        efficiencies,
        forecast,
        steps,
        stragglers,
        critical_path,
        what_if,
        trials,
        collectives,
        bandwidth,
        links,
        node_links,
        overlap,
        horovod,
        device_time,
        kernels,
        families,
        roofline,
        utilisation,
        launches,
        idle,
        fusion,
        memory,
        memory_timeline,
        memory_holders,
        inference,
        operator_latency,
        drilldown,
        hotspots,
        profilers,
        notes,
    )
}


def analysis_for(name: str) -> Analysis:
    if name not in TABLES:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, TABLES, 1))
        raise RankscopeError(f"there is no table {name!r}.{hint} Tables: {', '.join(TABLES)}.")
    return TABLES[name]
