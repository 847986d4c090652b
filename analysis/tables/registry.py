"""The tables of what was measured."""

from collections.abc import Callable

import pandas as pd

from rankscope._analysis.tables.bandwidth import bandwidth
from rankscope._analysis.tables.collectives import collectives
from rankscope._analysis.tables.critical_path import critical_path
from rankscope._analysis.tables.device_time import device_time
from rankscope._analysis.tables.drilldown import drilldown
from rankscope._analysis.tables.efficiencies import efficiencies
from rankscope._analysis.tables.families import families
from rankscope._analysis.tables.forecast import forecast
from rankscope._analysis.tables.frames import once_per_store
from rankscope._analysis.tables.fusion import fusion
from rankscope._analysis.tables.horovod import horovod
from rankscope._analysis.tables.hotspots import hotspots
from rankscope._analysis.tables.idle import idle
from rankscope._analysis.tables.inference import inference
from rankscope._analysis.tables.kernels import kernels
from rankscope._analysis.tables.launches import launches
from rankscope._analysis.tables.links import links
from rankscope._analysis.tables.losses import losses
from rankscope._analysis.tables.memory import memory, memory_holders, memory_timeline
from rankscope._analysis.tables.node_links import node_links
from rankscope._analysis.tables.notes import notes
from rankscope._analysis.tables.operator_latency import operator_latency
from rankscope._analysis.tables.overlap import overlap
from rankscope._analysis.tables.pauses import pauses
from rankscope._analysis.tables.profilers import profilers
from rankscope._analysis.tables.ranks import ranks
from rankscope._analysis.tables.roofline import roofline
from rankscope._analysis.tables.runs import runs
from rankscope._analysis.tables.scaling import scaling
from rankscope._analysis.tables.setup import environment, setup
from rankscope._analysis.tables.steps import steps
from rankscope._analysis.tables.stragglers import stragglers
from rankscope._analysis.tables.trials import trials
from rankscope._analysis.tables.utilisation import utilisation
from rankscope._analysis.tables.what_if import what_if
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Store

Analysis = Callable[[Store, Engine], pd.DataFrame]

TABLES: dict[str, Analysis] = {
    analysis.__name__: once_per_store(analysis)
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
        setup,
        environment,
        notes,
    )
}
