"""Hot spots and the comparison of profilers, in a real browser."""

import pytest

from tests.browser import MARKUP
from tests.profiles import SAMPLES, write_pstats, written
from tests.report.test_page import summary
from tests.traces import write_campaign


def boxes(page):
    return page.locator(".iciclelayer .slicetext").all_text_contents()


def test_a_vtune_result_alone_gives_a_report_with_its_call_tree(show, tmp_path):
    text = (SAMPLES / "vtune" / "solver.topdown.csv").read_text().replace("relax", MARKUP)
    page = show(written(tmp_path / "topdown.csv", text))
    assert {"all", "main", "pack<float, 4>", MARKUP} <= set(boxes(page))
    assert f"{MARKUP}, with 6 s, 60% of the total" in page.inner_text("#answers")
    assert page.locator("img").count() == 0
    assert "estimates" not in page.inner_text("body")


def test_callers_and_callees_give_a_tree_too(show):
    page = show(SAMPLES / "callgrind" / "calls.out")
    assert {"main", "fib", "spin"} <= set(boxes(page))


def test_a_campaign_names_the_rank_that_stands_out_and_compares_profilers(show, tmp_path):
    runs = {"none": {"profiler": "none", "steps_ms": [[10, 10]] * 2}}
    for name, ms in (("cprofile", 15), ("callgrind", 400)):
        runs[name] = {"profiler": name, "steps_ms": [[ms, ms]] * 2, "phases": ["profiled"] * 2}
    ranks = write_campaign(tmp_path / "job", runs) / "runs" / "cprofile" / "ranks"
    write_pstats(ranks / "rank0.pstats", train=5.0, wait=2.6)
    write_pstats(ranks / "rank1.pstats", train=5.0, wait=0.1, planted=2.0)
    page = show(tmp_path / "job")
    assert "On rank 1, planted costs 2 s, against 0 s" in page.inner_text("#answers")
    assert "40\N{MULTIPLICATION SIGN}" in page.inner_text("body")


@pytest.mark.parametrize(
    ("name", "module", "said"),
    [
        ("[anon]", "[anon]", "code (vtune) has no symbols, with 3 s"),
        ("func@0x4f2a0", "libmkl.so", "code (vtune) has no symbols, in libmkl.so, with 3 s"),
        ("[Loop at line 4 in f]", "a.out", "function (vtune) is [Loop at line 4 in f], with 3 s"),
    ],
)
def test_an_address_is_not_called_a_function(tmp_path, name, module, said):
    text = f"Function,CPU Time,Module\n{name},3,{module}\nmain,1,a.out\n"
    assert f"The costliest {said}" in summary(tmp_path, written(tmp_path / "a.csv", text))
