"""What a report is made of. Sections build these; the template draws them."""

import base64
import gzip
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

import pandas as pd
from pandas.api.types import is_numeric_dtype

from rankscope._analysis.report.formats import as_csv, as_rows
from rankscope._base.wording import capitalised, counted

MOST_ROWS = 20
_NAMES = ("name", "function")
"""Columns whose cells are cut short on the page, and whole on hover."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    template = "paragraph"


@dataclass(frozen=True)
class Lead:
    """A conclusion, which stands out from the paragraphs that explain a method."""

    text: str
    template = "lead"


def leads(sentences: Iterable[str]) -> list[Lead]:
    return [Lead(capitalised(text)) for text in sentences]


@dataclass(frozen=True)
class Output:
    """A program's own output."""

    title: str
    text: str
    template = "output"


@dataclass(frozen=True)
class Card:
    """A finding."""

    title: str
    gain: str
    tags: str
    evidence: str
    advice: str
    change: str
    source: str
    template = "card"

    @property
    def has_link(self) -> bool:
        return self.source.startswith(("https://", "http://")) and " " not in self.source


@dataclass(frozen=True)
class Chart:
    title: str
    figure: dict[str, Any]
    """In Plotly's schema."""
    data: pd.DataFrame
    """The rows that it draws."""
    footnote: str = ""
    is_small: bool = False
    """Two such charts stand side by side where there is room."""
    template = "chart"

    @property
    def packed_csv(self) -> str:
        return base64.b64encode(gzip.compress(as_csv(self.data).encode(), 6, mtime=0)).decode()


class Timeline(Chart):
    """Its `figure` is for timeline.js: Plotly is too slow with so many boxes."""

    template = "timeline"


@dataclass(frozen=True)
class Grid:
    headings: list[str]
    kinds: list[Literal["number", "name", "text"]]
    rows: list[list[str]]
    raw: list[list[Any]]
    """Behind the cells of `rows`: a number to sort by, a whole name, or None."""
    footnote: str
    template = "grid"


@dataclass(frozen=True)
class Measure:
    """A column of a tree, with a value for each of its rows."""

    heading: str
    values: list[float | None]
    unit: Literal["us", "count"] = "us"
    whole: float | None = None
    """With it, each value has a bar of its share, and the tree can be sorted by the column."""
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
    template = "outline"

    def as_data(self) -> dict[str, Any]:
        rows = {"parents": self.parents, "levels": self.levels, "names": self.names}
        return rows | {"measures": [vars(measure) for measure in self.measures]}


@dataclass(frozen=True)
class Panel:
    """What concerns one run. It can be folded."""

    title: str
    blocks: list["Block"]
    is_open: bool
    template = "panel"


Block = Paragraph | Lead | Output | Card | Chart | Grid | Outline | Panel


@dataclass(frozen=True)
class Section:
    title: str
    """Empty for the one that opens its chapter."""
    blocks: list[Block]


def explained(title: str, explanation: str, blocks: list[Block]) -> Section:
    """The method stands after the opening conclusions, and only if there is something to show."""
    first = list(takewhile(lambda block: isinstance(block, Lead), blocks))
    return Section(title, [*first, Paragraph(explanation), *blocks[len(first) :]] if blocks else [])


@dataclass(frozen=True)
class Chapter:
    anchor: str
    title: str
    sections: list[Section]


Column = tuple[str, Callable[[Any], str]]
"""A heading, and how a value reads."""


def grid(table: pd.DataFrame, columns: Mapping[str, Column], most_rows: int = MOST_ROWS) -> Grid:
    """Columns without any value are left out."""
    shown = {name: column for name, column in columns.items() if table[name].notna().any()}
    values = [list(row.values()) for row in as_rows(table[list(shown)].head(most_rows))]
    more = len(table) - most_rows
    return Grid(
        headings=[heading for heading, _ in shown.values()],
        kinds=[
            "name" if name in _NAMES else "number" if is_numeric_dtype(table[name]) else "text"
            for name in shown
        ],
        rows=[
            [
                "\N{EN DASH}" if value is None else text(value)
                for value, (_, text) in zip(row, shown.values(), strict=True)
            ]
            for row in values
        ],
        raw=values,
        footnote=f"{counted(more, 'more row')} left out; report.json has all the data."
        if more > 0
        else "",
    )
