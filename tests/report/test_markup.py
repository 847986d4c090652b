"""Blocks as HTML and as Markdown, and tables as CSV and JSON."""

import base64
import csv
import gzip
import io
import json
import pkgutil
import re
from html import unescape

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rankscope._analysis.report import charts, formats, sections
from rankscope._analysis.report.chapters import CHAPTERS
from rankscope._analysis.report.markup import as_html, as_markdown
from rankscope._analysis.report.page import (
    Chapter,
    Chart,
    Code,
    FactList,
    Heading,
    Lead,
    Page,
    Panel,
    Paragraph,
    grid,
    section,
)
from rankscope._analysis.report.sections import heat_map
from rankscope._app.report import publish
from tests.browser import MARKUP
from tests.traces import Trace, write_campaign

TYPED = MARKUP + " *a* [b](c) {{ d }} | &lt;"


def page_of(*blocks, text="text"):
    return Page("kind", text, text, {"Summary": [text]}, [Chapter(text, blocks), Chapter("no", [])])


def chart():
    return Chart("chart", charts.plain_bars(["a"], [1], "#000", "ms"), pd.DataFrame({"a": [1]}))


def texts_in(html):
    body = re.sub(r"<(head|script)>.*?</\1>", "", html, flags=re.DOTALL)
    return [unescape(text).strip() for text in re.split("<[^<>]*>", body)]


@pytest.mark.parametrize(
    "rendered", [as_html, lambda page: MarkdownIt().enable("table").render(as_markdown(page))]
)
def test_what_a_user_typed_stays_text_in_every_place(rendered):
    table = grid(pd.DataFrame({"user": [TYPED]}), {"user": (TYPED, str)})
    blocks = Heading(TYPED), Paragraph(TYPED), FactList([("Label", TYPED)]), Code(TYPED), table
    texts = texts_in(rendered(page_of(*blocks, text=TYPED)))
    # The title, subtitle, summary and chapter; four blocks; the table's heading and cell.
    assert texts.count(TYPED) == 4 + 4 + 2
    assert "no" not in texts


def test_backticks_mark_code_in_our_words_and_stay_in_a_users():
    table = pd.DataFrame({"command": ["echo `date`"], "note": ["Set `x`."]})
    html = as_html(page_of(grid(table, {"command": ("Command", str), "note": ("Note", str)})))
    assert ">echo `date`<" in html
    assert "Set <code>x</code>." in html


def test_counts_stay_whole_beside_a_gap():
    table = pd.DataFrame({"ranks": [1024, None]})
    assert grid(table, {"ranks": ("Ranks", "{:,}".format)}).rows[0] == ["1,024"]


def test_only_a_page_with_a_chart_carries_plotly():
    assert len(as_html(page_of(Paragraph("text")))) < 20_000
    assert "plotly.js v" in as_html(page_of(Panel("run", [chart()], is_open=False)))


def test_markdown_refuses_a_block_that_it_would_lose():
    with pytest.raises(TypeError, match="Chart has no form in Markdown"):
        as_markdown(page_of(chart()))


def test_a_section_puts_its_method_after_its_conclusions_and_vanishes_when_empty():
    found, code = Lead("Found."), Code("x")
    expected = [Heading("Title"), found, Paragraph("Method."), code, found]
    assert section("Title", [found, code, found], "Method.") == expected
    assert section("Title", [], "Method.") == []


def test_every_section_is_in_one_chapter():
    listed = [name for names in CHAPTERS.values() for name in names]
    assert sorted(listed) == sorted(found.name for found in pkgutil.iter_modules(sections.__path__))


def test_a_heat_map_of_too_many_steps_carries_only_the_cells_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(heat_map, "_MOST_IN_THE_CSV", 255)
    steps_ms = [[100, 300 if rank == 77 else 100] for rank in range(128)]
    trace = Trace(0, 128).step(1, 0, 1000).operator("aten::mm", 0, 900)
    run = {"steps_ms": steps_ms, "traces": [trace]}
    html = publish([write_campaign(tmp_path / "job", {"big": run})], tmp_path).page.read_text()
    packed = re.search('Whole steps.*?data-packed="(.*?)"', html)[1]
    rows = gzip.decompress(base64.b64decode(packed)).decode().splitlines()
    assert len(rows) == 1 + 64 * 2
    assert "77,1,300000.0" in rows
    assert "The CSV holds the 128 cells shown, of 256 steps in all." in html


ROWS = st.tuples(
    st.none() | st.text(' a,"\n\N{MICRO SIGN}', min_size=1).map("null{}".format),
    st.none() | st.integers(-(2**53), 2**53),
    st.none() | st.floats(allow_nan=False, allow_infinity=False),
    st.none() | st.booleans(),
)


@given(st.lists(ROWS, max_size=5))
def test_csv_and_json_read_back_as_they_were(rows):
    types = {"text": object, "count": "Int64", "time (us)": "float64", "is_kept": "boolean"}
    table = pd.DataFrame(rows, columns=list(types), dtype=object).astype(types)
    header, *cells = csv.reader(io.StringIO(formats.as_csv(table), newline=""))
    parsers = str, int, float, {"True": True, "False": False}.get
    assert header == list(types)
    assert rows == [
        tuple(parse(cell) if cell else None for parse, cell in zip(parsers, row, strict=True))
        for row in cells
    ]
    assert json.loads(formats.as_json(table)) == [dict(zip(types, r, strict=True)) for r in rows]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_no_text_becomes_a_formula_and_no_number_becomes_text(dtype):
    table = pd.DataFrame({"name": pd.Series(["=1+1", "-x"], dtype=dtype), "gain": [-1.5, 2.0]})
    assert formats.as_csv(table) == "name,gain\n'=1+1,-1.5\n'-x,2.0\n"
