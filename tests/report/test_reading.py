"""What a reader can do with the page, in a real browser."""

import csv

import pytest

from rankscope._analysis.report import colours
from tests.browser import MARKUP
from tests.traces import Trace, write_all, write_campaign

LONG = "void at::native::" + "a_very_long_template<float>" * 20


def kernels(folder):
    trace = Trace().step(1, 0, 9000).kernel("=gemm", 0, 2000, 0).kernel(LONG, 2000, 2900, 1)
    return trace.kernel("tiny", 3000, 3030, 2).kernel("tiny", 3100, 3130, 3).write(folder / "job")


def downloaded(page, figure):
    with page.expect_download() as download:
        figure.get_by_role("button", name="CSV").click()
    with download.value.path().open(newline="") as file:
        return download.value.suggested_filename, list(csv.DictReader(file))


def test_a_table_sorts_by_value_and_not_by_its_text(show, tmp_path):
    table = show(kernels(tmp_path)).locator("#kernels table").first
    totals = table.locator("td:nth-child(3)").all_inner_texts
    table.get_by_role("button", name="Calls").click()
    assert totals()[0] == "60 µs"
    table.get_by_role("button", name="Total").click()
    assert totals() == ["2 ms", "900 µs", "60 µs"]
    table.get_by_role("button", name="Total").click()
    assert totals() == ["60 µs", "900 µs", "2 ms"]


def test_a_long_name_is_cut_on_the_page_and_whole_on_hover_and_in_the_csv(show, tmp_path):
    page = show(kernels(tmp_path))
    cell = page.locator("#kernels").get_by_title(LONG)
    assert cell.evaluate("cell => cell.scrollWidth > 2 * cell.clientWidth")
    name, rows = downloaded(page, page.locator("figure", has_text="By name"))
    assert name == "by-name.csv"
    assert [(row["name"], row["total_us"]) for row in rows] == [
        ("'=gemm", "2000.0"),
        (LONG, "900.0"),
        ("tiny", "60.0"),
    ]


def test_a_term_is_explained_where_it_first_stands_and_only_there(show, tmp_path):
    page = show(kernels(tmp_path))
    meanings = [term.get_attribute("data-meaning") for term in page.locator("dfn").all()]
    assert len(meanings) == len(set(meanings)) > 3
    term = page.locator("#answers dfn", has_text="profiled step")
    term.hover()
    assert "One update" in term.evaluate("term => getComputedStyle(term, '::after').content")


@pytest.fixture
def late_rank(tmp_path):
    """Rank 1 computes until 600 µs into a step of 1,000, and in step 2 until 2,600 of 3,000."""
    traces = [Trace(rank, 2, "a") for rank in range(2)]
    for step, (start, length) in enumerate([(0, 1000), (1000, 1000), (2000, 3000)]):
        for trace in traces:
            end = start + length
            done = end - 400 if trace.rank else start + 200
            trace.step(step, start, end).kernel(MARKUP, start + 10, done, start + 5)
            trace.nccl("allreduce", done, end - 10, launch=start + 8)
    return write_all(tmp_path / "job", traces)


def colour_at(svg, share, rank):
    """At that share of the time axis."""
    script = """(svg, [share, y]) => [...svg.querySelectorAll("path")]
        .findLast((part) => part.isPointInFill({x: 72 + share * (svg.clientWidth - 86), y}))
        .getAttribute("fill")"""
    return svg.evaluate(script, [share, 34 * rank + 3])


def test_the_timeline_zooms_and_names_what_is_pointed_at(show, late_rank):
    page = show(late_rank)
    figure = page.locator("figure", has_text="The worst step: step 2, 3 ms")
    svg, wait, compute = figure.locator("svg"), *map(colours.PARTS.get, ("wait", "compute"))
    assert [colour_at(svg, 0.5, rank) for rank in (0, 1)] == [wait, compute]
    width = svg.bounding_box()["width"] - 86

    def at(share):
        return {"x": 72 + share * width, "y": 40}

    svg.hover(position=at(0.5))
    said = f"rank 1, compute, 2.59 ms: {MARKUP}"
    assert figure.locator("output").inner_text() == f"{said}\nCritical path: {said}"
    svg.drag_to(svg, source_position=at(0.9), target_position=at(0.95))
    assert colour_at(svg, 0.5, 0) == colours.PARTS["transfer"]
    figure.get_by_role("button", name="Whole step").click()
    assert colour_at(svg, 0.5, 0) == wait
    _, rows = downloaded(page, figure)
    waits = [(row["rank"], row["start_us"], row["end_us"]) for row in rows if row["part"] == "wait"]
    assert waits == [("0", "200.0", "2600.0")]


def test_one_slow_rank_among_1024_keeps_a_cell_that_can_be_seen(show, tmp_path):
    steps_ms = [[100, 100, 300 if rank == 777 else 100] for rank in range(1024)]
    trace = Trace(0, 1024).step(1, 0, 1000).operator("aten::mm", 0, 900)
    run = {"steps_ms": steps_ms, "traces": [trace]}
    page = show(write_campaign(tmp_path / "job", {"big": run}))
    figure = page.locator("figure", has_text="Whole steps")
    cells = figure.locator(".chart").evaluate("chart => chart.data[0]")
    assert [len(row) for row in cells["z"]] == [64] * 3
    assert [z for row in cells["z"] for z in row if z != 100] == [300]
    assert cells["text"][2][777 // 16] == "rank 777, step 2"
    assert len(downloaded(page, figure)[1]) == 3 * 1024


def test_cells_that_each_hold_a_slow_rank_are_all_dark(show, tmp_path):
    steps_ms = [[300 if rank % 4 == 3 else 100] * 2 for rank in range(256)]
    trace = Trace(0, 256).step(1, 0, 1000).operator("aten::mm", 0, 900)
    page = show(
        write_campaign(tmp_path / "job", {"big": {"steps_ms": steps_ms, "traces": [trace]}})
    )
    chart = page.locator("figure", has_text="Whole steps").locator(".chart")
    cells = chart.evaluate("chart => chart.data[0]")
    assert cells["z"] == [[300] * 64] * 2
    assert (cells["zmin"], cells["zmax"]) == (100, 300)
