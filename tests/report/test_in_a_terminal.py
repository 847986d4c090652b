"""What `report` and `forecast` print."""

import pytest
from typer.testing import CliRunner

from rankscope._base.wording import duration
from rankscope._cli.main import app
from tests.traces import Trace, write_campaign

GIVEN = {"profiler": "torch", "switched_on": ["record_shapes", "with_stack", "profile_memory"]}


def printed(*words):
    done = CliRunner().invoke(app, [*map(str, words), "--workers=1"])
    return done.stdout if done.exit_code == 0 else str(done.exception)


def loader_bound(folder):
    trace = Trace()
    for start in range(0, 300_000, 100_000):
        trace.step(start // 100_000, start, start + 100_000).loading(start, start + 40_000)
        trace.operator("aten::mm", start + 41_000, start + 99_000)
    runs = {
        "r1": {"steps_ms": [[100] * 6], "samples": 8, "traces": [trace]}
        | {"phases": ["profiled"] * 3 + ["timed"] * 3},
        "r2": {"steps_ms": [[124, 126]] * 2, "samples": 8},
    }
    return write_campaign(folder / "campaign", runs)


def test_the_answer_comes_first_and_the_rest_on_request(tmp_path):
    report = ["report", loader_bound(tmp_path), "--out", tmp_path / "report"]
    brief = printed(*report)
    lines = list(filter(None, brief.splitlines()))
    assert "40% fetching input" in " ".join(lines[:2])
    assert lines.index("What to change:") <= 3
    assert len(lines) <= 20
    assert lines[-2].endswith("causes could not be checked. Add --details to see more.")
    whole = printed(*report, "--details")
    assert whole.startswith("\n".join(brief.splitlines()[:-2]))
    assert "Not checked (" in whole
    assert "Not checked (" not in brief
    assert "--details" not in whole


def test_no_option_is_advised_that_the_campaign_had(tmp_path):
    runs = {
        "r1": {"steps_ms": [[100] * 4], "samples": 8, **GIVEN},
        "r2": {"ranks": 2, "nodes": 2, "state": "failed", "cause": "crash", **GIVEN},
    }
    folder = write_campaign(tmp_path / "campaign", runs)
    said = printed("report", folder, "--out", tmp_path / "report", "--details")
    said = " ".join(f"{said} {printed('forecast', folder, '--nodes=4')}".split())
    assert "The other sizes failed" in said
    options = ["--profiler torch", "--nodes 1,2", "Record with `rankscope run`", "window: {"]
    assert [option for option in options if option in said] == []


@pytest.mark.parametrize(
    ("cause", "lead"), [("crash", "another `--out`. If not:"), ("preempted", "To go on:")]
)
def test_the_command_to_go_on_can_be_pasted_but_the_page_has_no_path(tmp_path, cause, lead):
    failed = {"ranks": 2, "state": "failed", "cause": cause, "where": "local"}
    runs = {"r1": {"steps_ms": [[100] * 4], "samples": 8}, "r2": failed}
    folder = write_campaign(tmp_path / "all" / "study", runs)
    for source in (folder, folder.parent):
        said = printed("report", source, "--out", tmp_path / "report", "--details")
        assert f"{lead} `rankscope resume {folder}`" in " ".join(said.split())
        assert said.count("rankscope resume") == 1
        assert str(tmp_path) not in (tmp_path / "report" / "index.html").read_text()


def test_a_forecast_leads_with_its_advice_and_asks_for_a_node_once(tmp_path):
    forecast = ["forecast", loader_bound(tmp_path)]
    assert "`--ranks-per-node 8`" in printed(*forecast, "--ranks=8")
    assert "--ranks-per-node" not in printed(*forecast, "--ranks=8", "--ranks-per-node=4")
    advice, *_, heading, row = printed(*forecast, "--ranks=2").splitlines()
    assert advice.startswith("Ask for")
    assert "_us" not in heading
    assert " 125 ms " in row


@pytest.mark.parametrize(
    ("us", "text"), [(999, "999 µs"), (119e6, "119 s"), (150e6, "2.5 min"), (36e9, "10 h")]
)
def test_a_time_has_the_unit_that_people_would_use(us, text):
    assert duration(us) == text
