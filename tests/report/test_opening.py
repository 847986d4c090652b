"""The three answers, and running text."""

import itertools
import json
import re

import pandas as pd
import pytest

from rankscope._analysis.model.step_parts import PARTS
from rankscope._analysis.report import charts
from rankscope._analysis.report.markup import Prose
from rankscope._app.report import publish
from tests.advice.counted import STEPS, counted_run
from tests.analysis.jobs import campaign, job
from tests.traces import DAMAGED, Trace, write_campaign


@pytest.fixture
def answers(tmp_path):
    def of(source):
        publish([source], tmp_path / "report")
        found = json.loads((tmp_path / "report" / "report.json").read_text())["answers"]
        assert all(1 <= len(sentences) <= 3 for sentences in found.values())
        return [" ".join(sentences) for sentences in found.values()]

    return of


def test_a_loader_bound_campaign_is_told_where_what_and_how_many(answers, tmp_path):
    def traced(rank, size):
        trace = Trace(rank, size, "n1")
        for at in range(0, 500_000, 100_000):
            trace.step(at // 100_000, at, at + 100_000).loading(at, at + 60_000)
            trace.operator("aten::mm", at + 60_000, at + 100_000)
        return trace

    runs = {
        f"r{size}": {"steps_ms": [[100] * 10] * size, "samples": 8}
        | {"phases": ["profiled"] * 5 + ["timed"] * 5}
        | {"traces": [traced(rank, size) for rank in range(size)]}
        for size in (1, 2)
    }
    where, what, size = answers(write_campaign(tmp_path / "c", runs))
    assert "takes 100 ms, spent 60% fetching input and 40% computing" in where
    assert "about 60% (36 to 60%) of the time" in what
    assert "workers" in what
    assert "2.00 times the throughput" in size


def test_the_size_to_ask_for_is_the_last_that_keeps_its_efficiency(answers, tmp_path):
    times_ms = {1: 100, 2: 110, 4: 200}
    runs = {f"r{n}": {"steps_ms": [[ms] * 4] * n, "samples": 8} for n, ms in times_ms.items()}
    where, _, size = answers(write_campaign(tmp_path / "c", runs))
    assert size.startswith("Ask for 2 ranks")
    assert "no trace looks into them" in where


def test_a_trace_alone_names_no_size(answers):
    assert answers(DAMAGED / "clean.json")[2].startswith("A profile alone cannot tell")


def test_a_campaign_that_failed_altogether_claims_nothing(answers, tmp_path):
    runs = {"r1": {"ranks": 1, "state": "failed", "cause": "crash"}}
    where, what, size = answers(write_campaign(tmp_path / "c", runs))
    assert where.startswith("Nothing was measured")
    assert what.startswith("Nothing could be checked")
    assert size.startswith("No run on 1 rank completed (crash)")


def test_a_term_is_marked_once_and_never_in_code_a_name_or_a_folded_panel():
    prose = Prose({"kernel": 'a "function"'})
    assert prose.marked_up("a kernel", is_folded=True) == "a kernel"
    assert prose.marked_up("`kernel <b>` my::kernel kernel<1> Kernels, kernel") == (
        "<code>kernel &lt;b&gt;</code> my::kernel kernel&lt;1&gt; "
        '<dfn tabindex="0" data-meaning="a &#34;function&#34;">Kernels</dfn>, kernel'
    )


def timed(ranks, ms, /, **record):
    return {"steps_ms": [[ms] * 4] * ranks, "samples": 8} | record


@pytest.mark.parametrize("other", [job(2, state="failed", cause="crash"), job(4)])
def test_the_size_comes_from_a_configuration_that_has_several(answers, tmp_path, other):
    runs = timed(1, 100, config="a"), timed(2, 105, config="a"), other
    assert "Ask for 2 ranks" in answers(campaign(tmp_path / "c", *runs))[2]


def test_one_size_of_each_configuration_is_answered_once_for_all(answers, tmp_path):
    runs = (timed(1, 100, config=name) for name in "abc")
    _, what, size = answers(campaign(tmp_path / "c", *runs))
    assert what.startswith("No configuration has a finding, but too little")
    assert size.startswith("One size alone cannot tell")


@pytest.mark.parametrize(
    ("runs", "caveat"),
    [
        ([timed(1, 100), timed(2, 105)], "Nothing is known of larger sizes"),
        ([timed(8, 100), timed(16, 190)], "Efficiency is counted from that size"),
        ([job(1), job(2, transfer_ms=3)], "That size was not run"),
        (
            [job(1), job(2), timed(0, 0, ranks=4, state="failed", cause="crash")],
            "4 ranks completed (crash)",
        ),
    ],
)
def test_the_size_to_ask_for_says_what_it_leaves_open(answers, tmp_path, runs, caveat):
    assert caveat in answers(campaign(tmp_path / "c", *runs))[2]


def test_a_finding_on_another_run_than_the_one_described_names_its_own(answers, tmp_path):
    runs = job(2, config="a"), job(1, input_ms=[90], config="b")
    where, what, _ = answers(campaign(tmp_path / "c", *runs))
    assert where.startswith("In the run of a, 2 ranks")
    assert what.startswith("Training waits for its input (b, 1 rank).")


def test_runs_of_a_long_configuration_can_be_told_apart_on_the_charts(answers, tmp_path):
    configs = (f"model=a_rather_long_name,precision=bfloat16,batch={size}" for size in (8, 9))
    answers(campaign(tmp_path / "c", *(job(1, config=config) for config in configs)))
    page = (tmp_path / "report" / "index.html").read_text()
    first, each = map(json.loads, re.findall(r'"ticktext":(\[.*?\])', page)[:2])
    assert first == ["1 rank "]
    assert [label[-16:] for label in each] == ["batch=8, 1 rank ", "batch=9, 1 rank "]


def test_poor_scaling_is_blamed_on_the_largest_size_and_saves_cost_not_time(answers, tmp_path):
    runs = job(1), timed(4, 440, samples=32)
    what = answers(campaign(tmp_path / "c", *runs))[1]
    assert "this many ranks (4 ranks). A change saves about 75% (45 to 75%) of the cost." in what


def tried(folder, *trials):
    """Each is the workers, the verdict, and the speed-up with its interval and its prediction."""
    keys = ("measured_speedup", "speedup_low", "speedup_high", "predicted_speedup")
    rows = [
        {"trial": f"workers_{n}", "change": f"DataLoader(..., num_workers={n})", "verdict": verdict}
        | {"rule": "slow_input", "baseline_step_us": 200_000, "trial_step_us": 200_000 / figures[0]}
        | dict(zip(keys, figures, strict=False))
        for n, verdict, *figures in trials
    ]
    campaign(folder, job(1, input_ms=[90]))
    (folder / "runs" / "r1-0" / "trials.json").write_text(json.dumps(rows))
    return folder


def first_screen(tmp_path):
    page = (tmp_path / "report" / "index.html").read_text()
    return page.partition('id="answers"')[2].partition("</section>")[0]


@pytest.mark.parametrize(
    ("verdict", "said", "is_offered"),
    [
        ("no_effect", "predicted to save about 45% (27 to 45%) of the time, and gained no", False),
        ("inconclusive", "about 45% (27 to 45%) of the time, which its trials could not", True),
    ],
)
def test_a_trial_without_a_gain_takes_back_the_promise(
    answers, tmp_path, verdict, said, is_offered
):
    assert said in answers(tried(tmp_path / "c", (3, verdict, 1.0)))[1]
    assert ("num_workers=" in first_screen(tmp_path)) == is_offered


@pytest.mark.parametrize(("other_high", "is_a_tie"), [(1.55, True), (1.45, False)])
def test_a_gain_stands_with_its_own_line_and_interval(answers, tmp_path, other_high, is_a_tie):
    trials = (3, "confirmed", 1.25, 1.1, other_high, 1.82), (6, "confirmed", 1.6, 1.5, 1.7)
    what = answers(tried(tmp_path / "c", *trials))[1]
    assert re.search(r"1\.60 times as fast \(1\.50 to 1\.70\).*from 200 ms to 125 ms", what)
    assert "predicted" not in what
    assert ("cannot be told apart from that of `workers_3`" in what) == is_a_tie
    lines = "<pre>from torch.utils.data import DataLoader\nDataLoader(..., num_workers=6)</pre>"
    assert lines in first_screen(tmp_path)
    card = (tmp_path / "report" / "index.html").read_text().partition('class="card"')[2]
    assert "saved 38% when tried" in card.partition("</h4>")[0]
    assert lines in card.partition("</article>")[0]


def test_the_first_chart_has_the_steps_of_the_headline_and_not_the_profiled_ones(answers, tmp_path):
    def run(ranks, timed_ms, profiled_ms):
        traces = [Trace(rank, ranks, "n1") for rank in range(ranks)]
        for trace in traces:
            trace.step(4, 0, profiled_ms * 1000).operator("aten::mm", 0, 80_000)
        steps = {"steps_ms": [[timed_ms] * 4 + [profiled_ms]] * ranks, "samples": 8}
        return steps | {"traces": traces, "phases": ["timed"] * 4 + ["profiled"]}

    where, _, size = answers(campaign(tmp_path / "c", run(1, 100, 140), run(2, 110, 120)))
    assert "a step takes 110 ms, spent 73% computing and 27% on the host" in where
    assert "a step goes from 100 ms to 110 ms" in size
    chart = json.loads(re.search(r'application/json">(.*?)</script>', first_screen(tmp_path))[1])
    assert {bar["name"]: bar["x"] for bar in chart["data"]} == {
        "compute": [80, 80],
        "host": [20, 30],
    }


@pytest.mark.parametrize(
    "site", [{}, {"gpus": 4}, {"charge_per_node_hour": 1}, {"exclusive": True}]
)
def test_a_node_that_is_charged_whole_is_filled(answers, tmp_path, site):
    # 4 ranks do 4 / 1.32 = 3.03 times the work of one: 76%. Two nodes do 1.32 times that: 66%.
    sizes = {"r1": (1, 100), "r2": (2, 110), "r4": (4, 132), "r8": (8, 200)}
    runs = {name: timed(*size, **site) for name, size in sizes.items()}
    runs["r8"] |= {"nodes": 2} | ({"gpus": 8} if "gpus" in site else {})
    size = answers(write_campaign(tmp_path / "c", runs))[2]
    assert size.startswith(f"Ask for {4 if site else 2} ranks on one node")
    cost = "since whole nodes are charged. It costs 0.33 times the node-hours of 1 rank."
    assert cost in size if site else "node-hours" not in size


@pytest.mark.parametrize(
    ("mean_ms", "spread_ms", "said"),
    [(126, 5, "misses the floor only"), (124, 5, "meets the floor only"), (126, 0.1, None)],
)
def test_a_size_at_the_floor_is_said_to_be_so(answers, tmp_path, mean_ms, spread_ms, said):
    noisy = {"steps_ms": [[mean_ms - spread_ms, mean_ms + spread_ms] * 2] * 2, "samples": 8}
    size = answers(write_campaign(tmp_path / "c", {"r1": timed(1, 100), "r2": noisy}))[2]
    assert said in size if said else "within the noise" not in size
    # The interval of four steps ends at the longest and the shortest: 100 / 131 and 100 / 121.
    assert ("79% (76 to 83%)" in size) == (said == "misses the floor only")


def test_a_host_bound_job_whose_gpu_is_busy_is_told_how_little_the_host_can_gain(answers, tmp_path):
    trace = Trace().step(0, 0, 1000)
    for at in range(0, 1000, 100):
        trace.operator("aten::mm", at, at + 20).kernel("gemm", at + 10, at + 80, at + 5)
    where = answers(trace.write(tmp_path))[0]
    assert "host-bound" in where
    assert "computes for 70% of the step, which no faster host shortens" in where


def test_a_chart_of_very_many_ranks_keeps_both_the_late_one_and_those_that_wait():
    means = pd.DataFrame(0.0, pd.RangeIndex(1024), PARTS).assign(wait_us=5000.0)
    means.loc[777, ["compute_us", "wait_us"]] = 5000, 0
    compute, wait = charts.step_parts(means, [])["data"]
    assert (compute["x"][0], compute["y"][0]) == ("777", 5)
    assert wait["y"] == [0] + [5] * 127


def test_larger_sizes_that_failed_are_not_said_to_pay(answers, tmp_path):
    runs = {f"r{n}": {"steps_ms": [[100] * 4] * n, "samples": 8} for n in (1, 2)}
    runs["r4"] = {"ranks": 4, "state": "failed", "cause": "out_of_memory"}
    size = answers(write_campaign(tmp_path / "c", runs))[2]
    assert "No run on 4 ranks completed (out of memory)" in size
    assert "may pay" not in size


@pytest.mark.parametrize(("queued_ms", "is_doubted"), [(40, True), (1, False)])
def test_a_healthy_job_on_crowded_cores_hears_that_its_scaling_was_not_judged(
    answers, tmp_path, queued_ms, is_doubted
):
    shapes = {"Input Dims": [[64, 64]] * 2, "Input type": ["float"] * 2}

    def run(size):
        traces = [Trace(rank, size, "n1") for rank in range(size)]
        for trace, step in itertools.product(traces, range(STEPS - 3, STEPS)):
            trace.step(step, step * 100_000, (step + 1) * 100_000)
            for at in range(step * 100_000, (step + 1) * 100_000, 5000):
                trace.operator("aten::mm", at, at + 5000, **shapes)
        phases = ["warmup"] * 2 + ["timed"] * (STEPS - 5) + ["profiled"] * 3
        ranks = [{"queued": queued_ms}] * size
        return counted_run(*ranks, samples=8, traces=traces, phases=phases)

    _, what, _ = answers(write_campaign(tmp_path / "c", {"r1": run(1), "r2": run(2)}))
    assert what.startswith("The job is healthy")
    assert ("the ranks shared cores" in what) == is_doubted
    section = (tmp_path / "report" / "index.html").read_text().rpartition("nodes to ask for")[2]
    assert ("The ranks share cores" in section.partition("</section>")[0]) == is_doubted


def test_a_job_is_not_healthy_while_a_large_part_of_its_step_was_not_judged(answers, tmp_path):
    trace = Trace()
    for step, start in enumerate(range(0, 300_000, 100_000)):
        trace.step(step, start, start + 100_000)
        for at in range(start, start + 100_000, 5000):
            trace.operator("aten::mm", at, at + 5000)
    what = answers(trace.write(tmp_path / "traces"))[1]
    assert "too little could be checked" in what
    assert "The time spent computing was not judged" in what
    assert "torch.profiler.profile(record_shapes=True)" in what


def test_a_batch_that_changes_by_no_rule_is_named_with_the_size(answers, tmp_path):
    (tmp_path / "t.csv").write_text("ranks,nodes,step_s,samples_per_step\n4,1,0.1,1\n4,1,2,32\n")
    said = "From 4 ranks with a batch of 1 to 4 ranks with a batch of 32, a step goes from 100 ms"
    assert said in answers(tmp_path / "t.csv")[2]
