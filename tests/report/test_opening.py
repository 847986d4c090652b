"""The three answers, and running text."""

import json

import pytest

from rankscope._analysis.report.prose import Prose
from rankscope._cli.report import publish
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
    assert "60% of the time" in what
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
    assert size.startswith("No run has timed steps")


def test_a_term_is_marked_once_and_never_in_code_a_name_or_a_folded_panel():
    prose = Prose({"kernel": 'a "function"'})
    assert prose.marked_up("a kernel", is_folded=True) == "a kernel"
    assert prose.marked_up("`kernel <b>` my::kernel kernel<1> Kernels, kernel") == (
        "<code>kernel &lt;b&gt;</code> my::kernel kernel&lt;1&gt; "
        '<dfn tabindex="0" data-meaning="a &#34;function&#34;">Kernels</dfn>, kernel'
    )
