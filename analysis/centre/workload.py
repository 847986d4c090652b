"""Describe a run in a few fixed words that say nothing of its owner."""

import re

import numpy as np
import pandas as pd

from rankscope._analysis.model.collectives import REDUCTIONS
from rankscope._analysis.model.rank_trace import trace_of
from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.schema import HOROVOD_GROUP, Kind

# The first that fits counts: a transformer also has embeddings and matrix products.
_WORKLOADS = {
    "transformer": "attention|flash_(attn|fwd)|fmha",
    "recurrent": r"aten::(_cudnn_rnn|lstm|gru|rnn_)",
    "convolutional": r"aten::\w*conv(olution|[123]d)|implicit_convolve|[fdw]grad_implicit|fprop",
    "recommender": "embedding_?bag|split_embedding",
    "dense": r"aten::(linear|addmm|mm|bmm)$|gemm",
}
_FRAMEWORKS = {
    "horovod": "horovod",
    "fsdp": "FSDP::|FullyShardedDataParallel",
    "ddp": "DistributedDataParallel|torch(::|.)distributed.*reducer",
}
_NAMED = (Kind.ANNOTATION, Kind.MODULE, Kind.OPERATOR, Kind.WRAPPER, Kind.KERNEL, Kind.COMM_CALL)


def kind_and_framework(run: Run) -> tuple[str, str | None]:
    names = ""
    for rank in run.traced[:1]:
        with trace_of(rank) as trace:
            events = trace.events
            codes = np.unique(events.load(_NAMED, "name")["name"])
            names = "\n".join(filter(None, events.text(codes)))
    is_horovod = HOROVOD_GROUP in run.collectives.columns["group"]
    framework = "horovod" if is_horovod else _first_in(names, _FRAMEWORKS)
    return _first_in(names, _WORKLOADS) or "other", framework


def _first_in(names: str, patterns: dict[str, str]) -> str | None:
    found = (word for word, pattern in patterns.items() if re.search(pattern, names, re.I | re.M))
    return next(found, None)


def hardware(run: Run) -> str:
    ranks = run.rank_table
    if names := sorted(set(filter(None, ranks["device_name"]))):
        return ", ".join(names)[:80]
    if ranks["device_events"].any() or Kind.LAUNCH in run.info.kinds:
        return "unnamed GPU"
    return "CPU" if ranks["events"].any() or not run.info.gpus else "unknown"


def reduced_bytes(run: Run) -> float | None:
    """Return the bytes that the median step reduces, to two digits."""
    table = pd.DataFrame(run.collectives.columns)
    table = table[table["op"].isin(REDUCTIONS) & (table["step"] >= 0) & (table["bytes"] > 0)]
    return float(f"{table.groupby('step')['bytes'].sum().median():.2g}") if len(table) else None
