"""The typed blocks that every page is made of. `markup.py` turns them into HTML or Markdown.

Every text is plain. In running text, what stands between backticks is shown as code.
"""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

import pandas as pd
from isal import igzip
from pandas.api.types import is_numeric_dtype

from rankscope._analysis.report.formats import NAME_COLUMNS, as_csv, as_rows
from rankscope._base.wording import capitalised, counted

_USERS_COLUMNS = ("account", "user", "partition", "job_name", "config", "command", "hardware")

CellKind = Literal["number", "name", "verbatim", "text"]
"""A name is cut short on the page, and whole on hover. Verbatim text keeps its backticks."""
Column = tuple[str, Callable[[Any], str]]
"""A column's heading, and the function that turns a value into its cell."""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Lead:
    """A conclusion, which stands out from the paragraphs that explain a method."""

    text: str


@dataclass(frozen=True)
class Notice:
    """A sentence that ends in a link to a chapter."""

    text: str
    link: str
    anchor: str
    style: Literal["failure", "footnote"]


@dataclass(frozen=True)
class FactList:
    """Sentences, each with a label before it."""

    items: list[tuple[str, str]]
    links: Mapping[str, str] = field(default_factory=dict)
    """By label, the address to which its text leads."""


@dataclass(frozen=True)
class Code:
    """Code or a program's output, shown as it is."""

    text: str
    title: str = ""


@dataclass(frozen=True)
class Card:
    """A finding, with its evidence and the change that it asks for."""

    title: str
    gain: str
    tags: str
    evidence: str
    advice: str
    change: str
    source: str
    where: str | None

    @property
    def has_link(self) -> bool:
        return self.source.startswith(("https://", "http://")) and " " not in self.source


@dataclass(frozen=True)
class Chart:
    """A Plotly figure from `charts.py`, with the rows that its CSV button saves."""

    title: str
    figure: dict[str, Any]
    data: pd.DataFrame
    footnote: str = ""
    is_small: bool = False
    """Two small charts stand side by side where there is room."""

    @property
    def packed_csv(self) -> str:
        return base64.b64encode(igzip.compress(as_csv(self.data).encode(), mtime=0)).decode()


class StepChart(Chart):
    """One step across ranks. timeline.js draws it, since Plotly is too slow with so many boxes."""


@dataclass(frozen=True)
class Curve:
    """A line chart in plain SVG, for pages that must be small: Plotly adds 5 MB to a page.

    Positions are shares of the plot's width and height, from its lower left.
    """

    title: str
    lines: dict[str, list[tuple[float, float]]]
    """By their names in the legend. The first is what was measured; the others are dashed."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    csv: str
    """The file beside the page that holds its data."""
    unknown: Sequence[tuple[float, float]] = ()
    """The stretches of its width of which nothing is known. They cover the first line."""


@dataclass(frozen=True)
class Picture:
    """A drawing that is also a file of its own, which Markdown refers to."""

    title: str
    svg: str
    file: str

    @property
    def address(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg.encode()).decode()}"


@dataclass(frozen=True)
class Grid:
    """A table that can be sorted. `grid` makes one from a DataFrame."""

    headings: list[str]
    kinds: list[CellKind]
    rows: list[list[str]]
    raw: list[list[Any]]
    """The value behind each cell: a number to sort by, a whole name, or None."""
    footnote: str
    links: Sequence[str]
    bar_shares: Sequence[float]
    bar_heading: str
    cell_links: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """By the place of a column, the address to which each of its cells leads."""
    groups: Sequence[tuple[str, int]] = ()
    """Headings above the headings, each with the number of columns that it spans."""
    anchors: Sequence[str] = ()
    """The names by which links lead to its rows."""


@dataclass(frozen=True)
class Measure:
    """A column of an outline, with a value for each of its rows."""

    heading: str
    values: list[float | None]
    unit: Literal["us", "count"] = "us"
    whole: float | None = None
    """If given, each value has a bar of its share, and the outline can be sorted by the column."""
    part: list[float | None] | None = None
    """How much of each bar has the second colour."""
    notes: list[str] | None = None


@dataclass(frozen=True)
class Outline:
    """A tree that can be folded, sorted and searched. Parents come before their children."""

    title: str
    parents: list[int | None]
    levels: list[str]
    names: list[str]
    measures: list[Measure]
    footnote: str
    left_out: str
    """A pattern for what tables leave out of a name, and a search therefore ignores."""

    @property
    def figure(self) -> dict[str, Any]:
        numbers = {name: number for number, name in enumerate(dict.fromkeys(self.names))}
        return {
            "parents": self.parents,
            "levels": self.levels,
            "words": list(numbers),
            "word_of_row": [numbers[name] for name in self.names],
            "left_out": self.left_out,
            "measures": [vars(measure) for measure in self.measures],
        }


@dataclass(frozen=True)
class Panel:
    """Blocks that can be folded away, such as those of one run."""

    title: str
    blocks: list["Block"]
    is_open: bool


_Text = Heading | Paragraph | Lead | Notice | FactList | Code | Card
Block = _Text | Grid | Chart | Curve | Picture | Outline | Panel


@dataclass(frozen=True)
class Chapter:
    """A part of a page, left out if it has no blocks. With an anchor, it is in the page's menu."""

    title: str
    blocks: Sequence[Block]
    anchor: str = ""


@dataclass(frozen=True)
class Page:
    kind: str
    """It stands above the title, and tells our pages from other files."""
    title: str
    subtitle: str
    answers: Mapping[str, list[str]]
    """The sentences in the boxes at the top, under their questions."""
    chapters: list[Chapter]
    above_answers: Sequence[Block] = ()
    below_answers: Sequence[Block] = ()
    terms: Mapping[str, str] = field(default_factory=dict)
    """The meanings of terms. Each is explained where it first stands in running text."""
    lines: Mapping[str, str] = field(default_factory=dict)
    """The code that follows the first sentence of an answer, by its question."""

    @property
    def filled_chapters(self) -> list[Chapter]:
        return [chapter for chapter in self.chapters if chapter.blocks]


def leads(sentences: Iterable[str]) -> list[Lead]:
    return [Lead(capitalised(text)) for text in sentences]


def section(title: str, blocks: Sequence[Block], method: str = "") -> list[Block]:
    """Return the blocks under a heading, or nothing if there are none.

    The paragraph on the method follows the conclusions with which the blocks start.
    """
    if not blocks:
        return []
    first = list(takewhile(lambda block: isinstance(block, Lead), blocks))
    return [Heading(title), *first, *([Paragraph(method)] if method else []), *blocks[len(first) :]]


def panels_or_blocks(panels: list[Panel]) -> list[Block]:
    """Return the panels, or the bare blocks of the only one."""
    return panels[0].blocks if len(panels) == 1 else list(panels)


def _whole(value: Any) -> Any:
    """Undo what pandas does to a column of counts that has a gap."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def grid(
    table: pd.DataFrame,
    columns: Mapping[str, Column],
    most_rows: int = 20,
    links: Sequence[str] = (),
    bars: "pd.Series[float] | None" = None,
) -> Grid:
    """Format the first rows of a table. A column without any value is left out.

    Each row's first cell leads to its address in `links`. Its amount in `bars` is drawn after it.
    """
    shown = {name: column for name, column in columns.items() if table[name].count()}
    values = [list(row.values()) for row in as_rows(table.head(most_rows)[list(shown)])]
    more = len(table) - most_rows
    return Grid(
        headings=[heading for heading, _ in shown.values()],
        kinds=[_cell_kind(table[name]) for name in shown],
        rows=[
            [
                "\N{EN DASH}" if value is None else text(_whole(value))
                for value, (_, text) in zip(row, shown.values(), strict=True)
            ]
            for row in values
        ],
        raw=values,
        footnote=f"{counted(more, 'more row')} left out; report.json has all the data."
        if more > 0
        else "",
        links=links,
        bar_shares=(bars / bars.max()).fillna(0).tolist()
        if bars is not None and bars.max() > 0
        else [],
        bar_heading=columns[str(bars.name)][0] if bars is not None and bars.name in columns else "",
    )


def _cell_kind(column: "pd.Series[Any]") -> CellKind:
    if column.name in NAME_COLUMNS:
        return "name"
    if is_numeric_dtype(column):
        return "number"
    return "verbatim" if column.name in _USERS_COLUMNS else "text"
