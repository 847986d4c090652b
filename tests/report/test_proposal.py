"""The section for a proposal, and its files."""

from xml.etree import ElementTree

import pandas as pd
import pytest

from rankscope._analysis.scaling.forecast.choice import Goal
from rankscope._analysis.scaling.forecast.request import Request
from rankscope._app.report import publish

TIMINGS = "config,nodes,ranks,step_s,samples_per_step\n=x|<b>,1,4,1,100\n=x|<b>,2,8,1.01,200\n"


@pytest.fixture
def write(tmp_path):
    def report(text=TIMINGS, **request):
        (tmp_path / "t.csv").write_text(text)
        warnings = []
        publish(
            [tmp_path / "t.csv"], tmp_path / "r", warn=warnings.append, request=Request(**request)
        )
        return tmp_path / "r" / "proposal", warnings

    return report


def test_text_plot_and_table_tell_measured_from_forecast_and_agree_on_the_cost(write):
    folder, _ = write(nodes=[4], goal=Goal(samples=36e6))
    # 90,000 steps of 1 s and 10 ms, grown by the ring, NCCL's loss and 30%.
    hours = 25 * (1 + 0.01 * (15 / 14) * (1.1 / 1.05) * 1.3)
    rows, text = pd.read_csv(folder / "scaling.csv"), (folder / "proposal.md").read_text()
    assert rows["basis"].tolist() == ["measured", "measured", "forecast"]
    assert rows["node_hours"].tolist() == pytest.approx([100, 101, 4 * hours])
    assert rows["ideal_speedup"].tolist() == pytest.approx([1, 2, 4])
    assert rows["config"][0] == "'=x|<b>"
    assert "16 ranks on 4 nodes, where the scaling efficiency is forecast at 99%" in text
    assert "36,000,000 samples takes 25.4 hours and 101 node-hours" in text
    assert "training steps only" in text
    assert "](scaling.svg)" in text
    assert "101 node-hours" in (folder.parent / "index.html").read_text()
    dots = ElementTree.parse(folder / "scaling.svg").findall("{*}circle")[:3]
    assert [(dot.get("cx"), dot.get("fill") == "#fff") for dot in dots] == [
        ("80.0", False),
        ("340.0", False),
        ("600.0", True),
    ]


def test_a_new_report_replaces_or_removes_the_proposal_unless_it_was_edited(write):
    folder, _ = write()
    assert "A node-hour" in (folder / "proposal.md").read_text()
    assert write(goal=Goal(steps=1000))[1] == []
    assert "1,000 steps" in (folder / "proposal.md").read_text()
    write("nodes,ranks,step_s\n1,4,1")
    assert not list(folder.iterdir())
    edited = (write()[0] / "proposal.md").read_text().replace("We ask", "I ask")
    (folder / "proposal.md").write_text(edited)
    assert "was edited" in write()[1][0]
    assert (folder / "proposal.md").read_text() == edited
