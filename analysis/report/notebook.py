"""What a notebook shows for a `Profile`, a forecast and a comparison."""

from collections.abc import Sequence

import pandas as pd
from markupsafe import Markup

from rankscope._analysis.report import colours
from rankscope._analysis.report.formats import for_people
from rankscope._analysis.report.markup import template, with_code
from rankscope._analysis.report.page import Picture
from rankscope._analysis.report.sections.proposal import with_ideal
from rankscope._analysis.report.speedup_plot import speedup_plot
from rankscope._analysis.tables.registry import TABLES
from rankscope._base.wording import counted, duration, printable, shortened

_MOST_RUNS, _MOST_ROWS, _MOST_PICTURES = 20, 60, 6
# These classes keep Jupyter from taking the text between two dollar signs for a formula.
_FRAME = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'


class Answer(pd.DataFrame):
    """A table with the `conclusions` drawn from it. What is derived from it is a plain table."""

    _metadata = ["conclusions", "_pictures"]  # noqa: RUF012
    conclusions: list[str]
    _pictures: list[Picture]

    def __repr__(self) -> str:
        return "\n".join([*map(printable, self.conclusions), "", super().__repr__()])

    def _repr_html_(self) -> str:
        pieces = [Markup("<p>{}</p>").format(with_code(text)) for text in self.conclusions]
        figure = Markup('<p><b>{0.title}</b><br><img src="{0.address}" alt="{0.title}"></p>')
        pieces += map(figure.format, self._pictures[:_MOST_PICTURES])
        return _FRAME.format("".join([*pieces, _html(for_people(self), _MOST_ROWS)]))


def forecast_answer(table: pd.DataFrame, conclusions: Sequence[str], whole: pd.DataFrame) -> Answer:
    """`whole` has the measured sizes too, beside those that were asked for."""
    plots = [
        Picture(f"{config}: speed-up against the ideal", speedup_plot(known), "")
        for config, rows in whole.groupby("config", sort=False)
        if (known := with_ideal(rows)) is not None
    ]
    return _answer(table, conclusions, plots)


def comparison_answer(table: pd.DataFrame, conclusions: Sequence[str]) -> Answer:
    shown = table[table["scope"].isin(("step", "part"))].groupby("run", sort=False)
    return _answer(table, conclusions, [Picture(str(run), _bars(own), "") for run, own in shown])


def _answer(table: pd.DataFrame, conclusions: Sequence[str], pictures: list[Picture]) -> Answer:
    answer = Answer(table)
    answer.conclusions, answer._pictures = list(conclusions), pictures
    return answer


def _bars(rows: pd.DataFrame) -> str:
    times_us = rows.set_index("name")[["before_us", "after_us"]]
    longest_us = times_us.to_numpy().max() or 1
    return template("changes.svg.j2").render(
        sides=[("before", colours.GUIDE), ("after", colours.INDIGO)],
        rows=[
            (shortened(name, 28), [(us / longest_us, duration(us)) for us in both])
            for name, *both in times_us.itertuples()
        ],
    )


def overview(runs: pd.DataFrame) -> str:
    """Describe a `Profile`. That analyses nothing, so it comes at once."""
    columns = ["run", "profiler", "ranks", "nodes", "state", "step_us", "profiled_step_us"]
    tables = pd.DataFrame(TABLES.items(), columns=["name", "content"])
    return _FRAME.format(
        f"<p><b>rankscope</b>: {counted(len(runs), 'run')}. "
        'Start with <code>.table("findings")</code>. pandas cuts long text short, unless you call '
        '<code>pandas.set_option("display.max_colwidth", None)</code>.</p>'
        f"{_html(for_people(runs[columns]), _MOST_RUNS)}"
        f"<details><summary>All tables</summary>{_html(tables)}</details>"
    )


def _html(table: pd.DataFrame, most_rows: int | None = None) -> str:
    cells = table.astype(object).where(table.notna(), "-")
    return cells.to_html(index=False, border=0, max_rows=most_rows, escape=True)
