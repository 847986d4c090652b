"""The POP efficiencies of each traced run."""

from rankscope._analysis.report.page import Block, Column, grid, section
from rankscope._analysis.report.results import Results
from rankscope._base.wording import percent, spaced

_EXPLANATION = (
    "The POP efficiencies of the profiled steps; above 80% is acceptable. Parallel efficiency is "
    "the share of the time that is useful work: compute kernels on a GPU, and on a CPU whatever "
    "is not waiting for communication. It is the product of load balance, communication and, on a "
    "GPU, orchestration (keeping it supplied with work). Transfer is what remains of the step on "
    "a network that costs nothing. Computation scaling is below 100% where the same work takes "
    "longer than at the smallest size, and global efficiency includes it."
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
