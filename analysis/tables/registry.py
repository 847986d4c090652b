"""The tables of what was measured."""

from collections.abc import Callable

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
from rankscope.analysis.tables.pauses import pauses
from rankscope.analysis.tables.profilers import profilers
from rankscope.analysis.tables.ranks import ranks
from rankscope.analysis.tables.roofline import roofline
from rankscope.analysis.tables.runs import runs
from rankscope.analysis.tables.scaling import scaling
from rankscope.analysis.tables.setup import environment, setup
from rankscope.analysis.tables.steps import steps
from rankscope.analysis.tables.stragglers import stragglers
from rankscope.analysis.tables.utilisation import utilisation
from rankscope.analysis.tables.what_if import what_if
from rankscope.engine import Engine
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
        pauses,
        stragglers,
        critical_path,
        what_if,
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
        setup,
        environment,
        notes,
    )
}
