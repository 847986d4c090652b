"""The POP efficiencies of each run's profiled steps (co-design.pop-coe.eu/metrics)."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.replay.model import sound_model
from rankscope._analysis.tables.frames import TEXT, frame, has_device_work
from rankscope._analysis.tables.losses import profiled_steps
from rankscope._analysis.tables.sizes import all_series
from rankscope._analysis.tables.steps import steps
from rankscope._analysis.tables.what_if import what_if
from rankscope._base.engine import Engine
from rankscope._pipeline.store.reader import Run, Store

SCHEMA = {
    "run": TEXT,
    "config": TEXT,
    "ranks": "Int64",
    "ranks_traced": "int64",
    **dict.fromkeys(("parallel", "load_balance", "communication", "orchestration"), "float64"),
    **dict.fromkeys(("serialisation", "transfer", "computation_scaling", "global"), "float64"),
}


def efficiencies(store: Store, engine: Engine) -> pd.DataFrame:
    table = steps(store, engine)
    if not len(table):
        return frame(SCHEMA, [])
    runs = {run.info.name: run for run in store.runs}
    means = {
        str(name): _mean_steps(store, runs[str(name)], own)
        for name, own in table.groupby("run", sort=False)
    }
    growth = dict(_computation_scaling(store, engine, table, means))
    ideal = _transfer_efficiencies(what_if(store, engine))
    return frame(
        SCHEMA,
        (
            _of_run(runs[name], own, growth.get(name), ideal.get(name))
            for name, own in means.items()
            if own["useful_us"].max() > 0
        ),
    )


def _mean_steps(store: Store, run: Run, table: pd.DataFrame) -> pd.DataFrame:
    """By rank. On a GPU compute kernels are useful; on a CPU, all but waiting for others is."""
    mean = table.drop(columns="run").groupby("rank").mean()
    communicating = mean["wait_us"] + mean["transfer_us"]
    if not has_device_work(run):
        useful = mean["step_us"] - communicating
        # The replay knows whether the host went on working while a collective was open.
        if model := sound_model(store, run):
            own_us = model.own_us().groupby("rank")["host_us"].mean()
            own = own_us * model.stretch / model.step_us()
            useful = (own.clip(upper=1) * mean["step_us"].max()).reindex(mean.index).fillna(useful)
        return mean.assign(useful_us=useful, active_us=None)
    active = mean["compute_us"] + communicating + mean["copy_us"]
    return mean.assign(useful_us=mean["compute_us"], active_us=active)


def _of_run(
    run: Run, mean: pd.DataFrame, computation: float | None, transfer: float | None
) -> dict[str, Any]:
    step, most_useful = mean["step_us"].max(), mean["useful_us"].max()
    active = mean["active_us"].max() if mean["active_us"].notna().any() else None
    parallel = mean["useful_us"].mean() / step
    is_alone = len(mean) == 1 and (run.info.ranks or 1) > 1
    return {
        "run": run.info.name,
        "config": run.info.config,
        "ranks": run.info.ranks,
        "ranks_traced": len(mean),
        "parallel": parallel,
        "load_balance": None if is_alone else mean["useful_us"].mean() / most_useful,
        "communication": most_useful / (active or step),
        "orchestration": active and active / step,
        "serialisation": transfer and most_useful / step / transfer,
        "transfer": transfer,
        "computation_scaling": computation,
        "global": computation and parallel * computation,
    }


def _transfer_efficiencies(replays: pd.DataFrame) -> dict[str, float]:
    ideal = replays[replays["change"] == "ideal_network"].dropna(subset="speedup")
    return dict(zip(ideal["run"], 1 / ideal["speedup"], strict=True))


def _computation_scaling(
    store: Store, engine: Engine, table: pd.DataFrame, means: dict[str, pd.DataFrame]
) -> Iterator[tuple[str, float]]:
    """Useful time for the same work, at the smallest size over that of each run."""
    for series in all_series(store, engine):
        costs = [
            {
                name: means[name]["useful_us"].mean() * size.ranks / work
                for name in profiled_steps(size, table)["run"].unique()
                if (work := series.work_ratio(size))
            }
            for size in series.sizes
        ]
        if len(costs) > 1 and costs[0]:
            base = sum(costs[0].values()) / len(costs[0])
            yield from ((name, base / cost) for own in costs for name, cost in own.items() if cost)
