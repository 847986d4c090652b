"""Tabulate what many studies say of job sizes, and of Horovod against DDP."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median, median_low

import pandas as pd

from rankscope._analysis.centre.summary import Ratio, SharedSize, Study
from rankscope._analysis.core.frames import TEXT, frame
from rankscope._analysis.scaling.forecast.choice import USUAL_FLOOR
from rankscope._base.wording import byte_size

JOB_SIZES = {
    **dict.fromkeys(("workload", "reduced_per_step", "hardware", "mode"), TEXT),
    **dict.fromkeys(("workloads", "ranks", "least_ranks", "most_ranks"), "int64"),
    "nodes": "Int64",
    **dict.fromkeys(("base_ranks", "largest_ranks", "still_efficient"), "int64"),
}
FRAMEWORKS = {
    **dict.fromkeys(("workload", "hardware"), TEXT),
    "ranks": "int64",
    "nodes": "Int64",
    **dict.fromkeys(("pairs", "horovod_faster", "ddp_faster"), "int64"),
    **dict.fromkeys(("speedup", "least_speedup", "most_speedup"), "float64"),
}


def job_sizes(studies: Sequence[Study]) -> pd.DataFrame:
    """Return for each kind of workload the largest size up to which efficiency stayed good."""
    kinds: dict[tuple[str, str | None, str, str | None], list[list[SharedSize]]] = defaultdict(list)
    for study in studies:
        sizes = sorted((s for s in study.sizes if s.efficiency), key=lambda size: size.ranks)
        if len({size.ranks for size in sizes}) > 1:
            kind = study.workload, _decade(study.reduced_bytes), study.hardware, study.mode
            kinds[kind].append(sizes)
    rows = []
    for kind, series in sorted(kinds.items(), key=str):
        chosen = [_last_efficient(sizes) for sizes in series]
        ranks = [size.ranks for size in chosen]
        typical = chosen[ranks.index(median_low(ranks))]
        rows.append(
            dict(zip(JOB_SIZES, kind, strict=False))
            | {
                "workloads": len(series),
                "ranks": typical.ranks,
                "least_ranks": min(ranks),
                "most_ranks": max(ranks),
                "nodes": typical.nodes,
                "base_ranks": min(sizes[0].ranks for sizes in series),
                "largest_ranks": max(sizes[-1].ranks for sizes in series),
                "still_efficient": sum(
                    s is sizes[-1] for s, sizes in zip(chosen, series, strict=True)
                ),
            }
        )
    return frame(JOB_SIZES, rows)


def _last_efficient(sizes: list[SharedSize]) -> SharedSize:
    poor = [size.ranks for size in sizes[1:] if (size.efficiency or 0) < USUAL_FLOOR]
    return [sizes[0], *(size for size in sizes if size.ranks < min(poor, default=math.inf))][-1]


def _decade(count: float | None) -> str | None:
    if count is None:
        return None
    least = 10 ** math.floor(math.log10(count))
    return "under 1 MB" if count < 1e6 else f"{byte_size(least)} to {byte_size(10 * least)}"


def frameworks(studies: Sequence[Study]) -> pd.DataFrame:
    """Compare Horovod with DDP. One is faster only where the interval of the ratio says so."""
    kinds: dict[tuple[str, str, int, int | None], list[Ratio]] = defaultdict(list)
    for study in studies:
        for size in study.sizes:
            if size.against_ddp:
                kinds[study.workload, study.hardware, size.ranks, size.nodes].append(
                    size.against_ddp
                )
    rows = (
        dict(zip(FRAMEWORKS, kind, strict=False))
        | {
            "pairs": len(ratios),
            "horovod_faster": sum((ratio.low or 0) > 1 for ratio in ratios),
            "ddp_faster": sum((ratio.high or math.inf) < 1 for ratio in ratios),
            "speedup": median(ratio.value for ratio in ratios),
            "least_speedup": min(ratio.value for ratio in ratios),
            "most_speedup": max(ratio.value for ratio in ratios),
        }
        for kind, ratios in sorted(kinds.items(), key=lambda pair: pair[0][:3])
    )
    return frame(FRAMEWORKS, rows)
