"""The interval of an efficiency, and the efficiency that counts where whole nodes are charged."""

import numpy as np
import pandas as pd

from rankscope._analysis.model.series import Series

COLUMNS = dict.fromkeys(("efficiency_low", "efficiency_high", "node_efficiency"), "float64")


def with_efficiencies(table: pd.DataFrame, series: Series) -> pd.DataFrame:
    """Fill in `COLUMNS`, given one configuration's rows of `scaling` or `forecast`."""
    is_measured = table["basis"].notna() & (table["basis"] != "forecast")
    base = table[is_measured].iloc[0]
    slower, faster = (np.log(table[end] / table["step_us"]) for end in ("high_us", "low_us"))
    # Two measurements err independently. A forecast's interval has that of its source in it.
    worse = slower.mask(is_measured, np.hypot(slower, faster[base.name]))
    better = (-faster).mask(is_measured, np.hypot(faster, slower[base.name]))
    efficiency = table["efficiency"].mask(table.index == base.name)
    table = table.assign(
        efficiency_low=efficiency / np.exp(worse), efficiency_high=efficiency * np.exp(better)
    )
    nodes = table["nodes"].astype(float)
    if not _pays_for_whole_nodes(series) or (table["ranks"] / nodes).nunique() < 2:
        return table
    per_node = table["speedup"] / nodes
    return table.assign(
        node_efficiency=per_node / per_node[is_measured & (nodes == nodes[is_measured].min())].max()
    )


def as_charged(table: pd.DataFrame) -> pd.DataFrame:
    """Return the efficiency that a floor applies to, with its interval."""
    scale = (table["node_efficiency"] / table["efficiency"]).fillna(1)
    return table[["efficiency", "efficiency_low", "efficiency_high"]].mul(scale, axis=0)


def _pays_for_whole_nodes(series: Series) -> bool:
    """Tell whether a node costs the same with few ranks on it as with many."""
    infos = [size.runs[0].info for size in series.sizes]
    gpus = {info.gpus and info.gpus / (info.nodes or 1) for info in infos}
    holds_the_same_gpus = len(gpus) == 1 and all(gpus)
    return holds_the_same_gpus or any(one.charge_per_node_hour or one.exclusive for one in infos)
