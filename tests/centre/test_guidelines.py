"""The guide, from summaries made by hand."""

import ast
import json
import re
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from rankscope._analysis.advice.rulebook import CAUSES, rulebook
from rankscope._analysis.centre.summary import Ratio
from rankscope._analysis.core.listings import listing
from rankscope._analysis.report.centre import phrases
from rankscope.errors import RankscopeError
from tests.centre.dumps import job, report, run, shared, size, write

INPUT, GARBAGE = "input_pipeline", "garbage_collection"


@pytest.fixture
def guide(tmp_path):
    def written(*options):
        run("guidelines", tmp_path / "in", "--out", tmp_path / "out", *options)
        return report(tmp_path / "out")["tables"], (tmp_path / "out" / "guidelines.md").read_text()

    return written


@pytest.fixture
def handed_in(tmp_path):
    tried = [("confirmed", 1.9), ("no_effect", 1.0), ("worse", 0.8), ("failed", None)]
    for at, (verdict, speedup) in enumerate(tried):
        trials = [(INPUT, "workers_4", verdict, speedup), (INPUT, "prefetch", "untested", None)]
        one = size(at, [(INPUT, "slow_input", 0.2 + at / 10)], gpus=4, trials=trials)
        shared(tmp_path / "in" / f"{at}.json", one)
    large = size(777123, [(GARBAGE, GARBAGE, 0.1)], ranks=64, gpus=64, wall_s=7200)
    shared(tmp_path / "in" / "ada.json", large, hardware="AMD MI300X")
    shared(tmp_path / "in" / "healthy.json", size(9, [], gpus=4))


def test_hours_rank_the_advice_and_trials_that_did_not_help_count(handed_in, guide):
    tables, markdown = guide()
    first, second = tables["recommendations"]
    assert (first["cause"], first["status"], first["hardware"]) == (
        GARBAGE,
        "predicted",
        "AMD MI300X",
    )
    assert (first["gpu_hours"], second["gpu_hours"]) == pytest.approx((12.8, 5.6))
    assert (second["status"], second["workloads"], second["trials"]) == ("mixed", 4, 4)
    assert (second["speedup"], second["least_speedup"], second["most_speedup"]) == (1, 0.8, 1.9)
    assert re.findall("### (.*)", markdown) == [
        "1. Keep Python's garbage collector out of the training loop",
        "2. Load batches in worker processes",
    ]
    loading = markdown.split("### 2.")[1]
    assert "4 of 6 profiled workloads" in loading
    assert "4 trials: 1 faster, 1 without effect, 1 slower, 1 failed to run" in loading


def test_a_trial_verifies_its_own_rule_and_no_other_of_that_cause(guide, tmp_path):
    found = [("fusion", "unfused_chains", 0.3), ("fusion", "unfused_optimizer", 0.1)]
    tried = [("fusion", "fused_optimizer", "confirmed", 1.1, "unfused_optimizer")]
    shared(tmp_path / "in" / "a.json", size(1, found, trials=tried))
    tables, _ = guide()
    assert [
        (row["rule"], row["status"], row["rank_hours"]) for row in tables["recommendations"]
    ] == [
        ("unfused_chains", "predicted", 1.2),
        ("unfused_optimizer", "verified", 0.4),
    ]
    assert [row["rank_hours"] for row in tables["causes"]] == [1.2]


@pytest.mark.parametrize(
    ("verdicts", "status", "told"),
    [
        (
            {"confirmed": 1, "worse": 5},
            "did_not_help",
            "1 of 6 trials, slower in 5. Trials here sp",
        ),
        ({"no_effect": 1}, "did_not_help", "Helped in none of 1 trial"),
        ({"confirmed": 2, "worse": 1}, "mixed", "Trials here disagree"),
        ({"confirmed": 1, "inconclusive": 3}, "mixed", "Helped in 1 of 4 trials"),
        ({"confirmed": 5, "worse": 1}, "verified", "Helped in 5 of 6 trials, slower in 1"),
        ({"inconclusive": 1}, "predicted", "Undecided in 1 trial"),
    ],
)
def test_the_record_of_trials_decides_the_status(guide, tmp_path, verdicts, status, told):
    tried = [(INPUT, "workers_4", verdict, 1) for verdict in Counter(verdicts).elements()]
    shared(tmp_path / "in" / "a.json", size(1, [(INPUT, "slow_input", 0.5)], trials=tried))
    tables, markdown = guide()
    assert (tables["recommendations"][0]["status"], told in markdown) == (status, True)


def test_the_sites_own_wording_and_rules_apply(handed_in, guide, tmp_path):
    shared(tmp_path / "in" / "own.json", size(50, [("communication", "adas_rule", 0.1)], gpus=4))
    (tmp_path / "site.yaml").write_text(
        "advice:\n  rules:\n    slow_input: {advice: Stage your data first.}\n"
        "    garbage_collection: {enabled: false}\n"
    )
    tables, markdown = guide("--site", tmp_path / "site.yaml")
    found = [(row["cause"], row["rule"]) for row in tables["recommendations"]]
    assert found == [(INPUT, "slow_input"), ("communication", None)]
    assert "Stage your data first." in markdown
    assert "adas_rule" not in markdown


def test_with_accounting_the_hours_are_slurms_and_nobody_is_named(handed_in, guide, tmp_path):
    rows = [job(0, hours=2, gpus=200), job(777123, hours=2, gpus=64), job(50, hours=132, gpus=4)]
    rows[2]["State"] = "TIMEOUT"
    tables, markdown = guide("--sacct", write(tmp_path, rows))
    found = [(row["cause"], row["gpu_hours"]) for row in tables["recommendations"]]
    assert found == [(INPUT, 80), (GARBAGE, 12.8)]
    assert "50% of all accounted" in markdown
    assert markdown.index("### Save a checkpoint") < markdown.index("### 1. Load batches")
    told = "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert not re.search(rf"\bada\b|physics|777123|{tmp_path}", told)


def test_a_campaign_handed_in_twice_counts_once_with_its_later_trials(guide, tmp_path):
    found = [(INPUT, "slow_input", 0.5)]
    shared(tmp_path / "in" / "early.json", size(1, found))
    shared(tmp_path / "in" / "late.json", size(1, found, trials=[(INPUT, "x", "confirmed", 2)]))
    (row,) = guide()[0]["recommendations"]
    assert (row["workloads"], row["rank_hours"], row["status"]) == (1, 2, "verified")


def test_sensible_sizes_end_before_the_first_poor_one(guide, tmp_path):
    for at, curve in enumerate([(1, 0.9, 0.85, 0.6), (1, 0.7, 0.82, 0.5), (1, 0.95, 0.9, 0.81)]):
        sizes = [size(at, ranks=4 << n, nodes=1 << n, efficiency=e) for n, e in enumerate(curve)]
        shared(tmp_path / "in" / f"{at}.json", *sizes, workload="transformer", reduced_bytes=4e8)
    (row,) = guide()[0]["job_sizes"]
    assert (row["ranks"], row["nodes"], row["least_ranks"], row["most_ranks"]) == (16, 4, 4, 32)
    assert (row["still_efficient"], row["reduced_per_step"]) == (1, "100 MB to 1 GB")


def test_horovod_is_called_faster_only_beyond_the_noise(guide, tmp_path):
    for at, ratio in enumerate([(1.2, 1.1, 1.3), (1.05, 0.9, 1.2), (0.7, 0.6, 0.8), (1.5,)]):
        shared(tmp_path / "in" / f"{at}.json", size(at, against_ddp=Ratio(*ratio)))
    (row,) = guide()[0]["frameworks"]
    assert (row["pairs"], row["horovod_faster"], row["ddp_faster"]) == (4, 1, 1)
    assert row["speedup"] == pytest.approx(1.125)


def test_a_summarys_text_stays_text_in_markdown(guide, tmp_path):
    name = "<b>x</b> | [a](b) *c* _d_ `e` {{ f }}\n# g"
    sizes = [size(1, [(INPUT, "slow_input", 0.5)], ranks=n, efficiency=1) for n in (1, 2)]
    shared(tmp_path / "in" / "a.json", *sizes, hardware=name)
    markdown = guide()[1]
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    inline = [child for token in tokens for child in token.children or []]
    assert not {"em_open", "code_inline", "image"} & {child.type for child in inline}
    assert all(
        child.content.startswith(("<a id=", "</a>")) for child in inline if "html" in child.type
    )
    assert "b" not in [child.attrs["href"] for child in inline if child.type == "link_open"]
    assert name.replace("\n", " ") in [child.content for child in inline]
    assert "{{" not in markdown


@pytest.fixture
def every_rule(guide, tmp_path):
    found = [(rule.cause, rule.name, 0.1) for rule in rulebook({}).values()]
    shared(tmp_path / "in" / "a.json", size(1, found))
    return len(found), guide()[1]


def test_every_guideline_is_whole_in_markdown_with_its_link_and_source(every_rule):
    count, markdown = every_rule
    assert set(phrases.CAUSES) == set(CAUSES)
    assert not re.findall(r"<(?!a id=|/a>)\w[^>\n]*>|(?<!\$)\{\w+\}|\.\.\.|&#96;|\\`", markdown)
    links = re.findall(r"\]\(#(.*?)\)", markdown)
    assert len(set(links)) == count
    assert links == re.findall('<a id="(.*?)">', markdown)
    for part in ("**Advice:** ", "**Source:** [", "**Trials:** "):
        assert markdown.count(part) == count
    assert "without <code>no_sync()</code>" in MarkdownIt().render(markdown)


def test_the_guides_links_land_and_it_fits_a_phone(every_rule, visit, tmp_path):
    page = visit(tmp_path / "out" / "index.html", width=390)
    assert (
        page.evaluate(
            """[...document.querySelectorAll('#start td a')].filter(link =>
            document.getElementById(link.hash.slice(1)).textContent == link.textContent).length"""
        )
        == every_rule[0]
    )
    assert page.locator("dd a[href^='https://']").count() == every_rule[0]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_general_wording_is_of_known_rules_and_its_examples_parse():
    book, general = rulebook({}), listing("report/centre/guidelines.yaml")["rules"]
    assert set(general) <= set(book)
    for words in general.values():
        if not re.match(r"(export|unset|srun|tar) ", change := words.get("change", "")):
            ast.parse(change)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-30], "damaged summary"),
        (lambda text: text.replace("0.5", "5.0"), "saving_share"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "Upgrade"),
    ],
)
def test_a_bad_summary_is_refused_alone_and_skipped_among_others(tmp_path, change, cause):
    bad = shared(tmp_path / "in" / "bad.json", size(1, [(INPUT, "slow_input", 0.5)]))
    bad.write_text(change(bad.read_text()))
    with pytest.raises(RankscopeError, match=f"bad.json: .*{cause}"):
        run("guidelines", bad, "--out", tmp_path / "out")
    good = shared(tmp_path / "in" / "good.json", size(2, [(GARBAGE, GARBAGE, 0.5)]))
    good.write_text(json.dumps(json.loads(good.read_text())), "utf-16")
    assert "bad.json" in run("guidelines", tmp_path / "in", "--out", tmp_path / "out").stderr
    assert [row["cause"] for row in report(tmp_path / "out")["tables"]["recommendations"]] == [
        GARBAGE
    ]
