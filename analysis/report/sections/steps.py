import pandas as pd

from rankscope._analysis.report import charts
from rankscope._analysis.report.page import Block, Chart, Column, Paragraph, Section, grid
from rankscope._analysis.report.results import Results
from rankscope._analysis.tables.steps import PARTS
from rankscope._base.wording import duration

_EXPLANATION = (
    "Each instant of a step counts once, as the first of these that holds. Compute: a kernel runs "
    "(an operator, without a GPU). Wait: a collective is open and its last rank has not arrived. "
    "Transfer: a collective is open. Copy: memory is copied or set. Input: a batch is being "
    "fetched. Host: anything else, such as Python and kernel launches."
)
_COLUMNS: dict[str, Column] = {"rank": ("Rank", str)} | {
    name: (name.removesuffix("_us").capitalize(), duration) for name in ("step_us", *PARTS)
}


def steps(results: Results) -> Section:
    runs = [run for run in results.traced["run"] if len(results.of_run("steps", run))]
    blocks: list[Block] = [Paragraph(_EXPLANATION)] if runs else []
    if len(runs) > 1:
        means = pd.DataFrame([results.mean_step(run) for run in runs], index=runs)
        figure = charts.step_parts(means, [results.label(run) for run in runs])
        blocks.append(Chart("The mean step of each run", figure))
    return Section("Where a step goes", blocks + results.per_run(_of_run))


def _of_run(results: Results, run: str) -> list[Block]:
    means = results.of_run("steps", run).groupby("rank")[["step_us", *PARTS]].mean()
    if not len(means):
        return []
    figure = charts.step_parts(means, [f"rank {rank}" for rank in means.index])
    return [Chart("The mean step of each rank", figure), grid(means.reset_index(), _COLUMNS)]
