import json

import pytest

import rankscope
from rankscope._analysis.advice.rulebook import CAUSES, rulebook
from rankscope._analysis.advice.validation import validate
from rankscope._analysis.tables.registry import MEASURED
from rankscope.errors import RankscopeError
from tests.advice.counted import counted, loader
from tests.campaign.project import Project
from tests.traces import values

OWN = """\
advice:
  rules:
    few_workers:
      cause: input_pipeline
      title: Rank {rank} has few workers
      advice: See the centre's guide.
      table: pauses
      when: [input_us / step_us > 15%, rank != 0]
      saving: input_us / step_us
      evidence: It waits {input_us} us.
"""


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    ranks = ({"input": ms, "environment": {"NCCL_DEBUG": "INFO"}} | loader() for ms in (25, 25, 5))
    return counted(tmp_path_factory.mktemp("campaign"), *ranks)


@pytest.fixture
def judged(campaign, tmp_path):
    def findings(text, *columns):
        (tmp_path / "site.yaml").write_text(text)
        profile = rankscope.open(campaign, workers=1, site=tmp_path / "site.yaml")
        return values(profile.table("findings"), *(columns or ["rule"]))

    return findings


def test_every_cause_has_a_rule_and_every_rule_its_wording():
    rules = rulebook({}).values()
    assert {rule.cause for rule in rules} == set(CAUSES)
    assert all(r.title and r.advice and r.source.startswith("https://") for r in rules)
    # Only the user can change these, so they give a place and its cost.
    assert {rule.name for rule in rules if not rule.change} == {
        *("extra_work", "extra_chains", "extra_copies", "costly_function"),
        *("collectives_in_metric", "collectives_in_loop"),
        *("sudden_slowdown", "gradual_slowdown", "stalls", "slow_startup", "growing_startup"),
    }


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ("{least_saving: 19%}", ["slow_input_on_some"]),
        ("{least_saving: 0.21}", []),
        (
            "{least_saving: 0.5, rules: {slow_input_on_some: {least_saving: 0.1}}}",
            ["slow_input_on_some"],
        ),
        ("{rules: {slow_input_on_some: {enabled: no}}}", []),
    ],
)
def test_thresholds_are_settings(judged, settings, rules):
    assert judged(f"advice: {settings}") == rules


def test_wording_is_filled_in_and_never_evaluated(judged):
    wording = "{workers} {workers.__class__} {0} {{7*7}} ${workers} %s {nothing}"
    text = f"advice:\n  rules:\n    slow_input_on_some:\n      advice: '{wording}'"
    assert judged(text, "advice") == [wording.replace("{workers}", "2", 1)]


def test_a_centre_adds_a_rule_of_its_own(judged):
    assert judged(OWN, "title", "rank", "saving_share", "evidence")[1] == (
        "Rank 1 has few workers",
        1,
        0.2,
        "It waits 25000 us.",
    )


def test_a_rule_on_the_environment_needs_no_saving(judged):
    rule = {"cause": "communication", "title": "Logging is on", "advice": "Turn it off."}
    rule |= {"table": "environment", "when": ["variable == NCCL_DEBUG", "value contains 'INF'"]}
    rows = judged(json.dumps({"advice": {"rules": {"logs": rule}}}), "rule", "saving_share")
    assert rows[-1] == ("logs", None)


def test_a_site_that_extends_another_keeps_its_rules(judged, tmp_path):
    (tmp_path / "base.yaml").write_text(OWN)
    text = "extends: base.yaml\nadvice: {rules: {few_workers: {title: Ours}}}"
    assert judged(text, "title")[1] == "Ours"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rank != 0", "__import__('os').getcwd()", "is not a condition"),
        ("rank != 0", "rank > 1 + 1", "`1 \\+ 1` is not a number"),
        ("rank != 0", "rnak > 1", "no column `rnak`. It has: run, rank"),
        ("rank != 0", "run > 1", "`run` is text"),
        ("saving: input_us / step_us", "saving: input_us * 2", "is not an amount"),
        ("table: pauses", "table: pause", "`pause` is no table"),
        ("cause: input_pipeline", "cause: input", "`input` is no cause"),
        ("      table: pauses\n", "", "needs table"),
        ("evidence:", "evidense:", "site.yaml:10: .* Did you mean `evidence`"),
        ("few_workers", "slow_input", "built-in rule takes no `cause`"),
        (OWN, "advice: {rules: {slow_inptu: {enabled: false}}}", "built-in rule `slow_input`"),
        (OWN, "advice: {rules: {slow_input: {thresholds: {most: 3}}}}", "from: most_workers"),
        (OWN, "advice: {least_saving: 5}", "less than or equal to 1"),
    ],
)
def test_a_mistake_is_named(judged, old, new, message):
    with pytest.raises(RankscopeError, match=message):
        judged(OWN.replace(old, new))


@pytest.mark.parametrize("name", MEASURED)
def test_a_rule_on_any_table_can_be_checked_before_a_run(name):
    rule = {"cause": "fusion", "title": "t", "advice": "a", "table": name, "when": ["nil == 1"]}
    with pytest.raises(RankscopeError, match=r"no column `nil`\. It has: run"):
        validate({"rules": {"own": rule}}, "site")


def test_run_refuses_a_bad_rule_at_once_and_keeps_a_good_one_with_the_campaign(tmp_path):
    project = Project.at(tmp_path)
    project.write(site="site.yaml")
    rule = {"cause": "fusion", "title": "Always", "advice": "a", "table": "runs"}
    for when, status in (("rnaks == 1", 2), ("ranks == 1", 0)):
        advice = {"rules": {"own": rule | {"when": when}}}
        (tmp_path / "site.yaml").write_text(json.dumps({"extends": "local", "advice": advice}))
        done = project.run(status=status)
        assert project.out.exists() == (status == 0)
    assert "Always: no saving can be estimated" in done.stdout
    (tmp_path / "site.yaml").unlink()
    assert "own" in [row["rule"] for row in project.table("findings")]
