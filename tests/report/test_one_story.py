"""The first screen agrees with the tables. test_corpus_pages.py has the public jobs.

The stores are of real campaigns: of a script whose rank 2 opens a missing file, of one whose rank 1
hangs, of a slow loader on 1, 2 and 4 nodes under Slurm, and of another after `verify`. Those of
layouts are of three GPipe stages, and of FSDP with tensor parallelism on four ranks and two cores.
"""

import ast
import json
import re
import shutil
from functools import cache
from pathlib import Path

import pytest

from rankscope._analysis.advice.rulebook import rulebook
from rankscope._app.report import publish
from rankscope._base.engine import LocalEngine
from rankscope._base.snippets import with_imports
from tests.advice.counted import STEPS, counted_run, loader
from tests.first_screen import misquoted
from tests.traces import DAMAGED, Trace, write_all, write_campaign

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    for stores in ("stories", "layouts"):
        shutil.unpack_archive(FIXTURES / "stores" / f"{stores}.tar.xz", folder)
    pipeline = FIXTURES / "pipelines" / "1f1b_rank_1_slow.tar.xz"
    shutil.unpack_archive(pipeline, folder / "pipeline")

    @cache
    def report(name):
        publish([folder / name], folder / f"{name}-report", LocalEngine(1))
        return folder / f"{name}-report"

    return report


def text_of(report, chapter="answers"):
    html = (report / "index.html").read_text().partition(f'<section id="{chapter}"')[2]
    return re.sub(r"(?s)<script.*?</script>|<[^>]*>", "", html.partition("</section>")[0])


@pytest.mark.parametrize(
    "name", ["crash.h5", "hang.h5", "nodes.h5", "trials.h5", "stages.h5", "pipeline"]
)
def test_a_real_campaigns_first_screen_quotes_its_tables(browser, recorded, name):
    assert misquoted(browser, recorded(name)) == []


def test_a_number_that_no_table_has_is_noticed(browser, tmp_path):
    page = publish([DAMAGED / "clean.json"], tmp_path).page
    page.write_text(page.read_text().replace("takes 1 ms", "takes 1.01 ms", 1))
    assert [text.partition(" in ")[0] for text in misquoted(browser, tmp_path)] == ["1.01 ms"]


def test_a_failed_run_has_who_why_its_log_and_how_to_go_on(recorded):
    text = text_of(recorded("crash.h5"))
    assert "Rank 2 on vm exited with status 1 (FileNotFoundError" in text
    assert "raised at crash.py:6. Log: crash/runs/r3-torch-0/attempts/1/logs/rank2.log." in text
    assert "run it anew with another --out. If not: rankscope resume crash" in text
    assert "No run on 3 ranks completed (crash)" in text


def test_a_loss_that_is_named_only_in_part_says_why(recorded):
    # The host's 1.77 ms and the wait's 1.26 have intervals that hold 0.
    said = "loses 5.01 ms: 2.21 ms to moving data between ranks. No other part is beyond the noise."
    assert said in text_of(recorded("crash.h5"), "scaling")


def test_a_hang_is_told_once_before_its_remedy(recorded):
    before, _, remedy = text_of(recorded("hang.h5")).partition("What should I change?")
    assert before.count("stuck_in_nfs_read") == remedy.count("stuck_in_nfs_read") == 1
    assert "hung" not in remedy


def test_the_drawn_path_follows_the_slow_pipeline_and_not_the_one_that_waits(recorded):
    html = (recorded("pipeline") / "index.html").read_text()
    paths = re.findall(r'"path": ?\{"ranks": ?(\[.*?])', html)
    assert [set(ast.literal_eval(ranks)) - {0} for ranks in paths] == [{1}, {1}]
    assert re.search(r"34%\s*The finding&#39;s 31% is for", text_of(recorded("pipeline"), "step"))


def test_ranks_that_take_turns_on_cores_are_promised_no_more_than_they_got(browser, recorded):
    # Without its sharding, this job's step went from 58.8 to 49.5 ms.
    report = recorded("sharded.h5")
    first = json.loads((report / "report.json").read_text())["tables"]["findings"][0]
    assert first["saving_low"] < 1 - 49.5 / 58.8 < first["saving_high"]
    assert misquoted(browser, report) == []


def test_a_trace_without_launches_is_not_said_to_have_lost_records(tmp_path):
    trace = Trace().step(1, 0, 10_000)
    for at in range(0, 10_000, 50):
        trace.kernel("gemm", at + 10, at + 20)
    publish([trace.write(tmp_path / "job")], tmp_path / "report")
    text = text_of(tmp_path / "report")
    assert "does not show what launched its work" in text
    assert not re.search("lost|fewer steps", text)


def test_a_verdict_on_a_trace_without_steps_has_its_doubt_beside_it(tmp_path):
    trace = Trace().kernel("gemm", 10, 20, 5).kernel("gemm", 9000, 9010, 8990)
    publish([trace.write(tmp_path / "job")], tmp_path / "report")
    assert "start-up may pass for the loop" in text_of(tmp_path / "report")


def test_a_machine_that_was_short_of_cores_is_on_the_first_screen(recorded):
    assert "had to wait for a core" in text_of(recorded("nodes.h5"))
    assert "had to wait for a core" not in text_of(recorded("trials.h5"))


def test_the_recorded_trials_have_every_measured_verdict_and_a_tie(recorded):
    tried = text_of(recorded("trials.h5"), "advice")
    assert all(word in tried for word in ("confirmed", "worse", "no effect", "inconclusive"))
    # 1.27 s over 614 ms is 2.07.
    assert re.search(r"2\.07 times as fast \(2\.04 to 2\.10\).*from 1\.27 s to 614 ms", tried)
    assert "cannot be told apart from that of workers_6" in text_of(recorded("trials.h5"))


def test_trust_begins_with_lost_records_then_missing_ranks_then_few_steps(tmp_path):
    traces = [Trace(rank, 128).step(1, 0, 1000) for rank in range(2)]
    for trace in traces:
        for at in range(0, 1000, 100):
            trace.kernel("lost" if at in (300, 400) else "gemm", at + 10, at + 90, at + 5)
        trace.events = [event for event in trace.events if event["name"] != "lost"]
    publish([write_all(tmp_path / "job", traces)], tmp_path / "report")
    order = "(?s)lost 20% of a rank.*Only 2 of 128 ranks.*only 1 step"
    assert re.search(order, text_of(tmp_path / "report", "trust"))
    assert "lost 20% of a rank" in text_of(tmp_path / "report")


def test_a_kernel_leads_to_its_python_line_and_its_roofline(corpus_report):
    report = corpus_report("torch/qwen_h100_shapes")
    html = (report / "index.html").read_text()
    rows = re.findall(r"(?s)<tr.*?</tr>", html.partition('<section id="kernels"')[2])
    kernel = next(row for row in rows if "pow_tensor_scalar_kernel" in row)
    assert "forward (modeling_qwen2.py:218)" in kernel  # of Qwen2RMSNorm
    anchor = re.search(r'href="#([\w-]+)">82% of bound', kernel)[1]
    (operator,) = (row for row in rows if f'id="{anchor}"' in row)
    assert re.findall(r">([^<>]+)</td>", operator)[:2] == ["pow", "[16,559,1024]"]
    assert "A step takes 35.2 ms; this tree" in text_of(report, "drilldown")


def test_figures_that_differ_from_their_chart_say_why(corpus_report):
    late = corpus_report("torch/resnet_ddp_rccl_4_ranks")
    assert "gives it 30.3 ms on the host, and the others 16.7 ms" in text_of(late, "communication")
    assert "The costliest kernel that computes is miopen" in text_of(late, "kernels")
    fed = corpus_report("torch/dlrm_v100_8_ranks")
    assert re.search(r"8\.9%\s*More than the mean rank", text_of(fed, "step"))


def test_a_wait_that_differs_from_the_charts_says_why(recorded):
    text = text_of(recorded("trials.h5"), "advice")
    assert re.search("waits 645 ms of a 1.25 s step.*gives input 652 ms, since the wait was", text)


def test_a_finding_on_one_repeat_gives_the_step_of_all(tmp_path):
    def repeat(number, rest_ms):
        trace = (
            Trace().step(21, 0, 150_000).loading(0, 50_000).operator("aten::mm", 50_000, 149_000)
        )
        phases = ["warmup"] * 2 + ["timed"] * (STEPS - 3) + ["profiled"]
        record = {"repeat": number, "traces": [trace], "phases": phases}
        return counted_run({"input": 50} | loader(), rest_ms=rest_ms, **record)

    runs = {"a": repeat(0, 100), "b": repeat(1, 104)}
    publish([write_campaign(tmp_path / "c", runs)], tmp_path / "report")
    assert "a step takes 152 ms" in text_of(tmp_path / "report")
    assert re.search(
        "of a 154 ms step.*mean step is 152 ms", text_of(tmp_path / "report", "advice")
    )
    assert "copied ahead" not in text_of(tmp_path / "report")


def test_a_file_that_was_cut_short_is_graver_than_few_steps(tmp_path):
    publish([DAMAGED / "cut_short.json"], tmp_path)
    assert "cut short" in text_of(tmp_path)
    assert re.search("(?s)cut short.*trace has only", text_of(tmp_path, "trust"))


USERS_OWN = {
    *("model", "batch", "dataset", "validation", "x", "block", "device", "loss", "total"),
    *("rank", "step", "size", "into_few_tensors", "batches_of_like_length"),
    "batches_of_equal_work",
}


def test_every_line_of_python_in_the_rules_gets_the_imports_that_it_needs():
    changes = {re.sub(r"\{\w+\}", "x", rule.change) for rule in rulebook({}).values()}
    for change in changes:
        if re.match("export|unset|srun|torchrun", change):
            assert with_imports(change) == change
            continue
        whole = with_imports(change)
        assert with_imports(whole) == whole
        nodes = list(ast.walk(ast.parse(re.sub(r"(?m):  #.*", ": ...", whole))))
        imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        given = {(n.asname or n.name).partition(".")[0] for node in imports for n in node.names}
        given |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        used = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        assert used - given - USERS_OWN <= {"int"}, change
