"""Linking, sorting, copying, saving and printing, in a real browser."""

from xml.etree import ElementTree

import pandas as pd
import pytest

from rankscope._analysis.report import charts
from rankscope._analysis.report.markup import as_html
from rankscope._analysis.report.page import (
    Chapter,
    Chart,
    Code,
    Curve,
    Heading,
    Page,
    Panel,
    grid,
)
from tests.browser import MARKUP, cut_off_on_paper
from tests.traces import Trace

CHANGE = "import gc\ngc.freeze()  # <after> the first step"
TABLE = pd.DataFrame(
    {
        "job_name": ["=cmd()", "b10", "b9", "c"],
        "time": ["900 µs", "1.5 min", "2 to 3 s", None],
        "count": ["1,024", "not measured", "up to 96", "-3"],
        "share": [0.5, 0.25, 0.125, 0.0],
    }
)


def bars(title):
    figure = charts.plain_bars(["one", "two", MARKUP], [1000, 900, 800], "#332288", "ms")
    return Chart(title, figure, TABLE)


@pytest.fixture
def path(tmp_path):
    columns = {name: (name.title(), str) for name in TABLE} | {"share": ("Share", "{:.1%}".format)}
    lines = {"used": [(0, 0), (1, 0.5)], "granted": [(0, 1), (1, 1)]}
    curve = Curve("Use", lines, [(0, "May")], [(1, "9 h")], "use.csv")
    first = [Code(CHANGE), grid(TABLE, columns, bars=TABLE["share"]), curve, Heading("Same title")]
    first += [bars(f"Chart {number}") for number in range(4)]
    folded = Panel("Folded", [bars("Inner"), Heading("Same title"), bars("Last")], is_open=False)
    page = Page("kind", "Title", "", {}, [Chapter("One", first), Chapter("Two", [folded], "two")])
    (tmp_path / "page.html").write_text(as_html(page))
    return tmp_path / "page.html"


def copied(page, button):
    page.context.grant_permissions(["clipboard-read"])
    button.press("Enter")
    return page.evaluate("navigator.clipboard.readText()")


def test_quantities_sort_by_their_size_and_are_copied_as_they_stand(visit, path):
    page = visit(path)

    def sorted_by(heading):
        page.get_by_role("button", name=heading).press("Enter")
        return page.locator("tbody td:first-child").all_inner_texts()

    assert sorted_by("Time") == ["b10", "b9", "=cmd()", "c"]
    assert sorted_by("Time") == ["=cmd()", "b9", "b10", "c"]
    assert sorted_by("Job_Name") == ["=cmd()", "b9", "b10", "c"]
    assert sorted_by("Count") == ["=cmd()", "b9", "c", "b10"]
    of_code, of_table = page.get_by_role("button", name="Copy").element_handles()
    assert copied(page, of_code) == CHANGE
    assert copied(page, of_table).splitlines() == [
        "Job_Name\tTime\tCount\tShare",
        "'=cmd()\t900 µs\t1,024\t50.0%",
        "b9\t2 to 3 s\tup to 96\t12.5%",
        "c\t\N{EN DASH}\t-3\t0.0%",
        "b10\t1.5 min\tnot measured\t25.0%",
    ]


def test_a_link_lands_on_its_section_even_in_a_folded_panel(tab, path):
    page = tab
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{path.as_uri()}#same-title-2")
    page.wait_for_function("!document.querySelector('.chart:not(:has(svg))')", timeout=240_000)
    page.wait_for_function("document.querySelector(':target').getBoundingClientRect().top < 60")
    assert page.locator("details h3").bounding_box()["y"] > 30
    links = page.locator(".anchor").evaluate_all("all => all.map(link => link.hash)")
    assert links == ["#one", "#same-title", "#two", "#folded", "#same-title-2"]


def test_each_kind_of_chart_saves_as_svg_with_its_title_and_legend(visit, show, path, tmp_path):
    def saved(page, title):
        with page.expect_download() as download:
            page.locator("figure", has_text=title).first.get_by_role("button", name="SVG").click()
        return set(ElementTree.parse(download.value.path()).getroot().itertext())

    page = visit(path)
    assert {"Chart 1", "one ", "ms"} <= saved(page, "Chart 1")
    assert {"Use", "granted", "May", "9 h"} <= saved(page, "Use")
    page = show(Trace().step(1, 0, 900).kernel("<gemm>", 10, 800, 5).write(tmp_path / "job"))
    assert {"rank 0", "<gemm>", "compute"} <= saved(page, "step 1")


def test_unequal_bars_print_as_unequal(visit, path):
    page = visit(path)
    assert cut_off_on_paper(page) == []
    # In one call, since Plotly may draw the chart again for its new width at any moment.
    script = "bars => bars.map((bar) => bar.getBoundingClientRect().width)"
    widths = page.locator(".chart").first.locator(".point").evaluate_all(script)
    assert [width / widths[0] for width in widths] == pytest.approx([1, 0.9, 0.8], 0.01)


def test_the_search_finds_each_kernel_as_the_table_shows_it(show, tmp_path):
    long = "void at::native::fill<at::native::(anonymous namespace)::" + "Functor<float>, " * 40
    trace = Trace().step(1, 0, 900).kernel(f"{long}1>", 10, 300, 5).kernel(f"{long}2>", 300, 500, 6)
    trace.kernel("after_the_last_step", 2000, 2100, 1990)
    node = "autograd::engine::evaluate_function: MmBackward0"
    on_cpu = Trace().step(1, 0, 900).operator(node, 10, 800).operator("aten::mm", 20, 700)
    for at, (job, count) in enumerate([(trace, 3), (on_cpu, 2)]):
        page = show(job.write(tmp_path / f"job{at}"))
        cells = page.locator("#kernels table").first.locator("td:first-child").all()
        assert len(cells) == count
        for cell in cells:
            page.get_by_label("Find a name").fill(cell.inner_text())
            assert page.locator(".outline .found").count() == 1
