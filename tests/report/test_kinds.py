"""Every kind of report loads cleanly, and fits a desktop and a phone.

With SCREENSHOTS set to a folder, pictures of the pages go there.
"""

import os
from pathlib import Path

import pytest

from rankscope._app.report import publish
from tests.browser import cut_off_on_paper
from tests.centre import dumps
from tests.first_screen import misquoted
from tests.profiles import SAMPLES
from tests.traces import DAMAGED, Trace, write_campaign

QUESTIONS = ["Where does the time go?", "What should I change?", "How many nodes should I ask for?"]


def report_on(source, folder):
    publish([source], folder / "report")
    return folder / "report" / "index.html"


def demo(folder, request):
    return request.getfixturevalue("demo_of_the_wheel")[0] / "report" / "index.html"


def gpu_job(folder, request):
    return request.getfixturevalue("corpus_report")("torch/resnet_ddp_rccl_4_ranks") / "index.html"


def single_rank(folder, request):
    return report_on(DAMAGED / "clean.json", folder)


def vtune_alone(folder, request):
    return report_on(SAMPLES / "vtune" / "solver.topdown.csv", folder)


def half_failed(folder, request):
    trace = Trace().step(1, 0, 100_000).loading(0, 40_000).operator("aten::mm", 41_000, 95_000)
    failure = {"state": "failed", "cause": "out_of_memory", "last_lines": "Killed"}
    runs = {
        "r1": {"steps_ms": [[99, 100, 101]], "samples": 8, "traces": [trace]}
        | {"phases": ["timed", "profiled", "timed"]},
        "r2": {"steps_ms": [[124, 126]] * 2, "samples": 8},
        "r4": {"ranks": 4, "reason": "Slurm ended the job for lack of memory.", **failure},
        "r8": {"ranks": 8, "state": "failed", "cause": "hang", "reason": "No step in 10 minutes."},
    }
    return report_on(write_campaign(folder / "campaign", runs), folder)


def inbox(folder):
    causes = [("input_pipeline", "slow_input", 0.4), ("checkpoint_io", None, 0.1)]
    dumps.shared(folder / "inbox" / "summary.json", dumps.size(1, causes))
    return folder / "inbox"


def allocation(folder, request):
    rows = [dumps.job(id, 30 * id, 20, gpus=4, User=f"user{id % 3}") for id in range(1, 9)]
    rows.append(dumps.job(9, 300, 5, gpus=8, State="TIMEOUT"))
    sacct = dumps.write(folder, rows)
    dumps.run("allocation", inbox(folder), "--sacct", sacct, "--out", folder / "out")
    return folder / "out" / "physics" / "index.html"


def guidelines(folder, request):
    dumps.run("guidelines", inbox(folder), "--out", folder / "out")
    return folder / "out" / "index.html"


def sections_without_content(page):
    return page.locator(":is(h2, h3):last-child, h3:has(+ h3)").all_inner_texts()


@pytest.mark.parametrize(
    "kind", [demo, gpu_job, single_rank, vtune_alone, half_failed, allocation, guidelines]
)
def test_a_page_loads_and_fits(browser, visit, kind, tmp_path, request):
    path = kind(tmp_path, request)
    for width in (360, 1280):
        page = visit(path, width)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{kind.__name__}-{width}.png"), full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert sections_without_content(page) == []
        assert "`" not in page.inner_text("body")
    if kind not in (allocation, guidelines):
        assert page.locator("#answers h2").all_inner_texts() == QUESTIONS
        assert misquoted(browser, path.parent) == []
        chart = page.locator("#answers .chart").bounding_box()
        assert chart["y"] + chart["height"] <= 800
        untitled = page.locator(".chart:has(.xy):not(:has(.xtitle))")
        assert untitled.count() == 0
    assert cut_off_on_paper(page) == []
