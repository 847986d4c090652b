"""What each operator adds to a step of inference, at each batch size."""

import numpy as np
import pandas as pd
from msgspec.structs import asdict

from rankscope._analysis.core.frames import TEXT, Rows
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.derived import per_run, scan
from rankscope._analysis.model.rank_trace import RankTrace
from rankscope._analysis.model.run import Run
from rankscope._analysis.tables.definition import campaign_table
from rankscope._analysis.tables.inference import inference, inferring
from rankscope._pipeline.store.model_profile import XNNPACK, ModelProfile
from rankscope._pipeline.store.schema import NONE

SCHEMA = {
    "config": TEXT,
    "batch": "float64",
    "rank": "int64",
    **dict.fromkeys(("op", "measured_on"), TEXT),
    **dict.fromkeys(("calls_per_step", "step_us", "max_step_us", "sample_us", "share"), "float64"),
    "delegate": TEXT,
    "fell_back": "boolean",
}


@scan(lambda run: [rank for rank in run.sample if rank.has_steps][:1])
def _of_rank(trace: RankTrace) -> pd.DataFrame:
    tree = trace.longest_tree
    starts_ns, ends_ns = trace.rank.marks["start_ns"], trace.rank.marks["end_ns"]
    host, on_device = tree.host, len(tree.work) > 0
    if on_device:
        timed = tree.work[tree.work["call"] != NONE]
        rows, issued_ns = timed["outermost"], host["start_ns"][timed["call"]]
    else:
        rows = tree.top_operators
        timed, issued_ns = host[rows], host["start_ns"][rows]
    steps = int((ends_ns <= tree.limit_ns).sum())
    step = np.searchsorted(starts_ns, issued_ns, side="right") - 1
    calls = pd.DataFrame(
        {
            # Work that no operator launched, such as a graph's, goes by its own name.
            "op": tree.names[np.where(rows == NONE, timed["name"], host["name"][rows])],
            "call": np.where(rows == NONE, -1 - np.arange(len(rows)), rows),
            "step": step,
            "us": (timed["end_ns"] - timed["start_ns"]) / 1000,
        }
    )[(step >= 0) & (step < steps) & (issued_ns < ends_ns[step])]
    by_step = calls.groupby(["op", "step"])["us"].sum().groupby("op")
    table = pd.DataFrame(
        {
            "calls_per_step": calls.groupby("op")["call"].nunique() / steps,
            "step_us": by_step.sum() / steps,
            "max_step_us": by_step.max(),
            "share": by_step.sum() / calls["us"].sum(),
        }
    )
    table = table.sort_values("step_us", ascending=False, kind="stable").reset_index()
    return table.assign(rank=trace.rank.number, measured_on="gpu" if on_device else "cpu")


@per_run(_of_rank)
def _latencies(run: Run) -> list[pd.DataFrame]:
    return list(_of_rank(run).values())


def _of_model(model: ModelProfile) -> list[pd.DataFrame]:
    if not model.nodes:
        return []
    nodes = pd.DataFrame(map(asdict, model.nodes))
    alike = nodes.groupby(["op", "delegate", "fell_back"], dropna=False, as_index=False)
    table = alike.agg(calls_per_step=("calls", "sum"), step_us=("time_us", "sum"))
    on_cpu = table["delegate"].isna() | (table["delegate"] == XNNPACK)
    table = table.assign(
        rank=0,
        measured_on=np.select([on_cpu, table["delegate"] == "GPU"], ["cpu", "gpu"], "accelerator"),
        share=table["step_us"] / table["step_us"].sum(),
    )
    return [table.sort_values("step_us", ascending=False, kind="stable")]


@campaign_table(SCHEMA, _latencies, runs=inferring)
def operator_latency(campaign: Campaign) -> Rows:
    for point in inference(campaign).to_dict("records"):
        run = campaign.run(point["run"])
        for found in _of_model(run.info.model) if run.info.model else _latencies(run):
            yield found.assign(
                **{name: point[name] for name in ("run", "config", "batch")},
                sample_us=found["step_us"] / point["batch"],
            )
