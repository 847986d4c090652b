"""The pages of the public jobs."""

import json
import re

import pytest

from tests.browser import draw_instead
from tests.corpus_reports import JOBS
from tests.first_screen import misquoted
from tests.report.test_one_story import text_of


def column(report, table, name):
    return [row[name] for row in json.loads((report / "report.json").read_text())["tables"][table]]


@pytest.mark.parametrize("job", JOBS or ["the corpus is missing"])
def test_the_first_screen_quotes_the_tables(browser, corpus_report, job):
    assert misquoted(browser, corpus_report(job)) == []


def test_every_job_has_its_kernels_drawn(visit, corpus_report):
    page = visit(corpus_report("torch/cpu_only") / "index.html")
    labels = page.locator("#kernels figure", has_text="By name").locator(".ytick")
    for job in (job for job in JOBS if job.startswith("torch/")):
        draw_instead(page, corpus_report(job) / "index.html")
        kernels = column(corpus_report(job), "kernels", "name")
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
        ("nsys/pipit__saxpy-mpi-cuda_nsys_perlmutter0.sqlite", "kernels", "pin_memory"),
        ("rocprof/908_results.json.gz", "answers", "19% of the trace"),  # which is 72% idle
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


def test_messages_on_the_host_are_exposed_while_no_kernel_runs(corpus_report):
    # By SQL: MPI_Send and MPI_Recv from the GPU's first work to its last, less the kernels.
    report = corpus_report("nsys/pipit__saxpy-mpi-cuda_nsys_perlmutter0.sqlite")
    assert column(report, "groups", "exposed_us") == [pytest.approx(173_605.791)]


def test_buckets_are_not_counted_where_each_step_has_lost_one(corpus_report):
    # Its files hold four sizes of bucket, of which each step has kept three.
    thinned = corpus_report("torch/2_ranks_of_128")
    assert column(thinned, "overlap", "buckets_per_step") == [None]
    assert "reduces" not in text_of(thinned, "communication")
    whole = corpus_report("torch/resnet_ddp_rccl_4_ranks")
    assert column(whole, "overlap", "buckets_per_step") == [pytest.approx(5)]


def test_a_wait_behind_unrecorded_work_lengthens_no_kernel_on_the_path(corpus_report):
    # Its first work starts 7.8 ms after its launch, and the GPU is then busy throughout.
    report = corpus_report("torch/vllm_graph_replay")
    (span_us,) = column(report, "device_time", "span_us")
    assert sum(column(report, "critical_path", "path_us")) == pytest.approx(span_us, abs=1)
    # Where steps are marked, such a wait is a part of the first.
    report = corpus_report("torch/resnet50_v100_2021_format")
    assert column(report, "what_if", "measured_us")[0] == pytest.approx(141_090.33)


def test_many_configurations_are_cut_to_those_that_can_be_read(corpus_report):
    report = corpus_report("timings/pollux.csv")
    assert "9 more findings are listed below" in text_of(report)
    assert re.search(r"saves about [^a-z]*to \d+%\) of the cost", text_of(report, "advice"))
    assert "profiled time" not in text_of(report, "advice")
    assert "charts are of 6 of the 12 configurations" in text_of(report, "scaling")
    chart = (report / "index.html").read_text().partition('aria-label="Step time"')[2]
    assert len(json.loads(re.search('json">(.*?)</script>', chart)[1])["data"]) == 6
    # It is the least efficient, so the change, the size and the chart are all about it.
    assert set(re.findall(r"bert-\dgpu-batch\d+", text_of(report))) == {"bert-2gpu-batch4"}
    assert "It is about bert-2gpu-batch4." in text_of(report, "proposal")
