"""What a report is made of. Sections build these; the template draws them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from rankscope._analysis.report.formats import as_rows
from rankscope._base.wording import counted

MOST_ROWS = 20


@dataclass(frozen=True)
class Paragraph:
    text: str
    template = "paragraph"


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
    template = "chart"


@dataclass(frozen=True)
class Grid:
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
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


Block = Paragraph | Output | Card | Chart | Grid | Outline | Panel


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


Column = tuple[str, Callable[[Any], str]]
"""A heading, and how a value reads."""


def grid(table: pd.DataFrame, columns: Mapping[str, Column], most_rows: int = MOST_ROWS) -> Grid:
    """Columns without any value are left out."""
    shown = {name: column for name, column in columns.items() if table[name].notna().any()}
    more = len(table) - most_rows
    return Grid(
        headings=[heading for heading, _ in shown.values()],
        numeric=[pd.api.types.is_numeric_dtype(table[name]) for name in shown],
        rows=[
            [
                "\N{EN DASH}" if row[name] is None else text(row[name])
                for name, (_, text) in shown.items()
            ]
            for row in as_rows(table[list(shown)].head(most_rows))
        ],
        footnote=f"{counted(more, 'more row')} left out; report.json has all the data."
        if more > 0
        else "",
    )
