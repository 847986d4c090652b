"""Efficiency that is lost between sizes, and that no other finding accounts for."""

import pandas as pd

from rankscope._analysis.advice.case import Answers, CampaignCase, Symptom, Unchecked
from rankscope._analysis.advice.checks.cores import SHARED_CORES, shows_crowding
from rankscope._analysis.advice.remedies import MORE_SIZES
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.scaling.efficiency import as_charged
from rankscope._analysis.tables.losses import losses
from rankscope._analysis.tables.scaling import scaling
from rankscope._base.wording import counted, percent

CAUSES = ("poor_scaling",)
_WHY_NOT = "The tables `runs` and `scaling` say why a size is missing."


def check(case: CampaignCase) -> Answers:
    sizes = scaling(case.campaign)
    sizes = sizes[(sizes["config"] == case.run.info.config) & sizes["efficiency"].notna()]
    if len(sizes) < 2:
        reason = "There are no two sizes whose throughput can be compared."
        runs = [run.info for run in case.campaign.runs if run.info.config == case.run.info.config]
        is_asked = len({info.ranks for info in runs}) > 1
        yield Unchecked(CAUSES, reason, _WHY_NOT if is_asked else MORE_SIZES)
        return
    if shows_crowding(case.pauses):
        yield Unchecked(CAUSES, SHARED_CORES, "Measure with a core for each rank.")
        return
    base, last = sizes.iloc[0], sizes.iloc[-1]
    charged = as_charged(sizes)
    efficiency, at_best = charged["efficiency"].iloc[-1], charged.iloc[-1].max()
    floor = case.threshold("poor_scaling", "efficiency")
    explained = sum(symptom.saving.share for symptom in case.found if symptom.saving)
    if at_best >= floor or 1 - at_best - explained < case.threshold("poor_scaling", "unexplained"):
        return
    by_nodes = pd.notna(last["node_efficiency"])
    against = "the fewest nodes" if by_nodes else counted(int(base["ranks"]), "rank")
    evidence = (
        f"On {counted(int(last['ranks']), 'rank')} the efficiency{' per node' * by_nodes} is "
        f"{percent(efficiency)}, against {against}."
    )
    lost = losses(case.campaign).dropna(subset="share")
    lost = lost[lost["run"] == case.run.name]
    for part, share in lost.nlargest(1, "share")[["part", "share"]].to_numpy():
        evidence += f" The largest loss, {percent(share)} of a step, is in {part}."
    sizes = sizes.assign(charged=charged["efficiency"])
    good = sizes[sizes["charged"] >= min(floor, 1)].nlargest(1, "speedup").iloc[0]
    facts = {"ranks": good["ranks"], "nodes": 1 if pd.isna(good["nodes"]) else good["nodes"]}
    if good["charged"] != 1:
        evidence += f" The line's size keeps {percent(good['charged'])}."
    saving = bound(1 - efficiency / good["charged"] - explained)
    yield Symptom("poor_scaling", saving, evidence, facts)
