"""Forecasts the collective that nccl-tests measured, where no training is among the sources."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rankscope._analysis.core.frames import Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.run import Run
from rankscope._analysis.scaling.forecast.choice import DOUBLINGS
from rankscope._analysis.scaling.forecast.growth import Shape, swept_us
from rankscope._base.wording import byte_size
from rankscope._pipeline.store.schema import NCCL_TESTS

# Four in five of ABCI's all-reduces of 16 and 32 MiB lie this near to their forecast.
_FASTER, _SLOWER_AFTER_A_DOUBLING = 1.1, 1.4


def swept_configs(campaign: Campaign) -> Iterator[list[Run]]:
    """Yield the runs of nccl-tests for each operation and kind of GPU, the smallest first."""
    for runs in campaign.configs.values():
        if runs[0].info.profiler == NCCL_TESTS:
            yield sorted(runs, key=lambda run: (run.size, run.nodes))


def sweep_outlook(runs: list[Run], ranks: Sequence[int], nodes: Sequence[int]) -> Rows:
    """Yield rows of `forecast` in which a step is one collective, of the largest shared size."""
    sweeps = [sweep for run in runs for sweep in run.info.sweeps]
    largest, size = sweeps[-1], min(sweep.sizes[-1] for sweep in sweeps)
    per_node = largest.ranks // largest.nodes
    measured = {Shape(sweep.ranks, sweep.nodes) for sweep in sweeps}
    wanted = [*ranks, *(count * per_node for count in nodes)]
    usual = [*(at.ranks for at in measured), *(largest.ranks << n for n in range(DOUBLINGS + 1))]
    for count in sorted(set(wanted or usual) - {1}):
        shape = Shape(count, math.ceil(count / per_node))
        row = shape._asdict() | {"run": runs[-1].name, "recommended": False}
        row["config"] = f"{runs[0].info.config}, {byte_size(size)}"
        own = [sweep for sweep in sweeps if Shape(sweep.ranks, sweep.nodes) == shape]
        row["run"] = next((run.name for run in runs if (run.size, run.nodes) == shape), row["run"])
        found = swept_us(own or sweeps, largest.op, np.array([size]), shape)
        if found is None:
            where = "two nodes" if shape.nodes > 1 else "one node"
            yield row | {"note": f"Run nccl-tests on {where} too."}
        elif own:
            yield row | {"step_us": found[0], "basis": "measured"}
        else:
            doublings = min(abs(math.log2(count / at.ranks)) for at in measured)
            slower = _SLOWER_AFTER_A_DOUBLING ** math.sqrt(max(doublings, 1))
            times = {"step_us": 1, "low_us": 1 / _FASTER, "high_us": slower}
            yield row | {name: found[0] * by for name, by in times.items()} | {"basis": "forecast"}
