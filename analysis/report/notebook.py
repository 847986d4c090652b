"""The HTML that a notebook shows for a `Profile`. It analyses nothing, so it comes at once."""

import pandas as pd

from rankscope._analysis.tables.registry import TABLES
from rankscope._base.wording import counted, duration

_MOST_RUNS = 20


def overview(runs: pd.DataFrame) -> str:
    shown = runs[["run", "profiler", "ranks", "nodes", "state"]].assign(
        step=runs["step_us"].map(duration, na_action="ignore"),
        profiled_step=runs["profiled_step_us"].map(duration, na_action="ignore"),
    )
    shown = shown.dropna(axis="columns", how="all")
    tables = pd.DataFrame(TABLES.items(), columns=["name", "content"])
    # Those classes keep Jupyter from taking the text between two dollar signs for a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>rankscope</b>: {counted(len(runs), 'run')}. "
        'Start with <code>.table("findings")</code>. pandas cuts long text short, unless you call '
        '<code>pandas.set_option("display.max_colwidth", None)</code>.</p>'
        f"{_html(shown, _MOST_RUNS)}<details><summary>All tables</summary>{_html(tables)}</details>"
        "</div>"
    )


def _html(table: pd.DataFrame, most_rows: int | None = None) -> str:
    cells = table.astype(object).where(table.notna(), "-")
    return cells.to_html(index=False, border=0, max_rows=most_rows, escape=True)
