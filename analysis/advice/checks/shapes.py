"""Kernels whose shape leaves part of a GPU unused."""

import pandas as pd

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.kernel_time import computing, faster, too_little_work
from rankscope._analysis.advice.remedies import USE_TORCH
from rankscope._analysis.tables.launches import launches
from rankscope._base.wording import percent, shortened

CAUSES = ("kernel_shape",)


def check(case: Case) -> Answers:
    if not case.on_gpu:
        yield Unchecked(CAUSES, "The run uses no GPU.")
        return
    rows = launches(case.run)
    if (obstacle := too_little_work(case)) or not len(rows):
        reason = "Launch shapes are known only of NVIDIA GPUs, and of AMD's under rocprofv3."
        yield Unchecked(CAUSES, obstacle or reason, USE_TORCH)
        return
    totals_us = computing(case).groupby("name")["total_us"].sum()
    rows = rows[rows["name"].isin(totals_us.index)]
    rows = rows.assign(share=rows["total_us"] / totals_us.sum())
    # Another batch fills the waves of one shape and empties those of the next.
    is_large = rows["share"] >= case.threshold("underfilled_waves", "kernel_share")
    waves = rows[is_large & (rows["problem"] == "waves")]
    yield from _of(case, "underfilled_waves", waves, "waves_us", totals_us)
    misaligned = rows[rows["problem"] == "alignment"]
    yield from _of(case, "misaligned_gemm", misaligned, "alignment_us", totals_us)


def _of(
    case: Case, rule: str, rows: pd.DataFrame, column: str, totals_us: "pd.Series[float]"
) -> Answers:
    if not len(rows := rows[rows[column] > 0]):
        return
    at_stake_us = rows.groupby("name")[column].sum()
    factors = (1 - at_stake_us / totals_us[at_stake_us.index]).clip(lower=0)
    saving = faster(case, {str(name): factor for name, factor in factors.items()}).as_bound()
    top = rows.nlargest(1, column).iloc[0]
    what = shortened(" ".join(filter(None, (top["op"], top["shapes"]))) or top["name"], 100)
    flaw = f"has {top['misaligned']}"
    if rule == "underfilled_waves":
        flaw = f"fills {percent(top['wave_efficiency'])} of the places in its waves of blocks"
    evidence = f"{what}, with {percent(top['share'])} of the compute time, {flaw}."
    if len(rows) > 1:
        evidence += f" With others like it, that is {percent(rows['share'].sum())}."
    sizes = top[["larger_batch", "smaller_batch"]].dropna()
    shape = f"batch_size = {sizes.iloc[0]}  # not {top['batch']}" if len(sizes) else None
    facts = {"suggestion": top["suggestion"], "new_shape": shape or "batch_size = ...  # see above"}
    place = where.of_kernels(case, [top["name"]]).where or what
    yield Symptom(rule, saving, evidence, facts, where=place)
