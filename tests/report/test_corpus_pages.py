"""The pages of the public jobs."""

import json
import re

import pytest

from tests.browser import draw_instead
from tests.corpus_reports import JOBS
from tests.first_screen import misquoted
from tests.report.test_one_story import text_of


@pytest.mark.parametrize("job", JOBS or ["the corpus is missing"])
def test_the_first_screen_quotes_the_tables(browser, corpus_report, job):
    assert misquoted(browser, corpus_report(job)) == []


def test_every_job_has_its_kernels_drawn(visit, corpus_report):
    page = visit(corpus_report("torch/cpu_only") / "index.html")
    labels = page.locator("#kernels figure", has_text="By name").locator(".ytick")
    for job in (job for job in JOBS if job.startswith("torch/")):
        draw_instead(page, corpus_report(job) / "index.html")
        kernels = json.loads((corpus_report(job) / "report.json").read_text())["tables"]["kernels"]
        assert labels.count() == min(len(kernels), 10), job


def test_a_line_that_only_records_promises_no_saving(corpus_report):
    report = corpus_report("torch/cpu_only")
    assert "Up to 85% of the time is at stake." in text_of(report)
    assert "saves" not in text_of(report) + text_of(report, "advice")
    assert "other work then sets the pace" in text_of(corpus_report("torch/resnet_mi300_shapes"))


def test_a_saving_beyond_that_of_the_replay_says_why(corpus_report):
    report = corpus_report("torch/qwen_h100_shapes")
    assert "Replayed as it was recorded, the step gains 6.1%" in text_of(report, "advice")
    assert "Several changes end at the same step" in text_of(report, "step")
    assert "whichever rank is last" not in text_of(report, "step")


@pytest.mark.parametrize(
    ("job", "chapter", "wrong"),
    [
        ("gprof/gprof2dot__darwin.prof", "answers", "Start with"),  # with gprof's own _moncount
        ("gprof/gprof2dot__gnu1.prof", "advice", "torch.profiler"),
        ("tf_timeline/tensorflow_profiling__CPU_timeline_02_step_1.json", "advice", "torch.profi"),
        ("horovod/tf-logs__horovod_timeline_72f32f9.json", "trust", "No file needed a repair"),
        ("nsys/pipit__saxpy-mpi-cuda_nsys_perlmutter0.sqlite", "answers", "Python"),
        ("vtune/umd-714-project__lbm_vtune_hotspot_intel_mpi.out", "answers", "155,964 s"),
    ],
)
def test_a_page_says_nothing_that_is_wrong_for_its_job(corpus_report, job, chapter, wrong):
    text = text_of(corpus_report(job), chapter)
    assert text
    assert wrong not in text


def test_a_gpu_job_without_its_gpus_work_says_so_at_once(corpus_report):
    assert "the trace has none of its work" in text_of(corpus_report("torch/no_rank"))


def test_a_path_without_steps_says_why_it_has_less_compute_than_the_gpu(corpus_report):
    assert "so it holds less compute" in text_of(corpus_report("torch/mi210_device_only"), "step")


def test_many_configurations_are_cut_to_those_that_can_be_read(corpus_report):
    report = corpus_report("timings/pollux.csv")
    assert "9 more findings are listed below" in text_of(report)
    assert re.search(r"saves about [^a-z]*to \d+%\) of the cost", text_of(report, "advice"))
    assert "profiled time" not in text_of(report, "advice")
    assert "charts are of 6 of the 12 configurations" in text_of(report, "scaling")
    chart = (report / "index.html").read_text().partition('aria-label="Step time"')[2]
    assert len(json.loads(re.search('json">(.*?)</script>', chart)[1])["data"]) == 6
    assert re.search(r"It is about bert-\dgpu-batch\d+\.", text_of(report, "proposal"))
