"""The forecast on step times that others published, beside three simple baselines.

Each series is cut short, and forecast to its largest size. With --fit, the constants of the model
are fitted again, once for each network with that network left out.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from harness import verdict
from scipy.optimize import minimize

from rankscope._analysis.model.series import Series, Size
from rankscope._analysis.scaling.forecast import interval
from rankscope._analysis.scaling.forecast.forecaster import Estimate, forecaster
from rankscope._analysis.scaling.forecast.jobs import job_of, shape_of
from rankscope._analysis.scaling.forecast.split import USUAL_DELAY_US
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine

TIMINGS = Path(__file__).resolve().parents[2] / "shared/corpus/timings"
TARGETS = {
    "pollux": (0.10, 0.30),
    "ultrascale": (0.10, math.inf),
    "mpt_fsdp": (0.05, math.inf),
    "sailor_pipeline": (0.05, math.inf),
}
"""The errors allowed at the median and at the 90th percentile."""
DELAYS_US = range(0, 41_000, 2000)


@dataclass(frozen=True)
class Case:
    data: str
    whole: Series
    seen: int
    target: Size

    @property
    def network(self) -> str:
        is_mixed = self.data in ("pollux", "ultrascale")
        return self.whole.config.split("-")[0] if is_mixed else self.data

    def estimate(self, delay_us: float = USUAL_DELAY_US) -> Estimate | None:
        seen = replace(self.whole, sizes=self.whole.sizes[: self.seen])
        model = replace(forecaster(seen, batch=self.target.samples), delay_us=delay_us)
        found = model.estimate(shape_of(self.target))
        return found if isinstance(found, Estimate) else None


def series_in(data: str) -> list[Series]:
    every = open_campaign([TIMINGS / f"{data}.csv"], LocalEngine(1)).series
    return [series for series in every if len({size.ranks for size in series.sizes}) > 2]


def headline_case(data: str, series: Series) -> Case:
    sizes = series.sizes
    seen = {
        "pollux": sum((size.nodes or 0) <= 4 for size in sizes),
        "ultrascale": max(2, len(sizes) - 2),
    }
    return Case(data, series, seen.get(data, len(sizes) - 1), sizes[-1])


def all_cases(data: str, series: Series) -> Iterator[Case]:
    """Yield every forecast of up to three doublings, from Pollux's three smallest sizes on."""
    for seen in range(3 if data == "pollux" else 2, len(series.sizes)):
        for target in series.sizes[seen:]:
            if target.ranks <= 8 * series.sizes[seen - 1].ranks:
                yield Case(data, series, seen, target)


def baseline(case: Case, name: str) -> float:
    sizes = case.whole.sizes[: case.seen]
    jobs = [job_of(case.whole, size) for size in (*sizes, case.target)]
    loads, steps_us = np.array([job.load for job in jobs]), np.array([s.step_us for s in sizes])
    if name == "perfect scaling":
        return steps_us[-1] * loads[-1] / loads[-2]
    if name == "ring formula":
        work_us = min(steps_us / loads[:-1]) * loads
        ring = [1 - 1 / job.replicas for job in jobs[-2:]]
        return work_us[-1] + (steps_us[-1] - work_us[-2]) * ring[1] / ring[0]
    levels = np.log2([job.shape.nodes for job in jobs])
    return loads[-1] * np.polyval(np.polyfit(levels[:-1], steps_us / loads[:-1], 1), levels[-1])


def errors(cases: list[Case], predict: Callable[[Case], float]) -> tuple[float, float]:
    found = [abs(predict(case) / case.target.step_us - 1) for case in cases]
    return float(np.median(found)), float(np.quantile(found, 0.9))


def holds(case: Case) -> bool:
    found = case.estimate()
    return found.low_us <= case.target.step_us <= found.high_us


def check(data: str, every: list[Series]) -> tuple[bool, list[bool]]:
    cases = [headline_case(data, series) for series in every]
    print(f"{data}, {len(cases)} series: error at the median and at the 90th percentile")
    for name in ("perfect scaling", "ring formula", "fit in log nodes"):
        print(
            "  {:17} {:6.1%} {:6.1%}".format(name, *errors(cases, lambda c, n=name: baseline(c, n)))
        )
    own, held = errors(cases, lambda case: case.estimate().step_us), list(map(holds, cases))
    print("  {:17} {:6.1%} {:6.1%}".format("rankscope", *own), end="")
    print(f"; the interval held {sum(held)} of {len(held)}")
    return verdict(data, own[0] <= TARGETS[data][0] and own[1] <= TARGETS[data][1]), held


def outcomes(cases: list[Case], delay_us: float) -> pd.DataFrame:
    """Return the logarithm of each error. The weights keep the large data sets from deciding."""
    rows = [
        (case.data, case.network, found.evidence, math.log(case.target.step_us / found.step_us))
        for case in cases
        if (found := case.estimate(delay_us))
    ]
    table = pd.DataFrame(rows, columns=["data", "network", "evidence", "error"])
    return table.assign(weight=table.groupby("data")["error"].transform("size") ** -0.5)


def ends(rows: pd.DataFrame, doubt: interval.Doubt) -> np.ndarray:
    return np.log([interval.factors(evidence, doubt) for evidence in rows["evidence"]]).T


def fitted(by_delay: dict[float, pd.DataFrame], without: str) -> tuple[float, interval.Doubt]:
    """Fit the delay by absolute error, and then the interval by Winkler's score."""
    kept = {at: rows[rows["network"] != without] for at, rows in by_delay.items()}
    delay_us = min(kept, key=lambda at: kept[at]["error"].abs() @ kept[at]["weight"])
    rows = kept[delay_us]

    def score(values: np.ndarray) -> float:
        low, high = ends(rows, interval.Doubt(*abs(values)))
        outside = np.maximum(low - rows["error"], 0) + np.maximum(rows["error"] - high, 0)
        return (high - low + 10 * outside) @ rows["weight"]

    best = minimize(score, [0.02, 0.2, 0.5, 1], method="Nelder-Mead", options={"xatol": 1e-3})
    return delay_us, interval.Doubt(*abs(best.x).round(3).tolist())


def fit(series: dict[str, list[Series]]) -> None:
    cases = [case for data in series for one in series[data] for case in all_cases(data, one)]
    by_delay = {float(at): outcomes(cases, at) for at in DELAYS_US}
    print("On all networks: {:.0f} us, {}".format(*fitted(by_delay, "")))
    last = [headline_case(data, one) for data in series for one in series[data]]
    left_out = []
    for network in dict.fromkeys(case.network for case in last):
        delay_us, doubt = fitted(by_delay, network)
        rows = outcomes([case for case in last if case.network == network], delay_us)
        low, high = ends(rows, doubt)
        held = rows["error"].between(low, high)
        left_out.append(rows.assign(held=held, error=np.expm1(-rows["error"]).abs()))
        print(f"Without {network}: {delay_us:.0f} us; its interval held {held.mean():.0%}")
    for data, rows in pd.concat(left_out).groupby("data", sort=False):
        middle, high = rows["error"].quantile([0.5, 0.9])
        print(f"{data}, left out: {middle:.1%}, {high:.1%}, held {rows['held'].mean():.0%}")


def main() -> bool:
    series = {data: series_in(data) for data in TARGETS}
    results, held = zip(*(check(data, series[data]) for data in series), strict=True)
    share = np.concatenate(held).mean()
    if "--fit" in sys.argv:
        fit(series)
    return all([*results, verdict(f"the interval held {share:.0%}", 0.7 <= share <= 0.9)])


if __name__ == "__main__":
    sys.exit(not main())
