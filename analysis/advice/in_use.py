"""What a job already uses, by the names in its trace, so that it is not told to."""

import re

from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._pipeline.store.schema import Kind

_SIGNS = {
    "compile": re.compile(r"^(triton_(poi|red|per|tem|for)_|Torch-Compiled Region|CompiledFunc)"),
    "graphs": re.compile(r"^(cuda|cu|hip)GraphLaunch"),
    "torch": re.compile(r"\b(aten|at|c10|torch)::|^_ZN2at|^ProfilerStep|^Optimizer\."),
    "vllm": re.compile(r"^vllm::"),
    "dali": re.compile(r"^(\[DALI\]|(void )?dali::)"),
    "3d": re.compile(r"(?i)conv(olve)?(3d|Nd)|ndhwc|ncdhw|vol2col"),
    "no_workers": re.compile("_SingleProcessDataLoaderIter"),
}


@scan(lambda run: run.sample)
def _signs(trace: RankTrace) -> list[str]:
    names = [name for name in trace.tree.names if name]
    seen = [feature for feature, sign in _SIGNS.items() if any(map(sign.search, names))]
    seen += ["marked_input"] * any(part.count([Kind.INPUT]) for part in trace.parts)
    return seen + ["unmarked_input"] * bool(trace.unmarked_fetches.length)


@per_run(_signs)
def features(run: Run) -> set[str]:
    return {feature for seen in _signs(run).values() for feature in seen}


def uses(run: Run, feature: str) -> bool:
    return feature in features(run)


def is_native(run: Run) -> bool:
    """Tell whether a program has kernels, but no sign of PyTorch."""
    return run.has_device_work and not run.is_captured and not uses(run, "torch")
