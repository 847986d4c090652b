"""The POP efficiencies of each run's profiled steps (co-design.pop-coe.eu/metrics)."""

from collections.abc import Iterator

import pandas as pd

from rankscope._analysis.core.frames import TEXT, Piece, Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import per_run
from rankscope._analysis.model.run import Run
from rankscope._analysis.model.series import Series
from rankscope._analysis.model.step_parts import step_parts
from rankscope._analysis.replay.run_replay import replay_of, sound_replay
from rankscope._analysis.tables.definition import campaign_table
from rankscope._analysis.tables.what_if import what_if

SCHEMA = {
    "config": TEXT,
    "ranks": "Int64",
    "ranks_traced": "int64",
    **dict.fromkeys(("parallel", "load_balance", "communication", "orchestration"), "float64"),
    **dict.fromkeys(("serialisation", "transfer", "computation_scaling", "global"), "float64"),
}


@per_run(step_parts, replay_of)
def _mean_steps(run: Run) -> pd.DataFrame:
    """Average each rank's steps. On a GPU, kernels are useful; on a CPU, all but waiting is."""
    mean = run.steps.parts.groupby("rank").mean()
    communicating = mean["wait_us"] + mean["transfer_us"]
    if len(mean) and not run.has_device_work:
        useful = mean["step_us"] - communicating
        # The replay knows whether the host went on working while a collective was open.
        if replay := sound_replay(run):
            own_us = replay.own_us().groupby("rank")["host_us"].mean()
            own = own_us * replay.stretch / replay.step_us()
            useful = (own.clip(upper=1) * mean["step_us"].max()).reindex(mean.index).fillna(useful)
        return mean.assign(useful_us=useful, active_us=None)
    active = mean["compute_us"] + communicating + mean["copy_us"]
    return mean.assign(useful_us=mean["compute_us"], active_us=active)


@campaign_table(SCHEMA, _mean_steps, what_if)
def efficiencies(campaign: Campaign) -> Rows:
    growth = dict(pair for series in campaign.series for pair in _computation_scaling(series))
    for run in campaign.runs:
        if _mean_steps(run)["useful_us"].max() > 0:
            yield _of_run(run, growth.get(run))


def _of_run(run: Run, computation: float | None) -> Piece:
    ideal = what_if(run).query("change == 'ideal_network'")["speedup"].dropna()
    mean, transfer = _mean_steps(run), next(iter(1 / ideal), None)
    step, most_useful = mean["step_us"].max(), mean["useful_us"].max()
    active = mean["active_us"].max() if mean["active_us"].notna().any() else None
    parallel = mean["useful_us"].mean() / step
    is_alone = len(mean) == 1 and (run.info.ranks or 1) > 1
    return {
        "run": run.name,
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


def _computation_scaling(series: Series) -> Iterator[tuple[Run, float]]:
    """Yield the useful time for the same work at the smallest size, over that of each run."""
    costs = [
        {
            run: _mean_steps(run)["useful_us"].mean() * size.ranks / work
            for run in size.profiled
            if (work := series.work_ratio(size))
        }
        for size in series.sizes
    ]
    if len(costs) > 1 and costs[0]:
        base = sum(costs[0].values()) / len(costs[0])
        yield from ((run, base / cost) for own in costs for run, cost in own.items() if cost)
