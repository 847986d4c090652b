"""What the pages for staff are made of, and how they become HTML or Markdown."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from rankscope._analysis.report.page import Grid, Paragraph
from rankscope._analysis.report.prose import with_code
from rankscope._base.wording import printable


@dataclass(frozen=True)
class Heading:
    text: str
    template = "heading"


@dataclass(frozen=True)
class Facts:
    """Labelled sentences."""

    items: list[tuple[str, str]]
    template = "facts"


@dataclass(frozen=True)
class Code:
    text: str
    template = "code"


@dataclass(frozen=True)
class Table:
    grid: Grid
    links: Sequence[str] = ()
    """For the first cell of each row."""
    bars: Sequence[float] = ()
    """A share for each row, drawn after it."""
    template = "table"


def bars(amounts: "pd.Series[float]") -> list[float]:
    return (amounts / amounts.max()).fillna(0).tolist() if amounts.max() > 0 else []


@dataclass(frozen=True)
class Curve:
    """Positions are shares of the plot's width and height, from its lower left."""

    title: str
    lines: dict[str, list[tuple[float, float]]]
    """By their names in the legend. The first is what was measured; the others are dashed."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    csv: str
    """The file beside the page that holds its data."""
    template = "curve"


Block = Paragraph | Heading | Facts | Code | Table | Curve


@dataclass(frozen=True)
class Document:
    kind: str
    title: str
    subtitle: str
    summary: list[str]
    sections: dict[str, list[Block]] = field(default_factory=dict)


def _escaped(text: str) -> str:
    """As entities, which no dialect of Markdown and no site's template engine takes for syntax."""
    marks = set(string.punctuation) - set(",.;:'\"%()/?=+-")
    plain = "".join(f"&#{ord(char)};" if char in marks else char for char in printable(text))
    # Within a word, an underscore is no emphasis.
    return re.sub(r"(?<=[^\W_])&#95;(?=[^\W_])", "_", plain)


def _fenced(text: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}\n{text}\n{fence}"


_ENVIRONMENT = Environment(
    loader=PackageLoader("rankscope._analysis.report"),
    autoescape=lambda name: ".html" in (name or ""),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {"md": _escaped, "fenced": _fenced, "code": with_code}


def as_html(document: Document) -> str:
    return _render("centre.html.j2", document)


def as_markdown(document: Document) -> str:
    return _render("centre.md.j2", document)


def _render(template: str, document: Document) -> str:
    sections = {title: blocks for title, blocks in document.sections.items() if blocks}
    return _ENVIRONMENT.get_template(template).render(
        page=document, sections=sections, version=version("rankscope")
    )
