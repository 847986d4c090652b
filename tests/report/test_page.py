"""The report, in a real browser."""

import json
from statistics import mean

import pytest

from rankscope._app.report import publish
from rankscope._base.wording import duration
from tests.analysis.test_drilldown import joined_campaign
from tests.analysis.test_operators import training
from tests.browser import MARKUP
from tests.traces import DAMAGED, Trace, write_all, write_campaign


def tables(tmp_path):
    return json.loads((tmp_path / "report" / "report.json").read_text())["tables"]


def summary(tmp_path, source):
    publish([source], tmp_path / "report")
    return " ".join(json.loads((tmp_path / "report" / "report.json").read_text())["summary"])


def test_the_resnet_report_says_that_the_others_wait_for_rank_3(visit, corpus_report):
    report = corpus_report("torch/resnet_ddp_rccl_4_ranks")
    page = visit(report / "index.html")
    assert "The other ranks wait for rank 3" in page.inner_text("#answers")
    assert "less than the waiting, since the hosts set the pace" in page.inner_text("#answers")
    assert "with 32% of compute time" in page.inner_text("#kernels")
    assert "32%" in page.locator("#kernels tr", has_text="f2x3_stride1").inner_text()
    chart = page.locator("figure", has_text="The mean step of each rank").locator(".chart")
    drawn = {part["name"]: part["x"] for part in chart.evaluate("chart => chart.data")}
    steps = json.loads((report / "report.json").read_text())["tables"]["steps"]
    waits_ms = [mean(s["wait_us"] / 1000 for s in steps if s["rank"] == rank) for rank in range(4)]
    assert drawn["wait"] == pytest.approx(waits_ms, rel=1e-5)
    assert chart.locator(".point").count() == 4 * len(drawn)


def test_each_of_several_jobs_has_its_kernels_drawn(visit, corpus, tmp_path):
    jobs = [corpus / "torch" / job for job in ("cpu_only", "triton", "stream_sync")]
    page = visit(publish(jobs, tmp_path / "report").page)
    panels = page.locator("#kernels details", has_text="By name")
    with_kernels = {row["run"] for row in tables(tmp_path)["kernels"]}
    assert len(with_kernels) == 3
    assert set(panels.locator("summary").all_inner_texts()) == with_kernels


def test_a_half_failed_campaign(show, tmp_path):
    failure = {"state": "failed", "cause": "crash", "reason": MARKUP}
    failure["last_lines"] = f'  File "<string>", line 1, in <module>\n    {MARKUP}\nKeyError'
    runs = {
        "one": {"steps_ms": [[99, 101]], "samples": 8, "config": MARKUP},
        "two": {"steps_ms": [[124, 126]] * 2, "samples": 8, "config": MARKUP},
        "four": {"ranks": 4, **failure},
    }
    page = show(write_campaign(tmp_path / "campaign", runs))
    text = page.inner_text("#answers")
    assert "1 of 3 runs did not complete: four (crash)" in text
    assert "1.60 times the throughput, a weak-scaling efficiency of 80%" in text
    assert page.locator("nav a").all_inner_texts() == [
        "What to change",
        "Scaling",
        "For a proposal",
        "How far to trust this",
    ]
    assert page.inner_text("pre") == '  File "<string>", line 1, in <module>\nKeyError'
    assert page.locator("main img:not([alt^=Speed-up]), main b").count() == 0


def test_markup_in_a_name_stays_text(show):
    page, name = show(DAMAGED / "markup_in_name.json"), "=1+1 gemm<float></script><b>bold</b>"
    assert name in page.locator("td.name").all_inner_texts()
    assert name in [text.strip() for text in page.locator(".ytick text").all_text_contents()]


def test_the_drilldown_folds_sorts_and_finds(show, tmp_path):
    trace = training().operator(MARKUP, 870, 880)
    tree = show(trace.write(tmp_path / "job")).locator(".outline")
    names = tree.locator(".text").all_inner_texts
    assert "Linear_0" in names()
    assert "dgrad" not in names()
    tree.get_by_text("Costliest: device").click()
    assert tree.locator("tr", has_text="dgrad").inner_text().split()[-2:] == ["200", "µs"]
    tree.get_by_text("Linear_0").click()
    assert "dgrad" not in names()
    tree.get_by_text("Fold all").click()
    assert len(names()) == 2
    tree.get_by_label("Find a name").fill("<IMG")
    assert tree.locator(".found").all_inner_texts() == [MARKUP]
    assert tree.locator("img, b").count() == 0


def test_the_drilldown_adds_up_what_is_found_and_fits_a_phone(show, tmp_path):
    trace = Trace().step(1, 0, 900).operator("aten::norm_a", 0, 100)
    trace.operator("aten::norm_inner", 10, 50).operator("aten::norm_b", 200, 230)
    page = show(trace.operator("aten::other", 300, 400).write(tmp_path / "job"))
    page.set_viewport_size({"width": 360, "height": 700})
    tree = page.locator(".outline")
    tree.get_by_label("Find a name").fill("norm")
    assert tree.locator("output").inner_text() == "3 found; together: host 130 µs"
    cell = tree.get_by_role("cell", name="900 µs").bounding_box()
    assert cell["x"] + cell["width"] <= 360


def test_the_scripts_write_times_as_the_tables_do(show, tmp_path):
    page = show(Trace().step(1, 0, 900).operator("aten::mm", 0, 100).write(tmp_path / "job"))
    times_us = [0, 0.25, 99.94, 999, 1000, 12_345, 1e6, 119e6, 150e6, 7199e6, 36e9, 5e12]
    assert page.evaluate("times => times.map(duration)", times_us) == list(map(duration, times_us))


def test_a_window_that_is_made_narrow_keeps_room_for_the_bars(show, tmp_path):
    page = show(Trace().kernel("gemm_" + "long" * 20, 10, 20, 5).write(tmp_path / "job"))
    label = page.locator("#kernels figure", has_text="By name").locator(".ytick")
    for width, text in ((360, "gemm_longlonglongl…"), (1280, f"gemm_{'long' * 8}lo…")):
        page.set_viewport_size({"width": width, "height": 700})
        label.get_by_text(text).wait_for(timeout=60_000)
        assert label.bounding_box()["x"] >= 0


def test_the_drilldown_joins_profilers_and_names_what_is_missing(show, tmp_path):
    page = show(joined_campaign(tmp_path / "campaign"))
    panel = page.locator("details", has_text="cProfile: time per step")
    assert panel.locator("figcaption span").last.inner_text() == "torch.profiler: time per step"
    assert "Host (cProfile)" in panel.locator("th").all_inner_texts()
    assert "Not in these profiles: operating-system calls (from nsys)." in panel.inner_text()


def test_many_ranks_stand_side_by_side(show, tmp_path):
    traces = [
        Trace(rank, 40, "a").step(1, 0, 900).nccl("allreduce", 9 + rank, 800) for rank in range(40)
    ]
    page = show(write_all(tmp_path / "job", traces))
    chart = page.locator("#step .chart").first
    assert chart.locator(".xtitle").text_content() == "rank"
    wait = chart.evaluate("chart => chart.data.find(part => part.name === 'wait')")
    assert wait["x"] == [str(rank) for rank in range(40)]
    assert wait["y"] == pytest.approx([(39 - rank) / 1000 for rank in range(40)])


def test_ranks_that_are_late_in_turns_are_not_blamed(tmp_path):
    traces = [Trace(rank, 2, "a") for rank in range(2)]
    for at in range(4):
        for trace in traces:
            trace.step(at, 1000 * at, 1000 * at + 1000)
            trace.nccl(
                "allreduce", 1000 * at + (600 if at % 2 == trace.rank else 10), 1000 * at + 900
            )
    text = summary(tmp_path, write_all(tmp_path / "job", traces))
    assert "changes from step to step" in text
    assert "wait for rank" not in text


def test_one_hiccup_does_not_make_a_straggler(tmp_path):
    traces = [Trace(rank, 2, "a") for rank in range(2)]
    for step in range(5):
        for trace in traces:
            late_us = (5, 800 if step == 2 else 0)[trace.rank]
            trace.step(step, 1000 * step, 1000 * step + 1000)
            trace.nccl("allreduce", 1000 * step + 10 + late_us, 1000 * step + 900)
    assert "wait for rank" not in summary(tmp_path, write_all(tmp_path / "job", traces))
    assert tables(tmp_path)["stragglers"] == []


def test_timed_steps_far_slower_than_profiled_ones_are_doubted(tmp_path):
    run = {"steps_ms": [[300, 100]], "phases": ["timed", "profiled"]}
    assert "repeat the run" in summary(tmp_path, write_campaign(tmp_path / "c", {"one": run}))


def test_with_a_rank_missing_the_summary_does_not_call_it_transfer(tmp_path):
    text = summary(tmp_path, DAMAGED / "minified_rank_2_missing")
    assert "30% in collectives (transfer or waiting)" in text


def test_an_efficiency_too_good_to_be_true_is_doubted(tmp_path):
    runs = {
        "one": {"steps_ms": [[100]], "samples": 35},
        "two": {"steps_ms": [[55]] * 2, "samples": 35},
    }
    assert "miscounted" in summary(tmp_path, write_campaign(tmp_path / "c", runs))
