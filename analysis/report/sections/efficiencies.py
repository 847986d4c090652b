"""The POP efficiencies of each traced run."""

from rankscope._analysis.report.page import Block, Column, grid, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import percent, spaced

_EXPLANATION = (
    "The POP efficiencies rest on the few profiled steps, so they can differ from the efficiency "
    "of timed ones. Above 80% is acceptable. Parallel efficiency is the share of useful work: "
    "compute kernels on a GPU, and on a CPU all but communication. It is the product of load "
    "balance, communication and orchestration (keeping a GPU supplied). Transfer is what remains "
    "of the step on a free network. Global efficiency includes computation scaling, which falls "
    "where the same work takes longer than at the smallest size."
)
_COLUMNS: dict[str, Column] = {
    "label": ("Run", str),
    **{
        name: (spaced(name).capitalize(), percent)
        for name in (
            *("global", "computation_scaling", "parallel", "load_balance"),
            *("communication", "orchestration", "transfer"),
        )
    },
}


def draw(results: Results) -> list[Block]:
    table = results.tables["efficiencies"]
    table = table[table["run"].isin(results.traced["run"])]
    if not (table["ranks_traced"] > 1).any():
        return []
    labelled = table.assign(label=table["run"].map(results.label))
    return section("Parallel efficiency", [grid(labelled, _COLUMNS)], _EXPLANATION)
