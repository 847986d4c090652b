"""The phases in Horovod's own timeline, such as negotiation and copying into the fusion buffer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rankscope._analysis.intervals import during
from rankscope._analysis.tables.frames import TEXT, frame
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store
from rankscope._pipeline.store.schema import Kind

SCHEMA = {"run": TEXT, "phase": TEXT, "calls": "int64", "tensors": "int64", "total_us": "float64"}


def horovod(store: Store, engine: Engine) -> pd.DataFrame:
    return frame(SCHEMA, (row for run in store.runs for row in _of_run(run)))


def _of_run(run: Run) -> Iterator[dict[str, Any]]:
    for rank in run.ranks()[:1]:
        with rank.events() as events:
            phases = events.load([Kind.HOROVOD_PHASE], "name", "thread")
            names = events.text(phases["name"])
        for name in pd.unique(names):
            own = phases[names == name]
            yield {
                "run": run.info.name,
                "phase": name,
                "calls": len(own),
                "tensors": len(np.unique(own["thread"])),
                # Fused tensors each repeat the same span, so a sum would count it many times.
                "total_us": during(own).length / 1000,
            }
