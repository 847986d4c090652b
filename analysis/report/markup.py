"""Turns a page into HTML, which needs nothing but a browser, or into Markdown."""

import re
import string
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.metadata import distribution, version
from itertools import count
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from rankscope._analysis.report.page import (
    Block,
    Code,
    FactList,
    Grid,
    Heading,
    Lead,
    Page,
    Paragraph,
    Picture,
)
from rankscope._base.wording import printable

_CODE = re.compile(r"`([^`\n]+)`")
_MARKDOWN_MARKS = set(string.punctuation) - set(",.;:'\"%()/?=+-")


def as_html(page: Page) -> str:
    anchors = Anchors({"answers", *(chapter.anchor for chapter in page.chapters)})
    prose = Prose(page.terms).marked_up
    return template("page.html.j2").render(page=page, prose=prose, anchors=anchors)


def anchor_of(title: str) -> str:
    """Return the name by which a link reaches the first section with this title."""
    return "-".join(re.findall("[a-z0-9]+", title.lower())[:12]) or "section"


class Anchors:
    """Gives each section of a page a name of its own."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken

    def new(self, title: str) -> str:
        plain = anchor_of(title)
        names = (f"{plain}-{number}" if number > 1 else plain for number in count(1))
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name


@cache
def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("rankscope._analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"code": with_code, "kind": lambda block: type(block).__name__}
    environment.filters["compact"] = _compact
    environment.globals |= {"plotly": _plotly, "version": version("rankscope")}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name)


@cache
def _compact(styles: str) -> Markup:
    """Drop the comments and the spaces around punctuation, since staff write hundreds of pages."""
    return Markup(re.sub(r"/\*.*?\*/\n|\s*([{};])\s*|(?<=[a-z]:) ", r"\1", styles))


def _plotly() -> str:
    """Read Plotly's script without importing its package."""
    script = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return Path(str(script)).read_text("utf-8")


def with_code(text: str, outside_code: Callable[[str], Markup] = escape) -> Markup:
    """Return running text as HTML, in which what stands between backticks is code."""
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if at % 2 else outside_code(piece)
        for at, piece in enumerate(_CODE.split(text))
    )


class Prose:
    """Marks up the texts of one page, which it must be given from top to bottom."""

    def __init__(self, meanings: Mapping[str, str]) -> None:
        self._unexplained = {term.lower(): meaning for term, meaning in meanings.items()}
        # Only whole words between spaces count, so that a kernel's name stays in one piece.
        words = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
        self._term = re.compile(rf"(?<![^\s(])(({words})s?)(?=[.,:;)]*(?:\s|$))", re.IGNORECASE)

    def marked_up(self, text: str, is_folded: bool = False) -> Markup:
        """Return the text as HTML. Folded text explains no term, since it may never be opened."""
        return with_code(text, escape if is_folded else self._explained)

    def _explained(self, text: str) -> Markup:
        html, done = Markup(), 0
        for found in self._term.finditer(text):
            if meaning := self._unexplained.pop(found[2].lower(), None):
                term = Markup('<dfn tabindex="0" data-meaning="{}">{}</dfn>')
                html += escape(text[done : found.start()]) + term.format(meaning, found[1])
                done = found.end()
        return html + escape(text[done:])


def as_markdown(page: Page) -> str:
    answers = "\n".join(f"- {_running(text)}" for own in page.answers.values() for text in own)
    pieces = [f"# {_escaped(page.title)}", _escaped(page.subtitle)]
    pieces += [*map(_markdown, page.above_answers), answers, *map(_markdown, page.below_answers)]
    blocks = [block for chapter in page.chapters for block in chapter.blocks]
    linked = {link for block in blocks if isinstance(block, Grid) for link in block.links}
    for chapter in page.filled_chapters:
        pieces.append(f"## {_escaped(chapter.title)}")
        for block in chapter.blocks:
            # Each site's generator has its own way to name a heading.
            if isinstance(block, Heading) and f"#{anchor_of(block.text)}" in linked:
                pieces.append(f'<a id="{anchor_of(block.text)}"></a>')
            pieces.append(_markdown(block))
    return "\n\n".join([*pieces, f"Made by rankscope {version('rankscope')}.\n"])


def blocks_as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_escaped(text)}"
        case Paragraph(text):
            return _running(text)
        case Lead(text):
            return f"**{_running(text)}**"
        case Picture(title, _, file):
            return f"![{_escaped(title)}]({file})"
        case FactList(items, links):
            return "\n".join(
                f"- **{_escaped(label)}:** {_linked(_running(text), links.get(label))}"
                for label, text in items
            )
        case Code(text, title=""):
            fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
            return f"{fence}\n{text}\n{fence}"
        case Grid(headings, kinds, rows):
            cells = [list(map(_escaped, row)) for row in (headings, *rows)]
            for row, link in zip(cells[1:], block.links, strict=False):
                row[0] = _linked(row[0], link)
            head, *body = (f"| {' | '.join(row)} |" for row in cells)
            rule = "".join("--:|" if kind == "number" else "---|" for kind in kinds)
            return "\n".join([head, f"|{rule}", *body])
    raise TypeError(f"this {type(block).__name__} has no form in Markdown")


def _linked(text: str, address: str | None) -> str:
    return f"[{text}]({quote(address, safe=':/#?=&%@+,;')})" if address else text


def _running(text: str) -> str:
    """Escape running text, but for its code. Braces could be a site's template even in there."""
    return "".join(
        f"`{printable(piece)}`" if at % 2 and "{" not in piece else _escaped(piece)
        for at, piece in enumerate(_CODE.split(text))
    )


def _escaped(text: str) -> str:
    """Write marks as entities, which no Markdown and no site's template engine takes for syntax."""
    plain = "".join(f"&#{ord(c)};" if c in _MARKDOWN_MARKS else c for c in printable(text))
    # Within a word, an underscore is no emphasis.
    return re.sub(r"(?<=[^\W_])&#95;(?=[^\W_])", "_", plain)
